"""The one report of a change, which `review`, `diff` and `check` all print."""

from collections.abc import Iterable, Iterator, Sequence

from chatproof.commands.changes import Impact
from chatproof.probe.reading import Reading
from chatproof.report.behaviour import prompt_lines
from chatproof.report.changes import change_lines, whole_change_lines
from chatproof.report.diagnostics import brief
from chatproof.report.passages import placed_lines
from chatproof.report.witnesses import unenforced_lines

PAGE_COMMAND = "`chatproof review SOURCE --format html`"
NOT_COMPARED = "No prompts were compared, since samples cannot show this kind of change. Read the diff."
_MOST_FINDINGS = 8


def change_report(impact: Impact, readings: Sequence[Reading] | None = None) -> Iterator[tuple[str, Iterable[str]]]:
    """Each section's title and lines. A review passes its readings, and gets all of it. Others get enough for a log."""
    is_whole, comparison = readings is not None, impact.comparison
    most = None if is_whole else _MOST_FINDINGS
    behaviour = list(prompt_lines(impact, "--format html" if is_whole else PAGE_COMMAND))
    added = list(placed_lines(impact.added[:most], readings or (), comparison.actual.source))
    removed = [line for finding, _ in impact.removed[:most] for line in brief(finding)]
    for lines, findings in ((added, impact.added), (removed, impact.removed)):
        if most and len(findings) > most:
            lines.append(f"... and {len(findings) - most} more; see them with {PAGE_COMMAND}")
    yield "What changed in behaviour", behaviour or [NOT_COMPARED] * is_whole
    yield "New findings and prose", added or ["The scan lists nothing new."] * is_whole
    yield "Removed by this change", removed
    yield "The diff", whole_change_lines(comparison) if is_whole else change_lines(comparison)


def impact_lines(impact: Impact) -> Iterator[str]:
    for title, lines in change_report(impact):
        if text := "\n".join(lines).rstrip():
            yield f"{title}:\n{text}\n"
    yield from unenforced_lines(impact.unenforced)
