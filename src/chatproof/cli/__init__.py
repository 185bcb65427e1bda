"""The `chatproof` command. Commands connect the parts and hold no logic of their own."""

import gc
import importlib
import io
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import click

from chatproof import __version__
from chatproof.cli.options import NOT_EXAMINED
from chatproof.report.console import OutputLost, say_json, warn
from chatproof.support.api_key import key_only_for
from chatproof.support.errors import ChatproofError
from chatproof.support.files import guarding_inputs

_INTERRUPTED = 130
#: The module of this package that holds each command.
_MODULES = {
    "review": "review",
    **dict.fromkeys(("scan", "probe", "diff"), "scan"),
    **dict.fromkeys(("lock", "check", "extract", "export", "fetch"), "pin"),
    **dict.fromkeys(("tokens", "encode"), "guard"),
    **dict.fromkeys(("audit", "prepare"), "data"),
    "serve": "serve",
}


class _Commands(Mapping[str, click.Command]):
    """Imports a command when it is asked for, so that `check` does not wait for the others."""

    def __getitem__(self, name: str) -> click.Command:
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(_MODULES)

    def __len__(self) -> int:
        return len(_MODULES)


@click.group(commands=_Commands(), context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="chatproof")
def cli() -> None:
    """Pin, scan and guard chat templates.

    A SOURCE is a .jinja, .json or .gguf file, a Modelfile, a folder of models,
    hf://OWNER/REPO[@REVISION][/FILE], ollama:NAME[:TAG], or a server's URL.

    Exit codes: 0 passed, 1 findings or drift, 2 something could not be examined.
    """


def run(arguments: Sequence[str]) -> int:
    def fail(message: str) -> int:
        pairs = zip(arguments, [*arguments[1:], ""], strict=True)
        if any(flag in ("--json", "--format=json") or (flag, value) == ("--format", "json") for flag, value in pairs):
            with suppress(OutputLost):
                say_json({"status": "error", "message": message})
        else:
            warn(message, "error")
        return NOT_EXAMINED

    try:
        with warnings.catch_warnings(), guarding_inputs(), key_only_for(arguments):
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            return int(cli.main(list(arguments), "chatproof", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return NOT_EXAMINED
    except OutputLost:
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
    code = run(sys.argv[1:])
    gc.freeze()  # Every file is closed by now, and looking for garbage on the way out takes a tenth of a short run.
    sys.exit(code)
