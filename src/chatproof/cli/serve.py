"""serve."""

from collections.abc import Callable
from typing import Any

import click

from chatproof.cli import options
from chatproof.report.console import say, say_json, warn
from chatproof.support import limits
from chatproof.support.errors import ChatproofError, DriftError, missing_extra

markers = options.repeatable("--marker", "markers", "TEXT", "Treat this text as a marker too.")


def _bytes(flag: str, default: int, text: str) -> Callable[[Any], Any]:
    return click.option(flag, type=click.IntRange(1), metavar="BYTES", default=default, help=text)


def _seconds(flag: str, default: float, text: str) -> Callable[[Any], Any]:
    return click.option(flag, type=click.FloatRange(0.05), metavar="SECONDS", default=default, help=text)


def _local_ollama(source: str | None, lock: str | None) -> str:
    """`lock --installed` locks the models of other stores too, and those do not stand in the way."""
    from chatproof.pin.locks import Locks

    locks = [Locks(lock).require(source)] if source else Locks(lock)
    if all(pinned.lock.surface.kind != "ollama" for pinned in locks):
        raise click.UsageError("Missing option '--upstream', which only Ollama's models can do without.")
    return "http://127.0.0.1:11434"


@click.command(context_settings={"show_default": True})
@click.argument("source", type=options.PATH, required=False)
@options.lock
@click.option(
    "--upstream", metavar="URL", help="The model server, if not the local Ollama. #MODEL serves only that one."
)
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8100, help="The port to listen on.")
@click.option(
    "--policy",
    type=click.Choice(["lenient", "strict"]),
    default="lenient",
    help="strict refuses a marker in a tool, its arguments or its result.",
)
@options.repeatable("--trust-tool", "trusted_tools", "NAME", "Pass this tool's results unchanged.")
@options.roles
@markers
@options.repeatable("--allow-field", "fields", "NAME", "Accept this request field too.")
@options.repeatable("--allow-kwarg", "kwargs", "NAME", "Accept this chat_template_kwargs key too.")
@options.repeatable("--allow-route", "routes", "PATH", "Pass this route on, unguarded.")
@options.repeatable("--allow-media-host", "media_hosts", "HOST", "Accept media URLs on this host.")
@options.repeatable(
    "--allow-embedding-model", "embedding_models", "NAME", "Serve this model, which has no lock, for embeddings only."
)
@options.repeatable(
    "--allow-origin", "origins", "URL", "In front of Ollama, accept this Origin, and its name as a Host."
)
@click.option(
    "--allow-model-management", "manages_models", is_flag=True, help="Pass on Ollama's pull, create, cp and rm."
)
@_bytes("--max-body", limits.REQUEST_BYTES, "The largest request body.")
@_bytes("--max-in-flight", 128 * limits.MIB, "The most that all waiting requests' bodies may hold together.")
@_seconds("--guard-timeout", 10, "How long guarding one request may take.")
@_seconds("--client-timeout", 30, "How long a client may take to send its headers, or lag behind its reply.")
@_seconds("--check-interval", 30, "How often to check for drift.")
@click.option("--lock-only", is_flag=True, help="Check the server against the lock, and do not read the source.")
@click.option("--monitor", is_flag=True, help="Log and count what the seal would refuse, and let it pass.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", help="json is one object a line.")
@options.json_flag
def serve(as_json: bool, log_format: str, upstream: str | None, **settings: Any) -> int:
    """Run a gateway that guards requests to a model server.

    It speaks OpenAI's, Anthropic's and Ollama's APIs. With no SOURCE, it serves every model in the folder of locks.
    """
    try:
        from chatproof.gateway.audit import log, start_log
        from chatproof.gateway.server import run_gateway
        from chatproof.gateway.settings import Settings
    except ImportError as error:
        raise missing_extra("serve", error) from None

    def started(url: str) -> None:
        if as_json:
            say_json({"status": "serving", "url": url})
        elif log_format == "json":
            log.info("serving: %s/v1", url)
        else:
            say([f"serving: {url}/v1"])

    start_log(log_format)
    try:
        run_gateway(
            Settings(upstream=upstream or _local_ollama(settings["source"], settings["lock"]), **settings), started
        )
    except ChatproofError as error:
        if log_format == "json" and not as_json:
            log.error("not starting: %s", error)
        elif not isinstance(error, DriftError):
            raise
        else:
            say_json({"status": "drift", "message": str(error)}) if as_json else warn(f"not starting: {error}", "drift")
        return options.FAILED if isinstance(error, DriftError) else options.NOT_EXAMINED
    return options.PASSED


# Click would name each variable after the Python parameter, and not after the flag.
for parameter in serve.params:
    parameter.envvar = "CHATPROOF_SERVE_" + parameter.opts[0].lstrip("-").replace("-", "_").upper()
    if isinstance(parameter, click.Option):
        parameter.show_envvar = True  # Then the error for a wrong value names the variable too.
