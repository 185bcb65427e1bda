"""Renders two templates on the same conversations, and groups what differs."""

from dataclasses import dataclass, field

from chatproof.model.prompt_edits import word_edits
from chatproof.probe.confine import Fault, Sandbox
from chatproof.probe.samples import SAMPLES
from chatproof.probe.trials import Outcome, Trial
from chatproof.probe.witnesses import probe, why_not_rendered
from chatproof.scan.findings import Finding
from chatproof.scan.scanner import ScannedTemplate

_CONTEXT = 40


@dataclass
class Difference:
    """One change to the prompt, with the first conversation that shows it."""

    removed: str
    added: str
    #: The text just before the change.
    after: str
    old: Outcome
    new: Outcome
    conversations: list[str] = field(default_factory=list)


@dataclass
class RenderedDiff:
    name: str
    conversations: int = 0
    same: int = 0
    #: Conversations that both sides refuse, with the new side's error. They say nothing either way.
    refused: dict[str, str] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)
    faults: list[Finding] = field(default_factory=list)
    not_rendered: str | None = None


def rendered_diff(old: ScannedTemplate, new: ScannedTemplate, sandbox: Sandbox) -> RenderedDiff:
    result = RenderedDiff(new.template.name)
    trials, outcomes = dict(SAMPLES), []
    # A bare template has no special tokens of its own, so it borrows the other side's.
    models = [other.model if side.model.kind == "template" else side.model for side, other in ((old, new), (new, old))]
    for side in (old, new):
        if reason := why_not_rendered(side):
            result.not_rendered = f"{side.template.source} was not rendered, because {reason}"
            return result
        probed = probe(side, sandbox)
        result.faults += probed.fault[:1] if probed.fault else ()
        for witness in probed.witnesses:
            if witness.firing not in trials.values():
                trials[f"witness {len(trials) - len(SAMPLES) + 1}"] = witness.firing
    try:
        for side, model in zip((old, new), models, strict=True) if not result.faults else ():
            outcomes.append([sandbox.render(side.template, model, trial) for trial in trials.values()])
    except Fault as fault:
        result.faults.append(fault.finding)
    if result.faults:
        result.not_rendered = result.faults[0].message
    else:
        _group(result, trials, *outcomes)
    return result


def _group(result: RenderedDiff, trials: dict[str, Trial], olds: list[Outcome], news: list[Outcome]) -> None:
    groups: dict[tuple[str, str], Difference] = {}
    for name, old, new in zip(trials, olds, news, strict=True):
        result.conversations += 1
        if old.prompt is None and new.prompt is None:
            result.refused[name] = (old.error if old.is_unknown else new.error) or ""
            continue
        result.same += old.prompt == new.prompt
        changes = [(old.error or "", new.error or "", "")]
        if old.prompt is not None and new.prompt is not None:
            changes = [
                (old.prompt[i1:i2], new.prompt[j1:j2], new.prompt[max(0, j1 - _CONTEXT) : j1])
                for i1, i2, j1, j2 in word_edits(old.prompt, new.prompt)
            ]
        for removed, added, after in changes:
            group = groups.setdefault((removed, added), Difference(removed, added, after, old, new))
            if name not in group.conversations:
                group.conversations.append(name)
    # A change that only a trigger brings out matters most, however rare it is.
    result.differences = sorted(
        groups.values(), key=lambda d: (not d.conversations[0].startswith("witness"), -len(d.conversations))
    )
