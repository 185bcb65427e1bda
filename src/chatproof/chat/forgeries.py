"""Recognises a prompt that holds a forged marker after it has become part of a plain string.

`"".join()` and f-strings copy a string's characters without asking the string, so no subclass can follow them or
refuse. Instead, each such prompt leaves hashes here. None of its text is kept, apart from the markers' spellings.

A plain string is searched in two steps. First each marker in it is hashed with the text just before it, its context.
A known context says where a prompt would start and end, and the hash of that stretch then confirms it.
"""

import threading
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from chatproof.support.errors import OriginError

#: A context has up to this many characters. Whitespace is left out, since that is what edits change most often.
_CONTEXT = 24
#: A shorter context could turn up by chance, so on its own it proves nothing.
_TELLING_CONTEXT = 10
#: A piece of a prompt gets its origins back only if it has this many characters, and this many of the template's.
#: A smaller one, such as "Hi<|im_end|>", is also found in honest text, whose markers must not become text.
_TELLING_PIECE, _TELLING_TEMPLATE_TEXT = 49, 12
#: A table is full at this many forged markers and stretches of request text. The newest two tables are kept.
_TABLE_SIZE = 200_000
#: One search hashes at most this many characters, beyond a few passes over its text.
_SEARCH_LIMIT = 200_000_000

Span = tuple[int, int]


class OriginsLost(UserWarning):
    """Text from a prompt no longer says who wrote it, so its ids are not guarded."""


class Recalled(NamedTuple):
    """What a plain string holds of the prompts that are remembered."""

    #: The spellings of the forged markers.
    markers: list[str]
    #: Where the request's text lies, for each prompt that was found whole.
    request_text: list[Span]
    #: A forged marker lies outside all of those prompts, so its origins cannot be restored.
    is_lost: bool
    #: The string is a prompt exactly as it was rendered.
    is_copy: bool


class _Sighting(NamedTuple):
    """A marker that stands in a known context."""

    at: int
    marker: str
    context: str


def _context(text: str, at: int) -> str:
    return "".join(text[max(0, at - 4 * _CONTEXT) : at].split())[-_CONTEXT:]


class _Table:
    def __init__(self) -> None:
        self.size = 0
        #: For each marker, the sizes of its contexts. A context is short where the prompt starts soon before.
        self.context_sizes: dict[str, frozenset[int]] = {}
        #: The hash of every forged marker with its context.
        self.contexts: set[int] = set()
        #: The same hash for a prompt's first forged marker, to each (its position, the prompt's length).
        self.places: dict[int, set[Span]] = {}
        #: The hash of a prompt, to the starts and ends of its request text. A piece too small to restore has none.
        self.prompts: dict[int, Sequence[int]] = {}
        #: The hashes of the prompts that are exactly as they were rendered.
        self.unedited: set[int] = set()

    def add(self, text: str, forged: Sequence[Span], request_text: Sequence[Span], is_unedited: bool) -> None:
        self.size += len(forged) + len(request_text)
        for start, end in forged:
            marker, context = text[start:end], _context(text, start)
            self.context_sizes[marker] = self.context_sizes.get(marker, frozenset()) | {len(context)}
            self.contexts.add(hash(context + marker))
        start, end = forged[0]
        self.places.setdefault(hash(_context(text, start) + text[start:end]), set()).add((start, len(text)))
        template_text = len(text) - sum(end - start for start, end in request_text)
        if template_text >= _TELLING_TEMPLATE_TEXT and (is_unedited or len(text) >= _TELLING_PIECE):
            self.prompts[hash(text)] = array("I", chain(*request_text))
        else:
            self.prompts.setdefault(hash(text), ())
        if is_unedited:
            self.unedited.add(hash(text))

    def sightings(self, text: str) -> Iterator[_Sighting]:
        for marker, sizes in list(self.context_sizes.items()):
            at = -1
            while (at := text.find(marker, at + 1)) >= 0:
                before = _context(text, at)
                for context in (before[len(before) - size :] for size in sizes if size <= len(before)):
                    if hash(context + marker) in self.contexts:
                        yield _Sighting(at, marker, context)

    def candidates(self, sighting: _Sighting) -> list[Span]:
        """Where a prompt would start and end, if this were its first forged marker."""
        places = list(self.places.get(hash(sighting.context + sighting.marker), ()))
        return [(sighting.at - offset, sighting.at - offset + length) for offset, length in places]


class Forgeries:
    def __init__(self) -> None:
        self._tables = [_Table()]
        self._lock = threading.Lock()

    def remember(self, text: str, forged: Sequence[Span], request_text: Sequence[Span], is_unedited: bool) -> None:
        """`forged` says where the forged markers lie in `text`. There is at least one."""
        if text.strip() == text[slice(*forged[0])]:
            return  # A marker on its own would be found in every honest prompt.
        with self._lock:
            if self._tables[0].size > _TABLE_SIZE:
                self._tables = [_Table(), self._tables[0]]
            self._tables[0].add(text, forged, request_text, is_unedited)

    def recall(self, text: str) -> Recalled:
        text, tables = str.__str__(text), self._tables
        sightings = [(table, sighting) for table in tables for sighting in table.sightings(text)]
        if not sightings:
            return Recalled([], [], False, False)
        request_text: list[Span] = []
        forged = [sighting.at for _, sighting in sightings if len(sighting.context) >= _TELLING_CONTEXT]
        is_restored, budget = bytearray(len(text)), _SEARCH_LIMIT + 16 * len(text)
        for table, sighting in sightings:
            for start, end in [] if is_restored[sighting.at] else table.candidates(sighting):
                fits = start >= 0 and end <= len(text)
                budget -= 100 + (end - start if fits else 0)  # Even a candidate that does not fit takes time.
                if budget < 0:
                    raise OriginError("this text holds too many forged markers to trace; join prompts with `+`")
                cuts = table.prompts.get(hash(text[start:end])) if fits else None
                if cuts:
                    request_text += [(start + a, start + b) for a, b in zip(cuts[::2], cuts[1::2], strict=True)]
                    is_restored[start:end] = b"\1" * (end - start)
                elif cuts is not None:
                    forged.append(sighting.at)
        return Recalled(
            markers=list({sighting.marker for _, sighting in sightings}),
            request_text=request_text,
            is_lost=not all(is_restored[at] for at in forged),
            is_copy=bool(request_text) and any(hash(text) in table.unedited for table in tables),
        )


FORGERIES = Forgeries()
