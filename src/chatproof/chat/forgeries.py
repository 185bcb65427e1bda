"""Recognises a prompt that holds a forged marker after it has become part of a plain string.

`"".join()` and f-strings copy a string's characters without asking the string, so no subclass can follow them.
Instead, each such prompt leaves hashes here. None of its text is kept, apart from the markers' spellings.
"""

import threading
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from chatproof.support.errors import OriginError

#: A forged marker is recognised by this many characters before it. Less text than this could turn up by chance.
_CONTEXT = 24
#: A generation holds this many forged markers and stretches of request text. The newest two generations are kept.
_GENERATION = 200_000
#: One search hashes at most this many characters, beyond a few passes over its text.
_SEARCH = 200_000_000

Span = tuple[int, int]


class Recalled(NamedTuple):
    #: The forged markers that stand after the same text as they did in some prompt.
    markers: list[str]
    #: Where the request's text lies, for each prompt that was found whole.
    request_text: list[Span]
    #: One of the markers lies outside every prompt that was found whole, so that prompt was edited.
    is_edited: bool
    #: The string is a prompt exactly as it was rendered.
    is_copy: bool


class _Generation:
    def __init__(self) -> None:
        self.size = 0
        #: For each marker, the sizes of its contexts. A context is short where the prompt starts soon before.
        self.markers: dict[str, frozenset[int]] = {}
        #: The hash of a marker in its context, to each (marker's position, prompt's length) that it was seen with.
        self.places: dict[int, set[Span]] = {}
        #: The hash of a prompt, to the starts and ends of its request text.
        self.prompts: dict[int, Sequence[int]] = {}
        self.unedited: set[int] = set()

    def sightings(self, text: str) -> Iterator[tuple[int, str, int, set[Span]]]:
        """(position, marker, size of its context, places) for each marker that stands in a known context."""
        for marker, sizes in list(self.markers.items()):
            at = text.find(marker)
            while at >= 0:
                for size in sizes:
                    if size <= at and (places := self.places.get(hash(text[at - size : at + len(marker)]))):
                        yield at, marker, size, places
                at = text.find(marker, at + 1)


class Forgeries:
    def __init__(self) -> None:
        self._generations = [_Generation()]
        self._lock = threading.Lock()

    def remember(
        self, text: str, forged: Sequence[tuple[int, str]], request_text: Sequence[Span], is_unedited: bool
    ) -> None:
        """`forged` holds the position and spelling of markers in `text`."""
        with self._lock:
            if self._generations[0].size > _GENERATION:
                self._generations = [_Generation(), self._generations[0]]
            newest = self._generations[0]
            newest.size += len(forged) + len(request_text)
            if is_unedited:
                newest.unedited.add(hash(text))
            # A scrap such as "<|im_end|>\n" is also found in honest prompts, whose markers must not become text.
            own = len(text) - sum(end - start for start, end in request_text)
            if own >= _CONTEXT // 2 and (is_unedited or len(text) > 2 * _CONTEXT):
                newest.prompts[hash(text)] = array("I", chain(*request_text))
            for at, marker in forged:
                size = min(at, _CONTEXT)
                newest.markers[marker] = newest.markers.get(marker, frozenset()) | {size}
                newest.places.setdefault(hash(text[at - size : at + len(marker)]), set()).add((at, len(text)))

    def recall(self, text: str) -> Recalled:
        text = str.__str__(text)
        sightings = [(generation, *each) for generation in self._generations for each in generation.sightings(text)]
        if not sightings:
            return Recalled([], [], False, False)
        request_text: list[Span] = []
        covered, budget = bytearray(len(text)), _SEARCH + 16 * len(text)
        for generation, at, _, _, places in sightings:
            for offset, length in [] if covered[at] else list(places):
                start, end = at - offset, at - offset + length
                fits = start >= 0 and end <= len(text)
                if (budget := budget - 100 - fits * length) < 0:
                    raise OriginError("this text holds too many forged markers to trace; join prompts with `+`")
                if fits and (cuts := generation.prompts.get(hash(text[start:end]))):
                    request_text += [(start + a, start + b) for a, b in zip(cuts[::2], cuts[1::2], strict=True)]
                    covered[start:end] = b"\1" * length
        is_edited = any(size > _CONTEXT // 2 and not covered[at] for _, at, _, size, _ in sightings)
        is_copy = bool(request_text) and any(hash(text) in generation.unedited for generation in self._generations)
        return Recalled([marker for _, _, marker, _, _ in sightings], request_text, is_edited, is_copy)


FORGERIES = Forgeries()
