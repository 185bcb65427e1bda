"""serve."""

from typing import Any

import click

from chatproof.cli import options
from chatproof.report.console import say, say_json, warn
from chatproof.support import limits
from chatproof.support.errors import DriftError, missing_extra

markers = options.repeatable("--marker", "markers", "TEXT", "Treat this text as a marker too.")


@click.command()
@click.argument("source", type=options.PATH, required=False)
@options.lock
@click.option("--upstream", metavar="URL", required=True, help="The model server. Add #MODEL to serve only that one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8100, show_default=True, help="The port to listen on.")
@click.option(
    "--policy",
    type=click.Choice(["lenient", "strict"]),
    default="lenient",
    show_default=True,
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
    "--max-body",
    type=click.IntRange(1),
    metavar="BYTES",
    default=limits.REQUEST_BYTES,
    show_default=True,
    help="The largest request body.",
)
@click.option(
    "--max-in-flight",
    type=click.IntRange(1),
    metavar="BYTES",
    default=128 * limits.MIB,
    show_default=True,
    help="The most that all open requests' bodies may hold together.",
)
@click.option(
    "--guard-timeout",
    type=click.FloatRange(0.05),
    metavar="SECONDS",
    default=10,
    show_default=True,
    help="How long guarding one request may take.",
)
@click.option(
    "--check-interval",
    type=click.FloatRange(0.05),
    metavar="SECONDS",
    default=30,
    show_default=True,
    help="How often to check for drift.",
)
@click.option("--monitor", is_flag=True, help="Log and count what the seal would refuse, and let it pass.")
@options.json_flag
def serve(as_json: bool, **settings: Any) -> int:
    """Run a gateway that guards requests to a model server.

    It speaks OpenAI's, Anthropic's and Ollama's APIs. With no SOURCE, it serves every model in the folder of locks.
    """
    try:
        from chatproof.gateway.server import run_gateway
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
