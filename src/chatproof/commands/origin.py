"""Whose template is it? Finds the closest among several, and in a repository's history."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from chatproof.model.surface import Surface
from chatproof.pin.compare import Comparison
from chatproof.sources.relatives import revisions


class Origin(NamedTuple):
    source: str
    identical: bool
    #: For a revision that its publisher has since replaced, the day on which it was published.
    published: str | None = None


def origin_of(comparison: Comparison) -> Origin:
    return Origin(comparison.expected.source, all(change.kind != "template" for change in comparison.changes))


def likenesses(model: Surface, others: Sequence[Surface]) -> list[float]:
    """From 0 to 1: the share of neighbouring words and signs that the templates have in common. 1 is the same text."""
    pairs, texts = _pairs(model), {template.text for template in model.templates}

    def likeness(other: Surface) -> float:
        theirs = _pairs(other)
        shared = len(pairs & theirs) / max(1, len(pairs | theirs))
        return shared if texts == {template.text for template in other.templates} else shared * 0.999

    return list(map(likeness, others))


def _pairs(model: Surface) -> set[tuple[str, str]]:
    return set(pairwise(re.findall(r"\w+|[^\w\s]+", " ".join(template.text for template in model.templates))))


def earlier_revision(model: Surface, address: str) -> Origin | None:
    found = None
    for earlier, day, texts in revisions(address):
        if all(template.text in texts for template in model.templates):
            found = Origin(earlier, True, day)  # An older commit may be the one that brought it in.
        elif found:
            break
    return found
