"""Finds where each reply starts and ends in a rendered conversation."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable
from typing import NamedTuple

from chatproof.guard.tracing import traced as t
from chatproof.guard.tracing.renderer import Rendered
from chatproof.guard.tracing.traced import Span
from chatproof.masks.fields import CALL_KEYS, MessageField, markers_between
from chatproof.masks.shape import TurnShape
from chatproof.model.markers import REASONING, TOOL_CALL, closes

_SENTENCE = re.compile(r"[^\W\d_]+ [^\W\d_]+ [^\W\d_]")


class Turn(NamedTuple):
    """One stretch that the model would write without a pause. A message that is split by a result has two."""

    message: int
    start: int
    end: int
    #: Where its first field starts and its last one ends.
    text: Span
    #: The marker that ends it, if there is one.
    marker: str
    has_header: bool
    #: The next reply goes on from here, in the same turn of the template.
    runs_on: bool
    #: A later message, such as a tool's result, is printed before it.
    is_late: bool


class TurnFinder:
    def __init__(self, rendered: Rendered, shape: TurnShape) -> None:
        self._rendered, self._text, self._shape = rendered, rendered.text, shape

    def find(self, fields: list[MessageField]) -> list[Turn]:
        turns: list[Turn] = []
        printed: set[object] = set()  # The indexes of the replies so far, and the paths of their fields.
        first: MessageField | None = None
        position = latest = 0
        for field, following in zip(fields, [*fields[1:], None], strict=False):
            if first is None and (not field.is_reply or _is_echo(field, printed)):
                position, latest = field.end, field.message if not field.is_reply else latest
                continue
            first = first or field
            printed.update((field.message, field.path))
            if following and self._goes_on(field, following, printed):
                continue
            is_continuation = bool(turns) and turns[-1].runs_on
            is_resumed = bool(turns) and turns[-1].message == field.message
            start = position if is_continuation else self._after_header(position, first.start)
            limit = following.start if following else len(self._text)
            end, marker = self._ending(field.end, limit)
            has_next = following is not None and following.is_reply and not _is_echo(following, printed)
            runs_on = has_next and not marker and self._after_header(end, limit) is None
            opened = self._without_header(position, first.start) if start is None else start
            text, is_late = (first.start, field.end), is_resumed and latest > field.message
            turns.append(Turn(field.message, opened, end, text, marker, start is not None, runs_on, is_late))
            first, position = None, end
        return turns

    def _markers(self, start: int, end: int) -> list[tuple[int, int, str]]:
        return [(a, b, self._text[a:b]) for a, b in markers_between(self._rendered, start, end)]

    def _goes_on(self, field: MessageField, following: MessageField, printed: Collection[object]) -> bool:
        if not following.is_reply or following.message != field.message:
            return False
        between = {marker for _, _, marker in self._markers(field.end, following.start)}
        if _is_echo(following, printed) and not between.isdisjoint(self._shape.end_markers):
            return False
        return between.isdisjoint(self._shape.stops)

    def _after_header(self, start: int, end: int) -> int | None:
        """Where the model starts to write, in the template's text before a reply."""
        found = [at + len(h) for h in self._shape.headers if (at := self._text.rfind(h, start, end)) >= 0]
        if not found:
            return None
        opened, prefill = max(found), self._shape.prefill
        return opened + len(prefill) if self._text.startswith(prefill, opened, end) else opened

    def _without_header(self, start: int, end: int) -> int:
        return next((a for a, _, marker in self._markers(start, end) if _is_block(marker) and not closes(marker)), end)

    def _ending(self, start: int, limit: int) -> tuple[int, str]:
        """Where a reply ends and with which marker, in the template's text after its last field."""
        markers, shape = self._markers(start, limit), self._shape
        found: tuple[int, str] | None = None
        position = start
        for a, b, marker in markers:
            if found and self._text[position:a].strip():
                break  # Text after an end marker belongs to the next turn.
            position = b
            is_stop, has_stopped = marker in shape.stops, found is not None and found[1] in shape.stops
            if has_stopped and (not is_stop or self._text[b:].strip()):
                break  # A second stop token counts only where it ends the whole text.
            if is_stop or (marker in shape.end_markers and (not found or _is_block(found[1]))):
                found = b, marker
        # After words of the template's own, as in a classifier's prompt, a marker ends those and not the reply.
        if found and not _SENTENCE.search(self._text, start, found[0]):
            return found
        end = self._after_values(start, markers[0][0] if markers else limit)
        for a, b, marker in markers:
            if not closes(marker) or _SENTENCE.search(self._text, start, a):
                break
            if not _is_block(marker):
                return b, marker
            end = b
        return end, ""

    def _after_values(self, start: int, limit: int) -> int:
        """Numbers and JSON's punctuation have no field, but they are not the template's either."""
        while start < limit and not all(origin.vouched for origin in self._rendered.origins(start, start + 1)):
            start += 1
        return start


def _is_block(marker: str) -> bool:
    return bool(REASONING.search(marker) or TOOL_CALL.search(marker))


def _is_echo(field: MessageField, printed: Collection[object]) -> bool:
    """Whether a field that comes after its reply has ended is a call's name or id, repeated in the tool's turn."""
    path = field.path
    is_label = path[2] in CALL_KEYS and "arguments" not in path
    return is_label and field.message in printed and (path in printed or path[-1] == "id")


def generation_blocks(rendered: Rendered) -> list[Span]:
    spans, starts, position = [], [], 0
    for length, origin in rendered.runs:
        if origin is t.GENERATION_START:
            starts.append(position)
        elif origin is t.GENERATION_END and starts:
            spans.append((starts.pop(), position))
        position += length
    return sorted(spans)


def tagged_spans(
    blocks: list[Span], fields: list[MessageField], turns: list[Turn], skip: Collection[int], stops: Collection[str]
) -> list[Span]:
    """The template's own blocks, with the stop tokens that they miss, and without anyone else's text."""
    replies = [field for field in fields if field.is_reply]
    starts = [field.start for field in replies]
    kept = []
    for start, end in blocks:
        # A block with no field in it, such as a lone end marker, belongs to the reply before it.
        first, last = bisect_left(starts, start), bisect_right(starts, end)
        owners = {field.message for field in replies[first:last] or replies[max(first - 1, 0) : first]}
        if not owners or not owners.issubset(skip):
            kept.append((start, end))
    kept = merged(kept)
    ends = [end for _, end in kept]
    for turn in turns:
        at = bisect_left(ends, turn.text[1])
        if turn.marker in stops and at < len(ends) and kept[at][0] <= turn.text[1] and ends[at] < turn.end:
            kept.append((ends[at], turn.end))
    others = [(field.start, field.end) for field in fields if not field.is_reply or field.message in skip]
    return _without(
        merged(kept), merged([*others, *((turn.start, turn.end) for turn in turns if turn.message in skip)])
    )


def merged(spans: Iterable[Span]) -> list[Span]:
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1])
        elif start < end:
            result.append((start, end))
    return result


def _without(spans: list[Span], holes: list[Span]) -> list[Span]:
    result, starts, ends = [], [start for start, _ in holes], [end for _, end in holes]
    for start, end in spans:
        for hole in holes[bisect_right(ends, start) : bisect_left(starts, end)]:
            result.append((start, hole[0]))
            start = hole[1]
        result.append((start, end))
    return merged(result)
