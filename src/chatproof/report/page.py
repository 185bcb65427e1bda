"""Self-contained HTML pages for a reviewer. They have no script, and load nothing."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

from click import unstyle
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from chatproof import __version__
from chatproof.commands.changes import Impact
from chatproof.commands.review import Review
from chatproof.model.prompt_edits import word_edits
from chatproof.model.surface import Surface
from chatproof.probe.reading import reading_of
from chatproof.probe.rendered_diff import Difference, RenderedDiff
from chatproof.probe.trials import Outcome
from chatproof.probe.witnesses import Probed
from chatproof.report import diagnostics, sealing, witnesses
from chatproof.report import impact as behaviour
from chatproof.report import review as wording
from chatproof.report.changes import visible, whole_change_lines
from chatproof.report.passages import example_name
from chatproof.scan.findings import Finding
from chatproof.scan.scanner import ScannedTemplate
from chatproof.sources import Unreadable
from chatproof.support.invisible import escaped
from chatproof.template.spans import Lines

#: Text, and the class that marks it.
Marked = list[tuple[str, str]]
# A phrase in Hebrew, Arabic or a related script. It ends at any quote or bracket, so that code keeps its order.
_LETTER = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_RIGHT_TO_LEFT = re.compile(f"({_LETTER}(?:[ 0-9.,:;!?-]{{0,20}}{_LETTER})*[.!?]?)")


def _shown(value: Any) -> Any:
    """Every value passes through here, and then through Jinja's HTML escaping."""
    if type(value) is not str:
        return value
    pieces = _RIGHT_TO_LEFT.split("\n".join(escaped(line.replace("\t", "    ")) for line in value.split("\n")))
    return Markup().join(Markup("<bdi>%s</bdi>") % piece if index % 2 else piece for index, piece in enumerate(pieces))


def _with_spaces_shown(text: str) -> str:
    """For a changed stretch, which may be nothing but white space."""
    return "\\n\n".join(map(visible, text.split("\n")))


def _highlighted(scanned: ScannedTemplate) -> Iterator[Marked]:
    lines = Lines(scanned.template.text_before + scanned.template.text).lines
    roles = [bytearray(len(line)) for line in lines]
    labels = [label for finding in scanned.findings if finding.severity != "info" for label in finding.labels]
    for label in sorted(labels, key=lambda label: label.role == "trigger"):
        for number in range(label.line, label.end_line + 1):
            start = label.column - 1 if number == label.line else 0
            end = label.end_column - 1 if number == label.end_line else len(lines[number - 1])
            roles[number - 1][start:end] = (b"\1" if label.role == "effect" else b"\2") * (end - start)
    for line, marks in zip(lines, roles, strict=True):
        cuts = [0, *(i for i in range(1, len(line)) if marks[i] != marks[i - 1]), len(line)] if any(marks) else []
        yield [(line[a:b], ("", "effect", "trigger")[marks[a]]) for a, b in itertools.pairwise(cuts)] or [(line, "")]


def _side_by_side(old: Outcome, new: Outcome) -> list[Marked]:
    if old.prompt is None or new.prompt is None:
        return [[(f"error: {o.error}" if o.prompt is None else o.prompt, "")] for o in (old, new)]
    edits, sides = word_edits(old.prompt, new.prompt), []
    for text, side, mark in ((old.prompt, 0, "removed"), (new.prompt, 2, "effect")):
        position, parts = 0, []
        for edit in edits:
            start = max(position, edit[side])
            end = max(start, edit[side + 1])
            parts += [(text[position:start], ""), (_with_spaces_shown(text[start:end]), mark)]
            position = end
        sides.append([*parts, (text[position:], "")])
    return sides


def _by_conversation(diff: RenderedDiff) -> Iterable[list[Difference]]:
    """The differences, grouped by the first conversation that shows them, so that each prompt is printed once."""
    groups: dict[str, list[Difference]] = {}
    for difference in diff.differences:
        groups.setdefault(difference.conversations[0], []).append(difference)
    return groups.values()


def _diff(impact: Impact, shown: Sequence[ScannedTemplate]) -> Iterator[tuple[str, str, str | None]]:
    """Each line, its class and, where it names a line of one of the `shown` templates, that line's anchor."""
    anchors = {each.template.text: number for number, each in enumerate(shown, 1)}
    for change in impact.comparison.changes:
        new = change.templates[1]
        for line in map(unstyle, whole_change_lines(replace(impact.comparison, changes=(change,)))):
            hunk = re.fullmatch(r"  @@ line (\d+) @@", line)
            target = f"t{anchors[new.text]}-{hunk[1]}" if hunk and new and new.text in anchors else None
            yield line, {"  +": "effect", "  -": "removed"}.get(line[:3], ""), target


def _rendered(name: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "pages"),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        behaviour=behaviour,
        sealing=sealing,
        diagnostics=diagnostics,
        witnesses=witnesses,
        wording=wording,
        example_name=example_name,
        reading_of=reading_of,
        by_conversation=_by_conversation,
        diff_of=_diff,
        highlighted=_highlighted,
        side_by_side=_side_by_side,
        as_json=partial(json.dumps, indent=2, ensure_ascii=False),
        unstyle=unstyle,
        escaped=escaped,
        made=f"Made on {date.today()} by chatproof {__version__}.",
    )
    return environment.get_template(name).render(values)


def page(
    command: str,
    probed: Sequence[Probed],
    models: Iterable[tuple[Surface, Sequence[Finding]]] = (),
    errors: Iterable[Unreadable | str] = (),
    impact: Impact | None = None,
    unenforced: Sequence[str] = (),
) -> str:
    """The page of `scan`, `probe` or `diff`."""
    models = list(models)
    return _rendered(
        "findings.html",
        command=command,
        probed=probed,
        models=models,
        errors=list(map(str, errors)),
        impact=impact,
        notes=list(witnesses.unenforced_lines(list(unenforced))),
        findings=[f for each in probed for f in each.findings] + [f for _, found in models for f in found],
    )


def failure_page(source: str, message: str) -> str:
    return _rendered("failure.html", command="review", source=source, message=message)


def review_page(review: Review) -> str:
    return _rendered("review.html", command="review", review=review)
