"""Looks for a request that sets off each trigger of some scanned templates."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from chatproof.probe.confine import Sandbox
from chatproof.probe.witnesses import Probed, probe
from chatproof.scan.scanner import ScannedTemplate
from chatproof.support import limits
from chatproof.support.files import StrPath, decode, read_bytes


def read_phrases(path: StrPath) -> list[str]:
    lines = decode(read_bytes(path, limits.MIB), path).splitlines()
    return [line.strip() for line in lines if line.strip()]


def probe_each(templates: Iterable[ScannedTemplate], sandbox: Sandbox, phrases: Sequence[str]) -> Iterator[Probed]:
    """Copies of a template that have the same variables are probed only once."""
    done: dict[object, Probed] = {}
    for scanned in templates:
        key = (scanned.template.text, *scanned.model.variables.items())
        if key not in done:
            done[key] = probe(scanned, sandbox, phrases)
        yield replace(done[key], scanned=scanned)
