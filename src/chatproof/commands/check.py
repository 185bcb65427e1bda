"""Checks models against their locks, and works out what each difference means."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from chatproof.model.surface import Surface
from chatproof.pin.compare import Comparison
from chatproof.pin.locks import Locks, Pinned
from chatproof.pin.older_locks import renewal
from chatproof.pin.verify import against_lock, locked_models
from chatproof.sources import NoTemplate, Unreadable, source_of
from chatproof.sources.installed import NONE_INSTALLED, installed_sources
from chatproof.support.errors import InputError

if TYPE_CHECKING:
    from chatproof.commands.cases import Mismatch
    from chatproof.commands.changes import Impact


@dataclass(frozen=True)
class Checked:
    #: The lock's file.
    lock: str
    comparison: Comparison
    #: For a lock from before the seal, how to get one.
    unsealed: str | None
    #: None when the hashes match and no render was asked for.
    impact: "Impact | None" = None
    #: How many golden cases were replayed, and those that came out differently.
    replayed: int = 0
    mismatches: "tuple[Mismatch, ...]" = ()

    @property
    def matches(self) -> bool:
        return (self.impact or self.comparison).matches and not self.mismatches


def check_each(
    sources: Sequence[str], locks: Locks, *, installed: bool = False, template: str | None, render: bool, cases: bool
) -> Iterator[Checked | Unreadable]:
    """A result for each model. One that cannot be checked does not hide the others."""
    # In a fleet, only some locks may have cases. If none has, asking for them is an error.
    some_have_cases = any(pinned.lock.cases for pinned in locks)
    for result in _with_installed(sources, locks) if installed else locked_models(sources, locks):
        if isinstance(result, Unreadable):
            yield result
            continue
        pinned, model = result
        try:
            yield _check(model, pinned, template, render, cases and bool(pinned.lock.cases or not some_have_cases))
        except InputError as error:
            yield Unreadable(model.source, str(error))


def _with_installed(sources: Sequence[str], locks: Locks) -> list[tuple[Pinned, Surface] | Unreadable]:
    """A store also holds embedding and base models. They need no lock, but a locked model must not become one."""
    everything = [*sources, *installed_sources()]
    results = [
        result
        for result in (locked_models(everything, locks) if everything else ())
        if not isinstance(result, NoTemplate) or result.source in sources or locks.find(result.source)
    ]
    if not results:
        raise InputError(NONE_INSTALLED)
    return results


def _check(model: Surface, pinned: Pinned, template: str | None, render: bool, cases: bool) -> Checked:
    # The imports wait until they are needed, so that a plain match loads neither Jinja nor a tokenizer.
    comparison, impact = against_lock(pinned.lock, model, template), None
    is_old = pinned.lock.surface.templates and not pinned.lock.seals
    unsealed = f"{pinned.path} seals nothing; {renewal(pinned.lock, model)}" if is_old else None
    if render or not comparison.matches:
        from chatproof.commands.changes import impact_of
        from chatproof.scan.scanner import Scanner

        impact = impact_of(comparison, Scanner(), render)
    if not (cases and comparison.matches):
        return Checked(pinned.path, comparison, unsealed, impact)
    from chatproof.commands.cases import replay_cases

    mismatches = tuple(replay_cases(source_of(model), pinned.lock))
    return Checked(pinned.path, comparison, unsealed, impact, len(pinned.lock.cases), mismatches)
