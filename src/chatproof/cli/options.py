"""Options that several commands share. Each command imports what it needs when it runs, to start fast."""

import json
from collections.abc import Callable, Iterable
from typing import Any

import click

from chatproof.report.console import say, say_json, warn
from chatproof.support.files import write_bytes

PASSED, FAILED, NOT_EXAMINED = 0, 1, 2
#: Only so that shells complete file names. The commands give their own errors.
PATH = click.Path(readable=False)


def repeatable(flag: str, name: str, metavar: str, text: str) -> Callable[[Any], Any]:
    return click.option(flag, name, metavar=metavar, multiple=True, help=f"{text} Repeatable.")


json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
force = click.option("--force", is_flag=True, help="Overwrite the output if it exists.")
template = click.option("--template", metavar="NAME", help="Only the template with this name.")
lock = click.option(
    "--lock",
    type=PATH,
    metavar="PATH",
    help="A lock, or a folder of locks.  [default: chatproof.lock.json and chatproof.locks/]",
)
installed = click.option("--installed", is_flag=True, help="Take every model in the local Ollama store and Hub cache.")
output = click.option("-o", "--output", type=PATH, metavar="FILE", required=True, help="The file to write.")
copy = click.option("--copy", metavar="FILE", help="Which copy to take, where a model's copies differ.")
upstream_template = click.option("--upstream-template", metavar="NAME", help="The template's name in the upstream.")
roles = repeatable("--role", "roles", "NAME", "Accept this role too.")
render = click.option(
    "--render",
    is_flag=True,
    help="Also compare prompts, by rendering in a confined process and asking any server.",
)
fail_on = click.option(
    "--fail-on",
    type=click.Choice(["review", "high", "none"]),
    default="review",
    show_default=True,
    help="The lowest severity that gives exit code 1.",
)


def formats(*names: str) -> Callable[[Any], Any]:
    """--format, with --json as its short form, and where to write the report."""

    def decorate(command: Any) -> Any:
        choice = click.Choice(["text", "json", *names])
        style = click.option(
            "--format", "style", type=choice, default="text", show_default=True, help="The report's form."
        )
        file = click.option("-o", "--output", type=PATH, metavar="FILE", help="Write the report to a file.")
        return json_flag(style(file(force(command))))

    return decorate


def deliver(report: Iterable[str] | dict[str, Any], output: str | None, force: bool) -> None:
    """Lines or a JSON document, to stdout or to a file."""
    if output is None:
        return say_json(report) if isinstance(report, dict) else say(report)
    text = json.dumps(report, indent=2) if isinstance(report, dict) else click.unstyle("\n".join(report))
    write_bytes(output, (text + "\n").encode(errors="backslashreplace"), force=force)
    return warn(output, "wrote")


def exit_code(failed: bool, errors: Iterable[object] = ()) -> int:
    errors = list(errors)
    for error in errors:
        warn(str(error), "error")
    return NOT_EXAMINED if errors else FAILED if failed else PASSED
