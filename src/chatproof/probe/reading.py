"""What a model reads through one template: sample prompts, a request for each piece of prose, and its health."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import islice, product

from chatproof.chat.walker import strings_in
from chatproof.model.surface import Template
from chatproof.probe.approval import Approval
from chatproof.probe.authorship import Render, stretches, with_presets
from chatproof.probe.confine import Fault, Sandbox
from chatproof.probe.health import Health, Note
from chatproof.probe.sample_forms import Sample, first_form
from chatproof.probe.samples import SAMPLES, with_variables
from chatproof.probe.spelled import Spelled
from chatproof.probe.trials import Outcome, Trial
from chatproof.probe.witnesses import Probed
from chatproof.scan.findings import Finding
from chatproof.seal.record import Seal

_MOST_TRIES = 300
# A template can take just under the limit for one render, every time. An honest one needs less than a second in all.
_MOST_SECONDS = 30


_SHOWN = {
    "plain chat": "three turns",
    "system message": "system message",
    "tools": "tool result",
    "reasoning": "final reasoning",
}


@dataclass
class Reading:
    probed: Probed
    samples: list[Sample] = field(default_factory=list)
    #: By finding id, a request whose prompt holds that prose.
    examples: dict[str, Sample] = field(default_factory=dict)
    health: list[Note] = field(default_factory=list)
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
    def remaining_prose(self) -> list[Finding]:
        """The prose that no sample holds."""
        return [finding for finding in self.prose if self.examples.get(finding.id) not in self.samples]

    @property
    def not_rendered(self) -> str | None:
        return self.probed.not_rendered or (self.probed.fault and self.probed.fault[0].message)


def read(probed: Probed, sandbox: Sandbox) -> Reading:
    reading = Reading(probed)
    if probed.not_rendered:
        return reading
    template, model = probed.scanned.template, probed.scanned.model
    sight = Spelled(template).sight(())
    presets = model.flattened().injected.values() if template.language == "go" else ()
    deadline = sandbox.seconds + _MOST_SECONDS

    def render(trial: Trial, template: Template = template) -> Outcome:
        if sandbox.seconds > deadline:
            raise Fault(f"the samples took more than {_MOST_SECONDS} s", trial)
        return sandbox.render(template, model, trial)

    sample_of = cache(partial(first_form, render))
    try:
        for title, name in _SHOWN.items():
            is_refused = title == "tools" and not sample_of(name).prompt  # It may still take their definitions.
            sample = sample_of(title if is_refused else name)._replace(name=title)
            found = stretches(sample.prompt, sample.trial, render, sight) if sample.prompt else []
            reading.samples.append(sample._replace(stretches=tuple(with_presets(found, presets))))
        _find_examples(reading, render)
        reading.health += Health(template, model, render, sample_of).notes()
    except Fault as fault:
        reading.probed = replace(probed, fault=probed.fault or (fault.finding, fault.trial))
    return reading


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
        yield name, with_variables(SAMPLES[name], **{variable: value})


def reading_of(template: Template | None, readings: Iterable[Reading]) -> Reading | None:
    return next((each for each in readings if template and each.probed.scanned.template.text == template.text), None)
