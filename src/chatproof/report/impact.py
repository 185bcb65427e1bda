"""The one report of a change, which `review`, `diff` and `check` all print."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from chatproof.commands.changes import Impact
from chatproof.probe.live import LiveReport
from chatproof.probe.reading import Reading
from chatproof.probe.rendered_diff import Difference, RenderedDiff
from chatproof.probe.trials import Outcome
from chatproof.report.changes import change_lines, whole_change_lines
from chatproof.report.console import cropped, plural
from chatproof.report.diagnostics import brief
from chatproof.report.passages import placed_lines
from chatproof.report.witnesses import SAMPLES_NOTE, marked_prompt, unenforced_lines
from chatproof.support.errors import some_of
from chatproof.support.invisible import escaped

PAGE_COMMAND = "`chatproof review SOURCE --format html`"
NOT_COMPARED = "No prompts were compared, since samples cannot show this kind of change. Read the diff."
_MOST_FINDINGS, _MOST_DIFFERENCES = 8, 6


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


def account(difference: Difference, whole: bool = False) -> str:
    texts = difference.removed, difference.added
    removed, added = (f'"{escaped(text) if whole else cropped(text, 120)}"' for text in texts)
    if difference.old.prompt is None:
        return f"now renders; it used to fail with {removed}"
    if difference.new.prompt is None:
        return f"now fails with {added}"
    where = f' after "{escaped(difference.after[-30:])}"' if difference.after else " at the start"
    if difference.removed and difference.added:
        return f"{removed} becomes {added}{where}"
    return f"adds {added}{where}" if difference.added else f"removes {removed}{where}"


def rendered_summary(diff: RenderedDiff) -> str:
    rendered = diff.conversations - len(diff.refused)
    if diff.not_rendered or not rendered:
        return f"Prompts were not compared: {escaped(diff.not_rendered or 'both sides refuse every conversation')}."
    failed = f"{len(diff.refused)} of {diff.conversations} conversations fail on both sides. " * bool(diff.refused)
    those = f"{rendered} conversations{' that render' * bool(diff.refused)}"
    if diff.same == rendered:
        return f"{failed}Same prompt on all {those}."
    return f"{failed}The prompt differs on {rendered - diff.same} of {those}."


def failures(diff: RenderedDiff, most: int = 3) -> Iterator[str]:
    for error, _ in Counter(diff.refused.values()).most_common(most):
        names = [name for name, cause in diff.refused.items() if cause == error]
        yield f'not compared, as both sides fail with "{cropped(error, 100)}": {some_of(names, most)}'


def _rendered_lines(diff: RenderedDiff, remedy: str) -> Iterator[str]:
    yield f"template {escaped(repr(diff.name))}: {rendered_summary(diff)}"
    yield from (f"  {line}" for line in failures(diff))
    for difference in diff.differences[:_MOST_DIFFERENCES]:
        yield f"  - {account(difference)}"
        yield f"    on: {some_of(difference.conversations, 3)}"
    if len(diff.differences) > _MOST_DIFFERENCES:
        yield f"  ... and {len(diff.differences) - _MOST_DIFFERENCES} rarer differences; see them with {remedy}"
    elif any(account(each) != account(each, whole=True) for each in diff.differences):
        yield f"  Long texts are cut short; see them whole with {remedy}"


def live_lines(live: LiveReport) -> Iterator[str]:
    if live.differences:
        name, ours, theirs = live.differences[0]
        share = f"{len(live.differences)} of {live.compared}"
        yield f"The server's prompt differs from ours on {share} requests, as on {name!r}:"
        yield f"  {marked_prompt(Outcome(ours), Outcome(theirs))}"
        yield "  Look for --no-jinja, or an override that the server ignored."
    elif live.compared:
        yield f"The server renders the same prompt as we do on {plural(live.compared, 'sample request')}."
    yield from (f"not compared: {escaped(what)}" for what in live.not_compared)
    marker = escaped(live.marker or "a marker")
    yield {
        True: f"The server turns a typed {marker} into a control id; `chatproof serve` stops that.",
        False: f"The server keeps a typed {marker} as text.",
        None: "The server did not show whether it turns typed markers into control ids.",
    }[live.forges]


def prompt_lines(impact: Impact, remedy: str) -> Iterator[str]:
    for diff in impact.rendered:
        yield from _rendered_lines(diff, remedy)
    if impact.rendered:
        yield SAMPLES_NOTE
    if impact.live:
        yield from live_lines(impact.live)
