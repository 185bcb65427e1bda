"""audit and prepare."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import click

from chatproof.cli import options
from chatproof.data.kinds import FAULTS, TURNS
from chatproof.report.console import Progress, plural
from chatproof.support.errors import missing_extra

if TYPE_CHECKING:
    from chatproof.api.guard import Guard
    from chatproof.report.dataset import AuditReport

_SHARED = (
    click.argument("data", metavar="DATA...", nargs=-1, required=True, type=options.PATH),
    click.option(
        "--model",
        metavar="SOURCE",
        required=True,
        type=options.PATH,
        help="The model whose tokenizer and template to use.",
    ),
    click.option("--lock", type=options.PATH, metavar="FILE", help="Check the model against this lock first."),
    options.roles,
    click.option(
        "--workers", type=click.IntRange(1), metavar="N", help="Processes to use.  [default: one for each core]"
    ),
    click.option("--ray", metavar="ADDRESS", help="Run on this existing Ray cluster."),
    options.json_flag,
)


def _shared(command: Any) -> Any:
    for decorate in reversed(_SHARED):
        command = decorate(command)
    return command


def _guard(**model: Any) -> "Guard":
    """`model` holds the options that choose the model, its lock and its template."""
    try:
        import pyarrow  # noqa: F401
    except ImportError as error:
        raise missing_extra("data", error) from None
    from chatproof.data.model import data_guard

    return data_guard(**model)


@contextmanager
def _exit_cleanly_on_signals() -> Iterator[None]:
    """By default these signals end the process at once, which would leave the half-written output behind."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if is_main and hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # `nohup` ignores one.
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _variables(settings: tuple[str, ...]) -> dict[str, Any]:
    """A value is JSON where it can be, and otherwise text. To a template, the text "False" would be true."""
    from chatproof.chat.arguments import leniently_decoded
    from chatproof.chat.validation import RESERVED_VARIABLES

    variables = {}
    for name, equals, text in (setting.partition("=") for setting in settings):
        if not equals or not name.isidentifier() or name in RESERVED_VARIABLES:
            raise click.BadParameter(f"{name!r}: expected a template's own variable, as NAME=VALUE", param_hint="--set")
        variables[name] = leniently_decoded(text.lower() if text.lower() in ("true", "false") else text)
    return variables


def _exit_code(report: "AuditReport") -> int:
    return options.NOT_EXAMINED if report.unreadable else options.FAILED if report.fails else options.PASSED


@click.command()
@_shared
def audit(data: tuple[str, ...], workers: int | None, ray: str | None, as_json: bool, **model: Any) -> int:
    """Find text in a dataset that would become a control token. DATA is a file, a folder or a glob."""
    guard = _guard(**model, template=None, seal=False)  # An audit makes no prompt that a model will read.
    from chatproof.data import jobs
    from chatproof.data.paths import data_files
    from chatproof.report.dataset import AuditReport

    files = data_files(data)
    with closing(AuditReport(files, as_json)) as report:
        with Progress() as progress, closing(jobs.audit(files.files, guard, workers, ray)) as results:
            for result in results:
                report.add(result)
                progress.show(f"{result.file}: {plural(report.rows, 'row')}")
        report.finish()
    return _exit_code(report)


@click.command()
@_shared
@click.option("-o", "--output", type=options.PATH, metavar="FILE", help="The file to write. Optional with --show.")
@options.force
@click.option(
    "--template", type=options.PATH, metavar="FILE", help="Use this chat template, which --lock does not cover."
)
@click.option("--max-length", type=click.IntRange(1), metavar="N", help="List rows of more tokens, and leave them out.")
@click.option("--drop-stray", is_flag=True, help="List rows with stray markers, and leave them out.")
@click.option(
    "--allow",
    type=click.Choice(list(FAULTS)),
    metavar="KIND",
    multiple=True,
    help="Write rows with this fault. Repeatable.",
)
@click.option(
    "--turns",
    type=click.Choice(TURNS),
    default="each",
    show_default=True,
    help="Which replies to train, where the template rewrites history.",
)
@options.repeatable("--set", "settings", "NAME=VALUE", "A template variable for every row.")
@options.repeatable("--keep", "keep", "COLUMN", "Copy this column to the output.")
@click.option(
    "--show", type=click.IntRange(0), default=0, metavar="N", help="Print N rows, with what is trained marked."
)
def prepare(
    data: tuple[str, ...],
    workers: int | None,
    ray: str | None,
    as_json: bool,
    output: str | None,
    force: bool,
    max_length: int | None,
    drop_stray: bool,
    allow: tuple[str, ...],
    turns: str,
    settings: tuple[str, ...],
    keep: tuple[str, ...],
    show: int,
    **model: Any,
) -> int:
    """Write a dataset as Parquet with input_ids and labels, trained on the assistant's turns only.

    DATA is a file, a folder or a glob.
    """
    if output is None and not show:
        raise click.UsageError("Missing option '-o' / '--output'.", click.get_current_context())
    guard = _guard(**model)
    from chatproof.data import jobs
    from chatproof.data.paths import data_files
    from chatproof.data.preparing import Choices
    from chatproof.report.dataset import PrepareReport

    files = data_files(data, for_training=True)
    choices = Choices(max_length, drop_stray, tuple(dict.fromkeys(keep)), turns, allow, _variables(settings))
    results = jobs.prepare(files.files, guard, workers, ray, output, force, choices)
    with closing(PrepareReport(files, as_json, output)) as report:
        with _exit_cleanly_on_signals(), Progress() as progress, closing(results):
            for result in results:
                report.add(result)
                report.shown += jobs.shown(result, guard, show - len(report.shown))
                progress.show(f"{result.file}: {plural(report.rows, 'row')}")
                if output is None and len(report.shown) == show:
                    break
        report.finish()
    return _exit_code(report)
