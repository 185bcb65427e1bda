"""A review for a terminal."""

from collections.abc import Iterable, Iterator
from itertools import islice

from chatproof.commands.changes import Placed
from chatproof.commands.review import Review
from chatproof.probe.reading import Reading
from chatproof.probe.trials import Trial
from chatproof.report import review as wording
from chatproof.report import sealing
from chatproof.report.console import cropped, paint
from chatproof.report.diagnostics import VERDICTS, place
from chatproof.report.impact import PAGE_COMMAND, change_report, prompt_lines
from chatproof.report.passages import ROW_WIDTH, placed_lines, rows
from chatproof.report.witnesses import request_summary
from chatproof.support.invisible import escaped

_MOST_ROWS, _MOST_LINES = 200, 600


def review_lines(review: Review) -> Iterator[str]:
    yield escaped(f"Review of {review.model.source}: {wording.headline(review)}")
    yield from map(escaped, wording.whose(review))
    if review.impact and review.differs:
        for title, lines in change_report(review.impact, review.readings):
            yield from _section(title, lines)
    elif review.impact:
        yield from prompt_lines(review.impact, PAGE_COMMAND)
    if review.twin:
        unread = [(finding, None) for finding in review.unaccepted]
        yield from _section("Findings", placed_lines(unread, (), review.model.source))
    elif not review.is_renewal:
        yield from _whole_model(review)
    yield from _section("Health", _health(review))
    if not review.is_renewal:
        pinned = (f"{escaped(name)}: {cropped(value, 200)}" for name, value in wording.also_pinned(review.model))
        yield from _section("What else a lock pins", pinned)
    for reading in review.readings:
        which = f": {place(reading.probed.scanned.template)}" * (len(review.readings) > 1)
        lines = list(sealing.approval_lines(reading.approval, reading.approved))
        about = "Beside what its lock approves already:" if reading.approved else sealing.EXPLANATION
        yield from _section(
            sealing.TITLE + which, [about, *lines] if lines else [], "Nothing new.", most=len(lines) + 1
        )
    yield from _section("Not examined", (f"- {escaped(what)}" for what in wording.not_examined(review)))
    sentence, command = wording.next_step(review)
    page = ["For all of this on one page, with nothing cut short:", f"  {escaped(wording.page_command(review))}"]
    yield from _section("Next", [*page, escaped(sentence), f"  {escaped(command)}"])


def _section(title: str, lines: Iterable[str], otherwise: str = "", most: int = _MOST_LINES) -> Iterator[str]:
    shown = list(_at_most(most, lines)) or ([otherwise] if otherwise else [])
    while shown and not shown[-1]:
        shown.pop()
    if shown:
        yield from ("", f"== {title} ==", *shown)


def _at_most(most: int, lines: Iterable[str]) -> Iterator[str]:
    rest = iter(lines)
    yield from islice(rest, most)
    if next(rest, None) is not None:
        yield paint("... cut short here; read the rest with --format html -o FILE", "high")


def _whole_model(review: Review) -> Iterator[str]:
    listed = {finding.id for finding, _ in review.impact.added} if review.impact else set()
    for reading in review.readings:
        yield from _prompts(reading)
    findings: list[Placed] = [(finding, None) for finding in review.model_findings if not finding.is_prose]
    prose: list[Placed] = [(finding, None) for finding in review.model_findings if finding.is_prose]
    for reading in review.readings:
        template = reading.probed.scanned.template
        findings += [(finding, template) for finding in reading.findings]
        prose += [(finding, template) for finding in reading.remaining_prose]
    findings, prose = ([each for each in placed if each[0].id not in listed] for placed in (findings, prose))
    none = "None. No rule judges what prose means; that takes a reader."
    yield from _section(
        "Other findings" if listed else "Findings", placed_lines(findings, review.readings, review.model.source), none
    )
    yield from _section(
        "More prose that the model can be told", placed_lines(prose, review.readings, review.model.source)
    )


def _prompts(reading: Reading) -> Iterator[str]:
    yield from _section(f"What the model reads: {place(reading.probed.scanned.template)}", _about(reading))
    for name, _, outcome, stretches in reading.samples:
        yield from ("", f"{name}:")
        if outcome.prompt is None:
            yield f"  {'not rendered' if outcome.is_unknown else 'refused'}: {cropped(outcome.error or '', ROW_WIDTH)}"
        else:
            yield from _at_most(_MOST_ROWS, rows(stretches)) if stretches else ["  an empty prompt"]


def _about(reading: Reading) -> Iterator[str]:
    scanned = reading.probed.scanned
    yield f"sha256 {scanned.template.sha256[:12]}, {VERDICTS[scanned.triggers]}"
    yield from map(escaped, wording.users(reading))
    if reading.not_rendered:
        yield paint(escaped(wording.not_rendered(reading)), "high")
    if reading.samples:
        yield "Each row names who wrote it. Rows join with nothing between them; \\n is a newline."
    if any(stretch.author == "unclear" for sample in reading.samples for stretch in sample.stretches):
        yield f"`unclear` is {wording.UNCLEAR}."


def _health(review: Review) -> Iterator[str]:
    for kind, message, request in wording.health(review):
        yield f"{paint(kind, 'review')}: {escaped(message)}"
        yield from (f"    {line}" for line in request_summary(Trial(request)))
    yield from wording.health_remarks(review)
