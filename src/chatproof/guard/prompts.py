"""A prompt as text that says by itself which of its markers count, so that any copy of it is as safe as the first.

Each marker that nobody vouched for gets the break of text mode: U+200B after its first character. So does a marker that
came with one, and taking one break out of each gives the stock text back. A wrapped tokenizer does that, and encodes
those markers as text. Any other tokenizer finds no marker there.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from chatproof.chat.types import Prompt
from chatproof.guard.core import GuardCore
from chatproof.guard.text.escapes import Decoded
from chatproof.guard.tracing.renderer import Rendered
from chatproof.guard.tracing.traced import Span
from chatproof.model.markers import ZERO_WIDTH_SPACE, break_at
from chatproof.support.errors import ForgedTokens

_BREAK = re.compile(ZERO_WIDTH_SPACE)


class Restored(NamedTuple):
    text: str
    vouched: Sequence[Span]
    #: The positions in `text` where a break was.
    breaks: Sequence[int] = ()


def with_breaks(core: GuardCore, rendered: Rendered) -> tuple[Prompt, list[int]]:
    """The prompt, and the positions in the stock text where it has a break."""
    text, vouched = rendered.text, rendered.vouched
    if ZERO_WIDTH_SPACE not in text and not core.unvouched(text, vouched):
        return Prompt(text), []
    breaks = [place for place in _places(core, text) if not _covers(vouched, place - 1)]
    return Prompt(break_at(text, breaks)), breaks


def safe_prompt(core: GuardCore, rendered: Rendered) -> tuple[Prompt, list[int]]:
    """As `with_breaks`, but refuses a marker that no break stops: it has one character, or a normalizer mends it."""
    prompt, breaks = with_breaks(core, rendered)
    if core.unvouched(prompt, shifted(rendered.vouched, breaks)):
        raise ForgedTokens(core.forged(rendered).values())
    return prompt, breaks


def restored(core: GuardCore, prompt: str) -> Restored:
    """Undoes `with_breaks`, on any text that holds prompts or pieces of them. Every whole marker counts."""
    places = _places(core, prompt) if ZERO_WIDTH_SPACE in prompt else ()
    cuts = [place for place in places if prompt.startswith(ZERO_WIDTH_SPACE, place)]
    text = "".join(prompt[start + 1 : end] for start, end in pairwise([-1, *cuts, len(prompt)]))
    whole = (match.span() for match in core.markers.pattern.finditer(prompt))
    vouched = [(start - bisect_left(cuts, start), end - bisect_left(cuts, end)) for start, end in whole]
    return Restored(text, vouched, [cut - count for count, cut in enumerate(cuts)])


def shifted(spans: Iterable[Span], breaks: Sequence[int]) -> list[Span]:
    """Spans of the stock text, as spans of the prompt."""
    return [(start + bisect_right(breaks, start), end + bisect_left(breaks, end)) for start, end in spans]


def _places(core: GuardCore, text: str) -> list[int]:
    """The position after each marker's first character. The search ignores U+200B, so breaks do not change it."""
    bare = Decoded(text, _BREAK, lambda _: "")
    spans = [match.span() for match in core.markers.overlapping(bare.text)]
    if not core.matches_by_spelling:
        # Such a token can swallow the whitespace before it.
        found = core.encoder.unguarded_controls(bare.text)
        spans += [(end - len(bare.text[start:end].lstrip()), end) for _, start, end in found]
    return sorted({bare.source_position(start + 1) for start, end in spans if end - start > 1})


def _covers(spans: Sequence[Span], position: int) -> bool:
    index = bisect_right(spans, position, key=itemgetter(1))
    return index < len(spans) and spans[index][0] <= position
