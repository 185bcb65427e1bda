"""The `chatproof` command. Commands connect the parts and hold no logic of their own."""

import io
import sys
import warnings
from collections.abc import Sequence

import click

from chatproof import __version__
from chatproof.cli import data, guard, pin, scan, serve
from chatproof.cli.options import NOT_EXAMINED
from chatproof.report.console import say_json, warn
from chatproof.support.errors import ChatproofError

_INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="chatproof")
def cli() -> None:
    """Pin, scan and guard chat templates.

    A SOURCE is a .jinja, .json or .gguf file, a model folder, hf://OWNER/REPO[@REVISION][/FILE],
    ollama:NAME[:TAG], or a server's URL.

    Exit codes: 0 passed, 1 findings or drift, 2 something could not be examined.
    """


for _command in (
    scan.scan, scan.probe, scan.diff, pin.lock, pin.check, pin.extract, pin.export, pin.fetch,
    guard.tokens, guard.encode, serve.serve, data.audit, data.prepare,
):  # fmt: skip
    cli.add_command(_command)


def run(arguments: Sequence[str]) -> int:
    def fail(message: str) -> int:
        pairs = zip(arguments, [*arguments[1:], ""], strict=True)
        if any(flag in ("--json", "--format=json") or (flag, value) == ("--format", "json") for flag, value in pairs):
            say_json({"status": "error", "message": message})
        else:
            warn(message, "error")
        return NOT_EXAMINED

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            return int(cli.main(list(arguments), "chatproof", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return NOT_EXAMINED
    except click.UsageError as error:
        return fail(f"{error.format_message()} See `{error.ctx.command_path if error.ctx else 'chatproof'} --help`.")
    except (ChatproofError, OSError) as error:
        return fail(str(error))
    except (click.Abort, KeyboardInterrupt):
        return _INTERRUPTED
    except Exception as error:  # Python would exit with 1, which here means that the input was examined.
        return fail(f"a fault in chatproof stopped the run ({type(error).__name__}: {error}); please report it")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    sys.exit(run(sys.argv[1:]))
