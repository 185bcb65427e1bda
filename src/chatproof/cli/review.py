"""review."""

import os
import re
from typing import Any

import click

from chatproof.cli import options
from chatproof.support.errors import ChatproofError
from chatproof.support.files import guarding_inputs, open_regular, refuse_same_file
from chatproof.support.invisible import escaped


@guarding_inputs()  # Looking at the file does not make it an input.
def _is_report(path: str) -> bool:
    with open_regular(path) as file:
        return bool(
            re.match(rb'(?s)\Z|Review of |The review failed|{\s*"status":|<.*<title>chatproof', file.read(1024))
        )


@click.command()
@click.argument("source", type=options.PATH)
@options.lock
@click.option(
    "--upstream",
    metavar="SOURCE",
    type=options.PATH,
    help="Compare with this source, or the closest in this folder of templates.",
)
@options.fail_on
@options.formats("html")
def review(
    source: str, lock: str | None, upstream: str | None, fail_on: str,
    as_json: bool, style: str, output: str | None, force: bool,
) -> int:  # fmt: skip
    """Show what a model will read, or what has changed since it was locked.

    Renders the model's templates in a confined process. Exits with 0 if the model matches its lock or, having none,
    has no finding at the threshold.
    """
    from chatproof.commands.review import review_source
    from chatproof.report.page import failure_page, review_page
    from chatproof.report.review_json import review_document
    from chatproof.report.review_text import review_lines

    if lock and upstream:
        raise click.UsageError("A review compares with one thing; pass --lock or --upstream, but not both.")
    if output:
        refuse_same_file(output, [source, *filter(None, (lock, upstream))])
    style = "json" if as_json else style
    report: Any
    try:
        reviewed = review_source(source, lock or None, upstream)
    except (ChatproofError, OSError) as error:
        # The last run's report must not pass for this one's. Any other file may be an input that was not reached.
        if output and (not os.path.lexists(output) or (force and _is_report(output))):
            report = {
                "json": {"status": "error", "message": str(error)},
                "html": [failure_page(source, str(error))],
                "text": [escaped(f"The review failed: {error}")],
            }
            options.deliver(report[style], output, force)
        raise
    if style == "json":
        report = review_document(reviewed, fail_on)
    else:
        report = [review_page(reviewed)] if style == "html" else review_lines(reviewed)
    options.deliver(report, output, force)
    return options.exit_code(reviewed.fails(fail_on), reviewed.errors)
