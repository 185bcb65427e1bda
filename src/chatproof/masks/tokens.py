"""From spans of characters to a flag for each token."""

from bisect import bisect_left, bisect_right
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from chatproof.guard.ids.encoder import Encoder
from chatproof.guard.tracing.renderer import Rendered
from chatproof.guard.tracing.traced import Span
from chatproof.masks.fields import is_reply_text


class Tokens(NamedTuple):
    ids: list[int]
    #: The ranges of `ids` that are trained, in order.
    trained: list[Span]
    #: Where a token was masked because it holds someone else's text as well as a reply's.
    shared: list[Span]

    def mask(self) -> list[int]:
        mask = [0] * len(self.ids)
        for start, end in self.trained:
            mask[start:end] = [1] * (end - start)
        return mask


def tokens_of(encoder: Encoder, rendered: Rendered, spans: list[Span]) -> Tokens:
    """A token is trained if any of it lies in a span, as in Transformers, unless the rest is someone else's text."""
    ends = [end for _, end in spans]
    ids, trained, shared = result = Tokens([], [], [])

    def has_other_text(start: int, end: int) -> bool:
        paths = (origin.path for origin in rendered.origins(start, end) if origin.path)
        return any(is_reply_text(path, rendered.roles) is False for path in paths)

    for start, end, run, offsets in encoder.runs(rendered.text, rendered.vouched, list(chain(*spans))):
        at, base = bisect_right(ends, start), len(ids)
        ids += run
        if offsets is None:
            if at < len(spans) and end > spans[at][0]:
                trained.append((base, len(ids)))
            continue
        for first, last in spans[at : bisect_right(ends, end) + 1]:
            begin = bisect_right(offsets, first - start, key=itemgetter(1))
            stop = bisect_left(offsets, last - start, key=itemgetter(0))
            if begin < stop and (edge := start + offsets[begin][0]) < first and has_other_text(edge, first):
                shared.append((first, start + offsets[begin][1]))
                begin += 1
            if begin < stop and (edge := start + offsets[stop - 1][1]) > last and has_other_text(last, edge):
                shared.append((start + offsets[stop - 1][0], last))
                stop -= 1
            if begin < stop:
                trained.append((base + begin, base + stop))
    return result
