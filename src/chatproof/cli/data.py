"""audit and prepare."""

from typing import Any

import click

from chatproof.cli import options
from chatproof.report.console import Progress, plural
from chatproof.support.errors import missing_extra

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
        "--workers",
        type=click.IntRange(1),
        metavar="N",
        help="Processes to use.  [default: one for each core]",
    ),
    click.option("--ray", metavar="ADDRESS", help="Run on this existing Ray cluster."),
    options.json_flag,
)


def _shared(command: Any) -> Any:
    for decorate in reversed(_SHARED):
        command = decorate(command)
    return command


def _run(
    job: str,
    data: tuple[str, ...],
    model: str,
    lock: str | None,
    roles: tuple[str, ...],
    as_json: bool,
    **settings: Any,
) -> int:
    try:
        from chatproof.data import jobs
        from chatproof.report.dataset import DatasetReport
    except ImportError as error:
        raise missing_extra("data", error) from None
    from chatproof.guard.guard import for_training_data
    from chatproof.guard.reviewed import renderable_guard

    guard = for_training_data(renderable_guard(model, lock, roles=roles, cache_bytes=4 << 20))
    with DatasetReport(job, as_json, settings.get("output")) as report:
        with Progress() as progress:
            for result in getattr(jobs, job)(data, guard, **settings):
                report.add(result)
                progress.show(f"{result.file}: {plural(report.rows, 'row')}")
        report.finish()
    return options.NOT_EXAMINED if report.unreadable else options.FAILED if report.fails else options.PASSED


@click.command()
@_shared
def audit(**settings: Any) -> int:
    """Find text in a dataset that would become a control token."""
    return _run("audit", **settings)


@click.command()
@_shared
@options.output
@options.force
def prepare(**settings: Any) -> int:
    """Write a dataset as Parquet with input_ids and labels, trained on the assistant's turns only."""
    return _run("prepare", **settings)
