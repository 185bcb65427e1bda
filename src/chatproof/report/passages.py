"""Findings and prose for a terminal, with the prompts that show them."""

import json
from collections.abc import Iterable, Iterator, Sequence

from chatproof.commands.changes import Placed
from chatproof.probe.reading import Reading, reading_of
from chatproof.probe.samples import SAMPLES, Sample
from chatproof.report.console import paint, width
from chatproof.report.diagnostics import brief, diagnostic, place
from chatproof.report.witnesses import finding_lines, request_summary
from chatproof.scan.findings import Finding
from chatproof.scan.rules import changed_logic
from chatproof.support.invisible import escaped

# With the label, a row fits 80 columns. A row that the terminal wrapped could start with a forged label.
ROW_WIDTH = 66


def placed_lines(findings: Iterable[Placed], readings: Sequence[Reading], source: str) -> Iterator[str]:
    for finding, template in findings:
        reading = reading_of(template, readings)
        is_confirmed = reading and finding.id in reading.probed.confirmed
        is_in_the_diff = finding.rule is changed_logic.RULE
        if finding.is_prose:
            yield from _prose(finding, reading)
        elif is_in_the_diff or (finding.severity == "info" and not is_confirmed):
            yield from brief(finding)
        elif reading:
            yield from finding_lines(finding, reading.probed)
        else:
            yield from diagnostic(finding, template, source)


def rows(stretches: Iterable[tuple[str, str]]) -> Iterator[str]:
    """The author stands in a column of its own, which no text can reach, with or without colour."""
    for author, text in stretches:
        tone = "high" if author == "unclear" else "review"
        for row in _wrapped(text):
            yield f"  {author:>8} | {row if author == 'request' else paint(row, tone)}"


def _wrapped(text: str) -> Iterator[str]:
    """Escaped rows that end at a newline or, where they are too wide, at a space. No character is lost."""
    row, used = "", 0
    for index, character in enumerate(text):
        shown = escaped(character)
        while used + width(shown) > ROW_WIDTH:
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
    yield from rows([("template", text) for text in finding.evidence])
    if example := reading and reading.examples.get(finding.id):
        yield f"  shown by: {escaped(example_name(example))}"
        yield from (f"    {line}" for line in request_summary(example.trial) if example.name == "witness")
    elif reading:
        yield "  no request that was tried shows it"
    yield ""


def example_name(sample: Sample) -> str:
    """The conversation's name, with the variables that were added to it."""
    usual = SAMPLES[sample.name].request if sample.name in SAMPLES and not sample.stretches else sample.trial.request
    added = [f"{key}={json.dumps(value)}" for key, value in sample.trial.request.items() if key not in usual]
    return " with ".join([sample.name, *added])
