"""tokens, encode and serve."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import click

from chatproof import limits
from chatproof.cli import options
from chatproof.errors import DriftError, InputError, RequestError, missing_extra
from chatproof.invisible import escaped
from chatproof.report.console import cropped, plural, say, say_json, table, warn

roles = click.option("--role", "roles", metavar="NAME", multiple=True, help="Accept this role too. Repeatable.")
markers = click.option(
    "--marker", "markers", metavar="TEXT", multiple=True, help="Treat this text as a marker too. Repeatable."
)


@click.command()
@click.argument("source", type=options.PATH)
@options.json_flag
def tokens(source: str, as_json: bool) -> int:
    """List a model's control tokens."""
    from chatproof.markers import control_tokens_of
    from chatproof.sources import read_tokenizer
    from chatproof.template.delimiters import written_markers

    model, _ = read_tokenizer(source)
    if model.tokens is None:
        raise InputError(f"{source}: has no token table; name a model folder, a tokenizer_config.json or a GGUF")
    control = control_tokens_of(model)
    written = written_markers(model, [token.content for token in control])
    if as_json:
        rows = [
            {"id": t.id, "content": t.content, "special": t.special, "in_template": t.content in written}
            for t in control
        ]
        say_json({"status": "listed", "source": model.source, "tokens": rows})
    else:
        cells = [
            (str(t.id), t.content, "yes" if t.special else "no", "yes" if t.content in written else "no")
            for t in control
        ]
        say(table([("id", "token", "special", "in template"), *cells]))
        ordinary = len(model.tokens) - len(control)
        say([f"{plural(len(control), 'control token')}; {ordinary:,} other added tokens are ordinary text."])
    return options.PASSED


@click.command()
@click.argument("source", type=options.PATH)
@click.argument("request", metavar="REQUEST.json", type=options.PATH)
@click.option("--lock", type=options.PATH, metavar="FILE", help="Check the source against this lock first.")
@options.template
@roles
@options.json_flag
def encode(
    source: str, request: str, lock: str | None, template: str | None, roles: tuple[str, ...], as_json: bool
) -> int:
    """Show the guarded tokens of an OpenAI-style request, and where each came from.

    This renders the template in this process, so use it on a model that you have reviewed.
    """
    from chatproof.files import parse_object, read_bytes
    from chatproof.guard.request import encode_arguments
    from chatproof.loading import renderable_guard

    body = parse_object(read_bytes(request, limits.REQUEST_BYTES), request)
    try:
        encoded = renderable_guard(source, lock, roles=roles).inspect(
            **{"chat_template": template, **encode_arguments(body)}
        )
    except RequestError as error:
        raise InputError(f"{request}: {error}") from None
    if as_json:
        kept = [{"field": found.field, "marker": found.marker} for found in encoded.kept_as_text]
        document = {"status": "encoded", "ids": encoded.ids, "text": encoded.text, "kept_as_text": kept}
        say_json({**document, "dropped": encoded.dropped, "tokens": [token._asdict() for token in encoded.tokens]})
    else:
        say(_token_lines(encoded))
    return options.PASSED


def _token_lines(encoded: Any) -> Iterator[str]:
    rows = [("origin", "kind", "text", "ids")]
    for (origin, control, forged), group in groupby(
        encoded.tokens, lambda t: (t.origin, t.control and t.id + 1, t.forged)
    ):
        run = list(group)
        kind = "control" if control else "FORGED, kept as text" if forged else "text"
        ids = " ".join(str(token.id) for token in run[:8]) + f" ... ({len(run)} in all)" * (len(run) > 8)
        rows.append((origin, kind, f'"{cropped("".join(token.text for token in run), 48)}"', ids))
    yield from table(rows)
    yield from (f"never reached the prompt: {escaped(field)}" for field in encoded.dropped)
    kept = plural(len(encoded.kept_as_text), "marker")
    yield f"{plural(len(encoded.ids), 'token')}; {kept} in the request kept as text."


@click.command()
@click.argument("source", type=options.PATH)
@options.lock
@click.option("--upstream", metavar="URL", required=True, help="The model server. For Ollama, add #MODEL.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8100, show_default=True, help="The port to listen on.")
@click.option(
    "--policy",
    type=click.Choice(["lenient", "strict"]),
    default="lenient",
    show_default=True,
    help="strict refuses a marker in a tool result or an argument.",
)
@click.option(
    "--trust-tool",
    "trusted_tools",
    metavar="NAME",
    multiple=True,
    help="Pass this tool's results unchanged. Repeatable.",
)
@roles
@markers
@click.option(
    "--allow-field",
    "fields",
    metavar="NAME",
    multiple=True,
    help="Accept this request field too. Repeatable.",
)
@click.option(
    "--allow-kwarg",
    "kwargs",
    metavar="NAME",
    multiple=True,
    help="Accept this chat_template_kwargs key too. Repeatable.",
)
@click.option(
    "--allow-route",
    "routes",
    metavar="PATH",
    multiple=True,
    help="Pass this route on, unguarded. Repeatable.",
)
@click.option(
    "--allow-media-host",
    "media_hosts",
    metavar="HOST",
    multiple=True,
    help="Accept media URLs on this host. Repeatable.",
)
@click.option(
    "--max-body",
    type=click.IntRange(1),
    metavar="BYTES",
    default=limits.REQUEST_BYTES,
    show_default=True,
    help="The largest request body.",
)
@click.option(
    "--check-interval",
    type=click.FloatRange(0.05),
    metavar="SECONDS",
    default=30,
    show_default=True,
    help="How often to check for drift.",
)
@options.json_flag
def serve(as_json: bool, **settings: Any) -> int:
    """Run an OpenAI-compatible gateway that guards requests to a model server."""
    try:
        from chatproof.gateway.app import run_gateway
        from chatproof.gateway.settings import Settings
    except ImportError as error:
        raise missing_extra("serve", error) from None

    def started(url: str) -> None:
        say_json({"status": "serving", "url": url}) if as_json else say([f"serving: {url}/v1"])

    try:
        run_gateway(Settings(**settings), started)
    except DriftError as error:
        say_json({"status": "drift", "message": str(error)}) if as_json else warn(f"not starting: {error}", "drift")
        return options.FAILED
    return options.PASSED
