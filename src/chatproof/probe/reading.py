"""What a model reads through one template: sample prompts, a request for each piece of prose, and its health."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, product

from chatproof.chat.walker import strings_in
from chatproof.model.surface import Template
from chatproof.probe.approval import Approval
from chatproof.probe.authorship import Render, stretches, with_presets
from chatproof.probe.confine import Fault, Sandbox
from chatproof.probe.health import Health, Note
from chatproof.probe.samples import SAMPLES, Sample, Samples, with_variables
from chatproof.probe.spelled import Spelled
from chatproof.probe.trials import Trial
from chatproof.probe.witnesses import Probed
from chatproof.scan.findings import Finding
from chatproof.seal.record import Seal

_MOST_TRIES = 300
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
        """In the order of the source, so that two halves of a sentence on one line read as one."""
        prose = (finding for finding in self.probed.findings if finding.is_prose)
        return sorted(prose, key=lambda finding: [(label.line, label.column) for label in finding.labels])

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
    samples, spelled = Samples(template, model, sandbox), Spelled(template)
    sight, presets = spelled.sight(()), model.flattened().injected.values() if template.language == "go" else ()
    try:
        for title, name in _SHOWN.items():
            is_refused = title == "tools" and not samples[name].prompt  # It may still take their definitions.
            sample = samples[title if is_refused else name]
            found = stretches(sample.prompt, sample.trial, samples.render, sight) if sample.prompt else []
            reading.samples.append(sample._replace(name=title, stretches=tuple(with_presets(found, presets))))
        _find_examples(reading, samples.render, _candidates(probed, spelled))
        reading.health += Health(samples).notes()
    except Fault as fault:
        reading.probed = replace(probed, fault=probed.fault or (fault.finding, fault.trial))
    return reading


def _find_examples(reading: Reading, render: Render, candidates: Iterator[tuple[str, Trial]]) -> None:
    waiting = {finding.id: finding.evidence[0].strip() for finding in reading.prose}
    for sample in reading.samples:
        own = [text for author, text in sample.stretches if author == "template"]
        for key in [key for key, text in waiting.items() if any(text in stretch for stretch in own)]:
            reading.examples[key] = sample
            del waiting[key]
    for name, trial in islice(candidates, _MOST_TRIES):
        if not waiting:
            break
        outcome, sent = render(trial), "\0".join(text for _, text in strings_in(trial.request, ()))
        for key in [key for key, text in waiting.items() if text in (outcome.prompt or "") and text not in sent]:
            reading.examples[key] = Sample(name, trial, outcome)
            del waiting[key]


def _candidates(probed: Probed, spelled: Spelled) -> Iterator[tuple[str, Trial]]:
    yield from SAMPLES.items()
    yield from (("witness", witness.firing) for witness in probed.witnesses)
    for name, (variable, value) in product(("one question", "tools"), spelled.settings):
        yield name, with_variables(SAMPLES[name], **{variable: value})


def reading_of(template: Template | None, readings: Iterable[Reading]) -> Reading | None:
    return next((each for each in readings if template and each.probed.scanned.template.text == template.text), None)
