"""Probed findings and their witnesses, for a terminal."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from chatproof.model.prompt_edits import word_edits
from chatproof.report.console import cropped, paint, plural
from chatproof.report.diagnostics import diagnostic, place, verdict_line
from chatproof.support.invisible import escaped

if TYPE_CHECKING:
    from chatproof.probe.trials import Outcome, Trial
    from chatproof.probe.witnesses import Probed
    from chatproof.scan.findings import Finding

SAMPLES_NOTE = "These are samples, rendered by chatproof: other requests and engines may differ."


def unenforced_lines(limits: list[str]) -> Iterator[str]:
    yield from (f"This platform cannot enforce the limit on {limit} while rendering." for limit in limits)


def request_summary(trial: Trial) -> Iterator[str]:
    messages = trial.request.get("messages", [])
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


def state(finding: Finding, probed: Probed) -> str:
    return "confirmed" if finding.id in probed.confirmed else "unconfirmed" if finding.is_trigger else ""


def finding_lines(finding: Finding, probed: Probed) -> Iterator[str]:
    """A finding with its witnesses, and without the advice to look for them."""
    note = f" ({found})" if (found := state(finding, probed)) else ""
    for line in diagnostic(finding, probed.scanned.template, note=note):
        yield line.partition(", and run `chatproof probe`")[0] if line.lstrip().startswith("= help:") else line
    if probed.fault and finding.id == probed.fault[0].id:
        yield from (f"  {line}" for line in (*request_summary(probed.fault[1]), ""))
    for witness in (each for each in probed.witnesses if each.finding.id == finding.id):
        for title, trial in (("quiet", witness.quiet), ("fires", witness.firing)):
            for index, line in enumerate(request_summary(trial)):
                yield f"  {'' if index else title:<8}{line}"
        yield f"  {'prompt':<8}{marked_prompt(witness.unfired, witness.outcome)}"
        yield ""


def probe_lines(probed: Probed) -> Iterator[str]:
    template = probed.scanned.template
    for finding in probed.findings:
        if finding.severity == "info" and finding.id not in probed.confirmed:
            continue
        yield from finding_lines(finding, probed)
    if probed.not_rendered:
        yield f"{place(template)} was not rendered, because {probed.not_rendered}"
    yield f"{verdict_line(probed.scanned)}, {plural(len(probed.proven), 'finding')} confirmed"
