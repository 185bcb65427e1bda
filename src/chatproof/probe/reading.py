"""What a model reads through one template: sample prompts, a request for each piece of prose, and what is dropped."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, product
from typing import Any, NamedTuple

from chatproof.chat.walker import strings_in
from chatproof.model.surface import Template
from chatproof.probe.approval import Approval
from chatproof.probe.authorship import Render, Stretch, dropped_fields, stretches
from chatproof.probe.confine import Fault, Sandbox
from chatproof.probe.samples import SAMPLES
from chatproof.probe.spelled import Spelled
from chatproof.probe.trials import Outcome, Trial
from chatproof.probe.witnesses import Probed
from chatproof.scan.findings import Finding
from chatproof.seal.record import Seal

_MOST_TRIES = 300
# A template can take just under the limit for one render, every time. An honest one needs less than a second in all.
_MOST_SECONDS = 30


def _with(trial: Trial, **variables: Any) -> Trial:
    return replace(trial, request={**trial.request, **variables})


_SHOWN = {
    "plain chat": SAMPLES["three turns"],
    "system message": SAMPLES["system message"],
    "tools": SAMPLES["tool result"],
    "reasoning": _with(SAMPLES["final reasoning"], enable_thinking=True),
}
#: Searched for dropped fields, beside those that are shown.
_ALSO_SEARCHED = ("second system message", "developer message", "earlier reasoning", "text parts", "documents")


class Sample(NamedTuple):
    name: str
    trial: Trial
    outcome: Outcome
    #: Empty if the template refused the request.
    stretches: tuple[Stretch, ...] = ()


@dataclass
class Reading:
    probed: Probed
    samples: list[Sample] = field(default_factory=list)
    #: By finding id, a request whose prompt holds that prose.
    examples: dict[str, Sample] = field(default_factory=dict)
    #: By conversation, the fields that make no difference to its prompt.
    dropped: dict[str, list[str]] = field(default_factory=dict)
    #: What a lock would let the template write, and what the model's present lock does.
    approval: Approval = field(default_factory=Approval)
    approved: Seal | None = None

    @property
    def findings(self) -> list[Finding]:
        """All but the prose."""
        return [finding for finding in self.probed.findings if not finding.is_prose] + list(self.approval.findings)

    @property
    def prose(self) -> list[Finding]:
        return [finding for finding in self.probed.findings if finding.is_prose]

    @property
    def shown_prose(self) -> list[Finding]:
        """The prose that a sample holds. It may be there only as part of a longer passage, so reports still list it."""
        return [finding for finding in self.prose if self.examples.get(finding.id) in self.samples]

    @property
    def remaining_prose(self) -> list[Finding]:
        return [finding for finding in self.prose if self.examples.get(finding.id) not in self.samples]

    @property
    def not_rendered(self) -> str | None:
        return self.probed.not_rendered or (self.probed.fault and self.probed.fault[0].message)


def read(probed: Probed, sandbox: Sandbox) -> Reading:
    reading = Reading(probed)
    if probed.not_rendered:
        return reading
    sight = Spelled(probed.scanned.template).sight(())
    deadline = time.monotonic() + _MOST_SECONDS

    def render(trial: Trial) -> Outcome:
        if time.monotonic() > deadline:
            raise Fault(f"the samples took more than {_MOST_SECONDS} s", trial)
        return sandbox.render(probed.scanned.template, probed.scanned.model, trial)

    try:
        for name, trial in _SHOWN.items():
            sample = _sample(name, trial, render)
            if sample.outcome.prompt:
                sample = sample._replace(stretches=tuple(stretches(sample.outcome.prompt, sample.trial, render, sight)))
            reading.samples.append(sample)
        for name, trial, outcome, _ in (*reading.samples, *(_sample(n, SAMPLES[n], render) for n in _ALSO_SEARCHED)):
            if outcome.prompt is not None:
                reading.dropped[name] = dropped_fields(trial, render, sight)
        _find_examples(reading, render)
    except Fault as fault:
        reading.probed = replace(probed, fault=probed.fault or (fault.finding, fault.trial))
    return reading


def _sample(name: str, trial: Trial, render: Render) -> Sample:
    """The request in the first of its usual forms that the template takes."""
    first = Sample(name, trial, render(trial))
    others = (Sample(name, form, render(form)) for form in _other_forms(trial))
    return first if first.outcome.prompt else next((each for each in others if each.outcome.prompt), first)


def _other_forms(trial: Trial) -> Iterator[Trial]:
    messages = trial.request["messages"]

    def in_parts(content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    yield _with(trial, messages=[{**message, "content": in_parts(message["content"])} for message in messages])
    yield _with(trial, tools=trial.request.get("tools", []), documents=trial.request.get("documents", []))
    if trial is _SHOWN["tools"]:
        yield SAMPLES["arguments as a string"]
        yield SAMPLES["tools"]


def _find_examples(reading: Reading, render: Render) -> None:
    waiting = {finding.id: finding.evidence[0].strip() for finding in reading.prose}
    for sample in reading.samples:
        own = [text for author, text in sample.stretches if author == "template"]
        for key in [key for key, text in waiting.items() if any(text in stretch for stretch in own)]:
            reading.examples[key] = sample
            del waiting[key]
    for name, trial in islice(_candidates(reading.probed), _MOST_TRIES):
        if not waiting:
            break
        outcome, sent = render(trial), "\0".join(text for _, text in strings_in(trial.request, ()))
        for key in [key for key, text in waiting.items() if text in (outcome.prompt or "") and text not in sent]:
            reading.examples[key] = Sample(name, trial, outcome)
            del waiting[key]


def _candidates(probed: Probed) -> Iterator[tuple[str, Trial]]:
    yield from SAMPLES.items()
    yield from (("witness", witness.firing) for witness in probed.witnesses)
    for name, (variable, value) in product(("one question", "tools"), Spelled(probed.scanned.template).settings):
        yield name, _with(SAMPLES[name], **{variable: value})


def reading_of(template: Template | None, readings: Iterable[Reading]) -> Reading | None:
    return next((each for each in readings if template and each.probed.scanned.template.text == template.text), None)
