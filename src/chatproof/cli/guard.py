"""tokens and encode."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import click

from chatproof.cli import options
from chatproof.report.console import cropped, plural, say, say_json, table
from chatproof.support import limits
from chatproof.support.errors import InputError, RequestError, UnapprovedPrompt
from chatproof.support.invisible import escaped


@click.command()
@click.argument("source", type=options.PATH)
@options.json_flag
def tokens(source: str, as_json: bool) -> int:
    """List a model's control tokens."""
    from chatproof.model.delimiters import written_markers
    from chatproof.model.markers import control_tokens_of
    from chatproof.sources import read_tokenizer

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
@click.option("--lock", type=options.PATH, metavar="FILE", help="Hold the source and its prompt to this lock.")
@options.template
@options.roles
@options.json_flag
def encode(
    source: str, request: str, lock: str | None, template: str | None, roles: tuple[str, ...], as_json: bool
) -> int:
    """Show the guarded tokens of an OpenAI-style request, and where each came from.

    This renders the template in this process, so use it on a model that you have reviewed.
    """
    from chatproof.api.reviewed import renderable_guard
    from chatproof.chat.openai import encode_arguments
    from chatproof.support.files import parse_object, read_bytes

    body = parse_object(read_bytes(request, limits.REQUEST_BYTES), request)
    try:
        encoded = renderable_guard(source, lock, roles=roles).inspect(
            **{"chat_template": template, **encode_arguments(body)}
        )
    except UnapprovedPrompt as error:
        raise InputError(f"{request}: {error}. The template {error.words}") from None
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
