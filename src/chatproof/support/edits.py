"""What changed between two texts, in time that stays bounded on hostile input."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from os.path import commonprefix
from typing import NamedTuple

# Above this many pairs of pieces, the whole middle is reported as replaced.
_MOST_PAIRS = 4_000_000


class Edit(NamedTuple):
    """`old[old_start:old_end]` became `new[new_start:new_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def piece_edits(old: Sequence[str], new: Sequence[str]) -> Iterator[Edit]:
    head = len(commonprefix([list(old), list(new)]))
    tail = len(commonprefix([list(old[head:][::-1]), list(new[head:][::-1])]))
    a, b = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(a) * len(b) > _MOST_PAIRS:
        yield Edit(head, head + len(a), head, head + len(b))
        return
    for tag, i1, i2, j1, j2 in SequenceMatcher(None, a, b, autojunk=len(b) > 500).get_opcodes():
        if tag != "equal":
            yield Edit(head + i1, head + i2, head + j1, head + j2)
