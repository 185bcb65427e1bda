"""Finds the assistant's turns from origins, so that no text in a request can move them."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from os.path import commonprefix
from typing import Any

from chatproof.chat.paths import Found
from chatproof.guard.allowances import Allowances
from chatproof.guard.core import GuardCore
from chatproof.guard.ids.encoder import Encoder
from chatproof.guard.tracing import traced as t
from chatproof.guard.tracing.renderer import Rendered, Renderer
from chatproof.guard.tracing.traced import Span
from chatproof.model.markers import REASONING, TOOL_CALL, closes
from chatproof.support.errors import ChatproofError, OriginError

_USER, _REPLY = {"role": "user", "content": "Question"}, {"role": "assistant", "content": "Reply"}
_SPEAKER = re.compile(r"assistant|\bmodel\b|\bbot\b", re.IGNORECASE)
_SENTENCE = re.compile(r"[^\W\d_]+ [^\W\d_]+ [^\W\d_]")
_CALL = {"id": "call00001", "type": "function", "function": {"name": "lookup", "arguments": {"key": "value"}}}


@dataclass(frozen=True)
class Masked:
    ids: list[int]
    #: 1 for each token that the assistant produced, with the marker that ends its turn.
    mask: list[int]
    kept_as_text: tuple[Found, ...]
    dropped: tuple[str, ...]
    #: False when some assistant turn has no marker that ends it.
    has_end_markers: bool


class Masker:
    """Builds masks for one guard, and remembers the turn shape of each template."""

    def __init__(self, core: GuardCore) -> None:
        self._core = core
        self._shapes: dict[str, TurnShape] = {}

    def encode(self, messages: Any, tools: Any = None, *, skip: Collection[int] = (), **kwargs: Any) -> Masked:
        core = self._core
        rendered = core.render(messages, tools, **kwargs)
        source = core.renderer.source(kwargs.get("chat_template"), tools)
        if source not in self._shapes:
            self._shapes[source] = TurnShape(core.renderer, core.allowances, source)
        spans, has_ends = assistant_spans(rendered, self._shapes[source], frozenset(skip))
        ids, mask = mask_of(core.encoder, rendered, spans)
        return Masked(ids, mask, tuple(core.forged(rendered).values()), rendered.dropped(), has_ends)


class TurnShape:
    """How one template opens and closes an assistant's turn, learnt once from small conversations."""

    def __init__(self, renderer: Renderer, allowances: Allowances, source: str) -> None:
        self._renderer, self._allowances, self._source = renderer, allowances, source

    def _after(self, index: int, *messages: Any, prompt: bool = False) -> tuple[str, list[Span]]:
        """The template's own text after message `index`, and the markers in it."""
        rendered = self._renderer.render(messages, self._allowances, None, None, self._source, prompt)
        fields = list(_fields(rendered))
        start = max((end for at, _, end in fields if at == index), default=None)
        if start is None:
            raise OriginError("the template leaves out a message, so its turns cannot be found; use another")
        end = min((begin for at, begin, _ in fields if at > index and begin >= start), default=len(rendered.text))
        return rendered.text[start:end], [(a - start, b - start) for a, b in rendered.vouched if start <= a < end]

    @cached_property
    def header(self) -> str:
        """The last marker and the text that come before every reply, and so are not the model's to write."""
        prompt, markers = self._after(0, _USER, prompt=True)
        history, history_markers = self._after(0, _USER, _REPLY)
        length = len(commonprefix([prompt, history]))
        if any(match.end() > length for match in _SPEAKER.finditer(history)):
            # The generation prompt is missing or spelled differently, so a past reply shows the header.
            prompt, markers, length = history, history_markers, len(history)
        # A header never ends inside a marker, and reasoning that the prompt opens belongs to the reply.
        inside = [a for a, b in markers if a < length and (b > length or REASONING.search(prompt[a:b]))]
        length = min(inside, default=length)
        return prompt[max((a for a, b in markers if b <= length), default=0) : length]

    @cached_property
    def end_markers(self) -> frozenset[str]:
        found = {self._renderer.variables.get("eos_token", "")}
        text, markers = self._after(1, _USER, _REPLY)
        last = [text[a:b] for a, b in markers if not REASONING.search(text[a:b])][:1]
        if last:  # Some templates end the last turn differently from the earlier ones.
            text, markers = self._after(1, _USER, _REPLY, _USER)
            found.update(last, [text[a:b] for a, b in markers if not REASONING.search(text[a:b])][:1])
        try:
            text, markers = self._after(1, _USER, {**_REPLY, "content": "", "tool_calls": [_CALL]})
        except ChatproofError:
            markers = []  # The template takes no tool calls.
        if last and found.isdisjoint(after_call := [text[a:b] for a, b in markers]):
            found.update([marker for marker in after_call if not TOOL_CALL.search(marker)][:1])
        return frozenset(found)


def _fields(rendered: Rendered) -> Iterator[tuple[int, int, int]]:
    """(message index, start, end) for each stretch of request text, with -1 for text from outside the messages."""
    position = 0
    for length, origin in rendered.runs:
        path = origin.path
        if path and path[-1] != "role":
            yield int(path[1]) if path[0] == "messages" else -1, position, position + length
        position += length


def _generation_blocks(rendered: Rendered) -> list[Span]:
    spans, starts, position = [], [], 0
    for length, origin in rendered.runs:
        if origin is t.GENERATION_START:
            starts.append(position)
        elif origin is t.GENERATION_END and starts:
            spans.append((starts.pop(), position))
        position += length
    return sorted(spans)


def assistant_spans(rendered: Rendered, shape: TurnShape, skip: frozenset[int]) -> tuple[list[Span], bool]:
    """Where the assistant speaks, and whether each of its turns has an end marker."""
    fields, blocks = list(_fields(rendered)), _generation_blocks(rendered)
    spans, has_ends = (blocks, True) if blocks else _derived_spans(rendered, fields, shape)
    skipped = [start for index, start, _ in fields if index in skip]
    return [(a, b) for a, b in spans if bisect_left(skipped, a) == bisect_left(skipped, b)], has_ends


def _derived_spans(rendered: Rendered, fields: list[tuple[int, int, int]], shape: TurnShape) -> tuple[list[Span], bool]:
    text = rendered.text
    replies = {index for index, role in enumerate(rendered.roles) if role == "assistant"}
    starts = [start for start, _ in rendered.vouched]

    def markers(start: int, end: int) -> list[Span]:
        return rendered.vouched[bisect_left(starts, start) : bisect_left(starts, end)]

    spans: list[Span] = []
    seen, has_ends, opened, position = set(), True, None, 0
    for number, (index, start, end) in enumerate(fields):
        following, limit, _ = fields[number + 1] if number + 1 < len(fields) else (None, len(text), 0)
        if index in replies and opened is None:
            at = text.rfind(shape.header, position, start) if shape.header.strip() else -1
            if at >= 0:
                opened = at + len(shape.header)
            elif index not in seen:  # Otherwise this is the call's name or id, repeated in the tool's turn.
                opened = next((a for a, b in markers(position, start) if _opens_reply(text[a:b])), start)
            seen.add(index)
        position = max(position, end)
        if opened is None:
            continue
        after = markers(end, limit)
        close = next((b for a, b in after if text[a:b] in shape.end_markers), None)
        if close is not None and _SENTENCE.search(text, end, close):
            close, after = None, []  # The marker ends the template's own words, as in a classifier's prompt.
        if close is None and following != index:
            has_ends = False
            close = max([end, *(b for a, b in after if _closes_block(text[a:b]))])
        if close is not None:
            spans.append((opened, close))
            opened, position = None, close
    if missing := sorted(replies - seen):
        raise OriginError(f"messages[{missing[0]}]: the template prints nothing of this reply, so it has no span")
    return spans, has_ends


def _opens_reply(marker: str) -> bool:
    return bool(REASONING.search(marker) or TOOL_CALL.search(marker)) and not _closes_block(marker)


def _closes_block(marker: str) -> bool:
    return closes(marker) and bool(REASONING.search(marker) or TOOL_CALL.search(marker))


def mask_of(encoder: Encoder, rendered: Rendered, spans: list[Span]) -> tuple[list[int], list[int]]:
    """A token is the assistant's if any of it lies in a span, as in Transformers."""
    ends = [end for _, end in spans]

    def overlaps(start: int, end: int) -> int:
        at = bisect_right(ends, start)
        return int(at < len(spans) and end > spans[at][0])

    ids: list[int] = []
    mask: list[int] = []
    for start, end, run, offsets in encoder.runs(rendered.text, rendered.vouched, sorted(chain(*spans))):
        ids += run
        if offsets is None:
            mask += [overlaps(start, end)] * len(run)
            continue
        flags = [0] * len(run)
        for first, last in spans[bisect_right(ends, start) : bisect_right(ends, end) + 1]:
            begin = bisect_right(offsets, first - start, key=lambda offset: offset[1])
            stop = bisect_left(offsets, last - start, key=lambda offset: offset[0])
            flags[begin:stop] = [1] * (stop - begin)
        mask += flags
    return ids, mask
