"""Probes one scanned template: which findings fire, and on what."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from chatproof.model.surface import Template
from chatproof.probe.confine import Fault, Outcome, Sandbox, Trial
from chatproof.probe.ollama import for_ollama
from chatproof.probe.search import Search, Witness
from chatproof.scan.findings import TRIGGER_CODES, Finding, reaches_for_host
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
        return [finding for finding in self.findings if finding.id in self.confirmed or finding.code == "CP022"]


def is_searchable(finding: Finding) -> bool:
    return finding.code in (*TRIGGER_CODES, "CP016")


def why_not_rendered(scanned: ScannedTemplate) -> str | None:
    if scanned.template.language == "go":  # It has no way to reach the host.
        try:
            Lowered(scanned.template.text)
        except GoSyntaxError as error:
            return str(error)
        return None
    return "it has CP002 to CP004 findings" if reaches_for_host(scanned.findings) else None


def _as_sent(template: Template) -> Callable[[Trial], Trial]:
    """A witness for a Go template is a request that Ollama takes as it stands."""
    if template.language == "go":
        return partial(for_ollama, Lowered(template.text).convention)
    return lambda trial: trial


def probe(scanned: ScannedTemplate, sandbox: Sandbox, phrases: Sequence[str] = ()) -> Probed:
    if reason := why_not_rendered(scanned):
        return Probed(scanned, not_rendered=reason)
    findings = list(filter(is_searchable, scanned.findings))
    witnesses: list[Witness] = []
    confirmed, fault = set(), None
    as_sent = _as_sent(scanned.template)

    def render(trial: Trial) -> Outcome:
        return sandbox.render(scanned.template, scanned.model, as_sent(trial))

    try:
        search = Search(render, findings, scanned.constants, phrases)
        for finding in findings[:_MOST_SEARCHES]:
            witness = search.witness(finding)
            if witness and not witness.outcome.is_unknown and not witness.quiet_outcome.is_unknown:
                witness = replace(witness, firing=as_sent(witness.firing), quiet=as_sent(witness.quiet))
                confirmed.add(finding.id)
                if all(witness.firing != earlier.firing for earlier in witnesses):
                    witnesses.append(witness)
    except Fault as error:
        fault = error.finding, error.trial
    witnesses.sort(key=lambda witness: witness.outcome.prompt is None)  # A prompt shows more than an error.
    return Probed(scanned, tuple(witnesses[:_MOST_WITNESSES]), frozenset(confirmed), fault)
