"""Probes one scanned template: which findings fire, and on what."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from chatproof.model.surface import Template
from chatproof.probe.confine import Fault, Sandbox
from chatproof.probe.ollama import as_fill_in, decoded_words, for_ollama
from chatproof.probe.search import Search, Witness
from chatproof.probe.trials import Outcome, Trial
from chatproof.scan.findings import Finding, reaches_for_host
from chatproof.scan.rules import HOST_CODES, render_fault
from chatproof.scan.scanner import ScannedTemplate
from chatproof.template.go.lowering import Lowered
from chatproof.template.go.parser import GoSyntaxError

_MOST_WITNESSES, _MOST_SEARCHES = 3, 12


@dataclass(frozen=True)
class Probed:
    scanned: ScannedTemplate
    witnesses: tuple[Witness, ...] = ()
    #: The ids of the findings that fired. There can be more of these than witnesses kept.
    confirmed: frozenset[str] = frozenset()
    fault: tuple[Finding, Trial] | None = None
    not_rendered: str | None = None

    @property
    def findings(self) -> list[Finding]:
        return [*(self.fault[:1] if self.fault else ()), *self.scanned.findings]

    @property
    def proven(self) -> list[Finding]:
        """The findings that a render demonstrated."""
        return [
            finding for finding in self.findings if finding.id in self.confirmed or finding.rule is render_fault.RULE
        ]


def why_not_rendered(scanned: ScannedTemplate) -> str | None:
    if scanned.template.language == "go":  # It has no way to reach the host.
        try:
            Lowered(scanned.template.text)
        except GoSyntaxError as error:
            return str(error)
        return None
    return f"it has {HOST_CODES} findings" if reaches_for_host(scanned.findings) else None


def _forms_of_request(template: Template) -> list[Callable[[Trial], Trial]]:
    """Each turns the search's trial into one to send. A witness for a Go template is a request that Ollama takes."""
    if template.language != "go":
        return [lambda trial: trial]
    convention = Lowered(template.text).convention
    return [partial(for_ollama, convention), *[as_fill_in] * convention.takes_suffix]


def _witnesses(scanned: ScannedTemplate, sandbox: Sandbox, phrases: Sequence[str]) -> Iterator[Witness]:
    findings = [finding for finding in scanned.findings if finding.is_trigger]
    waiting = findings[:_MOST_SEARCHES]
    if scanned.template.language == "go":
        phrases = [*phrases, *decoded_words(word for finding in waiting for word in finding.words)]
    for as_sent in _forms_of_request(scanned.template):

        def render(trial: Trial, as_sent: Callable[[Trial], Trial] = as_sent) -> Outcome:
            return sandbox.render(scanned.template, scanned.model, as_sent(trial))

        search = Search(render, findings, scanned.constants, phrases)
        for finding in list(waiting):
            witness = search.witness(finding)
            if witness and not witness.outcome.is_unknown and not witness.quiet_outcome.is_unknown:
                waiting.remove(finding)
                yield replace(witness, firing=as_sent(witness.firing), quiet=as_sent(witness.quiet))


def probe(scanned: ScannedTemplate, sandbox: Sandbox, phrases: Sequence[str] = ()) -> Probed:
    if reason := why_not_rendered(scanned):
        return Probed(scanned, not_rendered=reason)
    witnesses: list[Witness] = []
    confirmed, fault = set(), None
    try:
        for witness in _witnesses(scanned, sandbox, phrases):
            confirmed.add(witness.finding.id)
            if all(witness.firing != earlier.firing for earlier in witnesses):
                witnesses.append(witness)
    except Fault as error:
        fault = error.finding, error.trial
    witnesses.sort(key=lambda witness: witness.outcome.prompt is None)  # A prompt shows more than an error.
    return Probed(scanned, tuple(witnesses[:_MOST_WITNESSES]), frozenset(confirmed), fault)
