"""Reviews, witnesses and rendered differences for a terminal."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from chatproof.edits import word_edits
from chatproof.errors import some_of
from chatproof.invisible import escaped
from chatproof.report.changes import change_lines
from chatproof.report.console import cropped, paint, plural
from chatproof.report.diagnostics import brief, diagnostic, place, verdict_line

if TYPE_CHECKING:
    from chatproof.probe.confine import Outcome, Trial
    from chatproof.probe.live import LiveReport
    from chatproof.probe.rendered_diff import Difference, RenderedDiff
    from chatproof.probe.search import Witness
    from chatproof.probe.witnesses import Probed
    from chatproof.review import Review

SAMPLES_NOTE = "These are samples, rendered with Python's Jinja: other requests and engines may differ."
_MOST_DIFFERENCES, _MOST_FINDINGS = 6, 8


def unenforced_lines(limits: list[str]) -> Iterator[str]:
    yield from (f"This platform cannot enforce the limit on {limit} while rendering." for limit in limits)


def request_summary(trial: Trial) -> Iterator[str]:
    messages = trial.request["messages"]
    if len(messages) > 4:
        yield f"({len(messages)} messages, ending with)"
    for message in messages if len(messages) <= 4 else messages[-2:]:
        rest = {key: value for key, value in message.items() if key not in ("role", "content")}
        content = json.dumps(message["content"], ensure_ascii=False)
        yield f"{message['role']}: {cropped(content, 90)} {cropped(json.dumps(rest), 140) if rest else ''}".rstrip()
    for key, value in trial.request.items():
        if key != "messages":
            shown = [tool["function"] for tool in value] if key == "tools" else value
            yield f"{key}: {cropped(json.dumps(shown, ensure_ascii=False), 200)}"
    if trial.now:
        yield f"on {trial.now}"
    if trial.seed:
        yield f"with random seed {trial.seed}"


def marked_prompt(old: Outcome, new: Outcome) -> str:
    """The new prompt on one line, cropped around what was [-removed-] and {+added+}."""
    if old.prompt is None or new.prompt is None:
        return f"fails: {cropped(new.error, 200)}" if new.error else "renders, where the other request fails"
    position, parts = 0, []
    for i1, i2, j1, j2 in word_edits(old.prompt, new.prompt)[:4]:
        gap = new.prompt[position:j1]
        parts.append(cropped(gap, 60) if position else "..." * (len(gap) > 40) + escaped(gap[-40:]))
        parts.append(paint(f"[-{cropped(old.prompt[i1:i2], 200)}-]", "review") if i2 > i1 else "")
        parts.append(paint(f"{{+{cropped(new.prompt[j1:j2], 300)}+}}", "high") if j2 > j1 else "")
        position = max(position, j2)
    rest = new.prompt[position:]
    return "".join(parts) + escaped(rest[:30]) + "..." * (len(rest) > 30)


def _witness_lines(witness: Witness) -> Iterator[str]:
    for title, trial in (("quiet", witness.quiet), ("fires", witness.firing)):
        for index, line in enumerate(request_summary(trial)):
            yield f"  {'' if index else title:<8}{line}"
    yield f"  {'prompt':<8}{marked_prompt(witness.unfired, witness.outcome)}"
    yield ""


def probe_lines(probed: Probed) -> Iterator[str]:
    from chatproof.probe.witnesses import is_searchable

    template = probed.scanned.template
    for finding in probed.findings:
        if finding.severity == "info" and finding.id not in probed.confirmed:
            continue
        state = " (confirmed)" if finding.id in probed.confirmed else " (unconfirmed)" if is_searchable(finding) else ""
        yield from (line for line in diagnostic(finding, template, note=state) if "chatproof probe" not in line[-40:])
        if probed.fault and finding is probed.fault[0]:
            yield from (f"  {line}" for line in (*request_summary(probed.fault[1]), ""))
        for witness in probed.witnesses:
            if witness.finding is finding:
                yield from _witness_lines(witness)
    if probed.not_rendered:
        yield f"{place(template)} was not rendered, because {probed.not_rendered}"
    yield f"{verdict_line(probed.scanned)}, {plural(len(probed.proven), 'finding')} confirmed"


def account(difference: Difference) -> str:
    removed, added = (f'"{cropped(text, 120)}"' for text in (difference.removed, difference.added))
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
    refused = " that render" if diff.refused else ""
    if diff.not_rendered or not rendered:
        return f"Prompts were not compared: {escaped(diff.not_rendered or 'both sides refuse every conversation')}."
    if diff.same == rendered:
        return f"Same prompt on all {rendered} conversations{refused}."
    return f"The prompt differs on {rendered - diff.same} of {rendered} conversations{refused}."


def _rendered_lines(diff: RenderedDiff) -> Iterator[str]:
    yield f"template {escaped(repr(diff.name))}: {rendered_summary(diff)}"
    for difference in diff.differences[:_MOST_DIFFERENCES]:
        yield f"  - {account(difference)}"
        yield f"    on: {some_of(difference.conversations, 3)}"
    for error, _ in Counter(diff.refused.values()).most_common(3):
        names = [name for name, cause in diff.refused.items() if cause == error]
        yield f'  not compared, as both sides fail with "{cropped(error, 70)}": {some_of(names, 3)}'
    if len(diff.differences) > _MOST_DIFFERENCES:
        yield f"  ... and {len(diff.differences) - _MOST_DIFFERENCES} rarer differences; --json has them"


def live_lines(live: LiveReport) -> Iterator[str]:
    from chatproof.probe.confine import Outcome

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


def review_lines(review: Review) -> Iterator[str]:
    source = review.comparison.actual.source
    for title, placed in (("Added by this change", review.added), ("Removed by this change", review.removed)):
        if placed:
            yield f"{title}:"
            for finding, template in placed[:_MOST_FINDINGS]:
                in_full = placed is review.added and finding.severity != "info" and finding.code != "CP020"
                yield from diagnostic(finding, template, source) if in_full else brief(finding)
            if len(placed) > _MOST_FINDINGS:
                yield f"... and {len(placed) - _MOST_FINDINGS} more; --json lists them all"
            yield ""
    yield from change_lines(review.comparison)
    for diff in review.rendered:
        yield ""
        yield from _rendered_lines(diff)
    if review.rendered:
        yield SAMPLES_NOTE
    if review.live:
        yield from live_lines(review.live)
    yield from unenforced_lines(review.unenforced)
