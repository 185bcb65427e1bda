"""Checks models against a lock, and works out what each difference means."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from chatproof.model.surface import Surface
from chatproof.pin.compare import Comparison
from chatproof.pin.lockfile import Lock
from chatproof.pin.verify import against_lock
from chatproof.sources import Unreadable, read_models
from chatproof.support.errors import InputError

if TYPE_CHECKING:
    from chatproof.commands.cases import Mismatch
    from chatproof.commands.changes import Review


@dataclass(frozen=True)
class Checked:
    comparison: Comparison
    #: None when the hashes match and no render was asked for.
    review: "Review | None" = None
    #: How many golden cases were replayed, and those that came out differently.
    replayed: int = 0
    mismatches: "tuple[Mismatch, ...]" = ()

    @property
    def matches(self) -> bool:
        return (self.review or self.comparison).matches and not self.mismatches


def check_each(
    sources: Iterable[str], lock: Lock, *, template: str | None, render: bool, cases: bool
) -> Iterator[Checked | Unreadable]:
    """A result for each model. One that cannot be checked does not hide the others."""
    for source in sources:
        for model in read_models(source):
            try:
                yield model if isinstance(model, Unreadable) else _check(source, model, lock, template, render, cases)
            except InputError as error:
                yield Unreadable(model.source, str(error))


def _check(source: str, model: Surface, lock: Lock, template: str | None, render: bool, cases: bool) -> Checked:
    # The imports wait until they are needed, so that a plain match loads neither Jinja nor a tokenizer.
    comparison, reviewed = against_lock(lock, model, template), None
    if render or not comparison.matches:
        from chatproof.commands.changes import review
        from chatproof.scan.scanner import Scanner

        reviewed = review(comparison, Scanner(), render)
    if not (cases and comparison.matches):
        return Checked(comparison, reviewed)
    from chatproof.commands.cases import replay_cases

    mismatches = tuple(replay_cases(model.source if model.kind == "gguf" else source, lock))
    return Checked(comparison, reviewed, len(lock.cases), mismatches)
