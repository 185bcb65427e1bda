"""Probes one scanned template: which findings fire, and on what."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from chatproof.probe.confine import Fault, Sandbox, Trial
from chatproof.probe.search import Search, Witness
from chatproof.scan.findings import TRIGGER_CODES, Finding, reaches_for_host
from chatproof.scan.scanner import ScannedTemplate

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
    if scanned.template.language == "go":
        return "chatproof does not render Go templates"
    return "it has CP002 to CP004 findings" if reaches_for_host(scanned.findings) else None


def probe(scanned: ScannedTemplate, sandbox: Sandbox, phrases: Sequence[str] = ()) -> Probed:
    if reason := why_not_rendered(scanned):
        return Probed(scanned, not_rendered=reason)
    findings = list(filter(is_searchable, scanned.findings))
    witnesses: list[Witness] = []
    confirmed, fault = set(), None
    try:
        search = Search(partial(sandbox.render, scanned.template, scanned.model), findings, scanned.constants, phrases)
        for finding in findings[:_MOST_SEARCHES]:
            if witness := search.witness(finding):
                confirmed.add(finding.id)
                if all(witness.firing != earlier.firing for earlier in witnesses):
                    witnesses.append(witness)
    except Fault as error:
        fault = error.finding, error.trial
    witnesses.sort(key=lambda witness: witness.outcome.prompt is None)  # A prompt shows more than an error.
    return Probed(scanned, tuple(witnesses[:_MOST_WITNESSES]), frozenset(confirmed), fault)
