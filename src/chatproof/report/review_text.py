"""A review for a terminal."""

from collections.abc import Iterable, Iterator
from itertools import islice

from chatproof.commands.changes import Impact, Placed
from chatproof.commands.review import Review
from chatproof.probe.authorship import Stretch
from chatproof.probe.reading import Reading
from chatproof.report import review as wording
from chatproof.report.behaviour import prompt_lines
from chatproof.report.changes import whole_change_lines
from chatproof.report.console import cropped, paint, width
from chatproof.report.diagnostics import VERDICTS, brief, diagnostic, place
from chatproof.report.witnesses import finding_lines, request_summary
from chatproof.scan.findings import Finding
from chatproof.support.invisible import escaped

# With the label, a row fits 80 columns. A row that the terminal wrapped could start with a forged label.
_ROW_WIDTH = 66
_MOST_ROWS, _MOST_LINES = 200, 600
_TONES = {"template": "review", "unclear": "high"}


def review_lines(review: Review) -> Iterator[str]:
    yield escaped(f"Review of {review.model.source}: {wording.headline(review)}")
    if review.impact and review.has_drifted:
        yield from _change(review, review.impact)
    elif review.impact:
        yield from prompt_lines(review.impact)
    if not review.is_renewal:
        yield from _whole_model(review)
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


def _change(review: Review, impact: Impact) -> Iterator[str]:
    yield from _section("What changed in behaviour", prompt_lines(impact, "--format html"), wording.NOT_COMPARED)
    yield from _section("New findings and prose", _placed(review, impact.added), "The scan lists nothing new.")
    yield from _section("No longer there", (line for finding, _ in impact.removed for line in brief(finding)))
    yield from _section("The diff", whole_change_lines(impact.comparison))


def _placed(review: Review, findings: Iterable[Placed]) -> Iterator[str]:
    for finding, template in findings:
        reading = review.reading_of(template)
        is_confirmed = reading and finding.id in reading.probed.confirmed
        if finding.code == "CP020":
            yield from _prose(finding, reading)
        elif finding.code == "CP023" or (finding.severity == "info" and not is_confirmed):  # The diff shows a CP023.
            yield from brief(finding)
        elif reading:
            yield from finding_lines(finding, reading.probed)
        else:
            yield from diagnostic(finding, template, review.model.source)


def _whole_model(review: Review) -> Iterator[str]:
    listed = {finding.id for finding, _ in review.impact.added} if review.impact else set()
    for reading in review.readings:
        yield from _prompts(reading)
    findings: list[Placed] = [(finding, None) for finding in review.model_findings if finding.code != "CP020"]
    prose: list[Placed] = [(finding, None) for finding in review.model_findings if finding.code == "CP020"]
    for reading in review.readings:
        template = reading.probed.scanned.template
        findings += [(finding, template) for finding in reading.findings]
        prose += [(finding, template) for finding in reading.remaining_prose]
    findings, prose = ([each for each in placed if each[0].id not in listed] for placed in (findings, prose))
    none = "None. No rule judges what prose means; that takes a reader."
    yield from _section("Other findings" if listed else "Findings", _placed(review, findings), none)
    yield from _section("More prose that the model can be told", _placed(review, prose))
    shown = (finding for reading in review.readings for finding in reading.shown_prose if finding.id not in listed)
    yield from _section(wording.ALREADY_SHOWN, (line for finding in shown for line in brief(finding)))
    yield from _section("Fields that the template drops", _dropped(review))
    pinned = (f"{escaped(name)}: {cropped(value, 200)}" for name, value in wording.also_pinned(review.model))
    yield from _section("What else a lock pins", pinned)


def _prompts(reading: Reading) -> Iterator[str]:
    yield from _section(f"What the model reads: {place(reading.probed.scanned.template)}", _about(reading))
    for name, _, outcome, stretches in reading.samples:
        yield from ("", f"{name}:")
        if outcome.prompt is None:
            yield f"  {'not rendered' if outcome.is_unknown else 'refused'}: {cropped(outcome.error or '', _ROW_WIDTH)}"
        else:
            yield from _at_most(_MOST_ROWS, _rows(stretches)) if stretches else ["  an empty prompt"]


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


def _rows(stretches: Iterable[Stretch]) -> Iterator[str]:
    """The author stands in a column of its own, which no text can reach, with or without colour."""
    for author, text in stretches:
        for row in _wrapped(text):
            yield f"  {author:>8} | {paint(row, _TONES[author]) if author in _TONES else row}"


def _wrapped(text: str) -> Iterator[str]:
    """Escaped rows that end at a newline or, where they are too wide, at a space. No character is lost."""
    row, used = "", 0
    for index, character in enumerate(text):
        shown = escaped(character)
        while used + width(shown) > _ROW_WIDTH:
            end = row.rfind(" ") + 1 or len(row)
            yield row[:end]
            row = row[end:]
            used = width(row)
        row, used = row + shown, used + width(shown)
        if character == "\n" and text[index + 1 : index + 2] != "\n":
            yield row
            row, used = "", 0
    if row:
        yield row


def _prose(finding: Finding, reading: Reading | None) -> Iterator[str]:
    if reading is None:
        yield from brief(finding)
    else:
        template = reading.probed.scanned.template
        where = f"{place(template)}, " * (len(reading.probed.scanned.model.templates) > 1)
        yield f"{where}line {finding.line}, {escaped(finding.when)}:"
    yield from _rows([Stretch("template", text) for text in finding.evidence])
    if example := reading and reading.examples.get(finding.id):
        yield f"  shown by: {escaped(wording.example_name(example))}"
        yield from (f"    {line}" for line in request_summary(example.trial) if example.name == "witness")
    elif reading:
        yield "  no request that was tried shows it"
    yield ""


def _dropped(review: Review) -> Iterator[str]:
    for reading in review.readings:
        dropped = {name: fields for name, fields in reading.dropped.items() if fields}
        if len(review.readings) > 1 and reading.dropped:
            yield place(reading.probed.scanned.template)
        yield from (f"- {name}: {', '.join(fields)}" for name, fields in dropped.items())
        if reading.dropped and not dropped:
            yield f"- none, on the {len(reading.dropped)} conversations that it took"
