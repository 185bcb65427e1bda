"""Says where a conversation's labels fall short of what its author meant."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from chatproof.chat.forms import Message
from chatproof.chat.paths import Path, json_path
from chatproof.chat.types import Untrusted, text_of
from chatproof.chat.walker import as_data
from chatproof.guard.tracing.renderer import Rendered
from chatproof.guard.tracing.traced import Span
from chatproof.masks.fields import CALL_KEYS, PROSE_KEYS, MessageField, is_reply_text, markers_between
from chatproof.masks.shape import TurnShape
from chatproof.masks.turns import Turn
from chatproof.model.markers import Markers

_INDENT = re.compile(r"(?:\s*\n)?([ \t]*)")
THINK_BLOCK = re.compile(r"<think>(.*?)</think>", re.DOTALL)


class Remark(NamedTuple):
    """One way in which the labels differ from the conversation. docs/training-data.md explains each kind."""

    kind: str
    #: The JSON path of the message or field.
    field: str
    #: The marker concerned, if there is one.
    marker: str = ""


def covers(spans: list[Span], start: int, end: int) -> bool:
    at = bisect_right(spans, (start, float("inf"))) - 1
    return at >= 0 and end <= spans[at][1]


def turn_notes(turns: list[Turn], spans: list[Span], shape: TurnShape, skip: Collection[int]) -> Iterator[Remark]:
    """Each reply should open as the assistant's turn, and be trained through a token that stops generation."""
    for number, turn in enumerate(turns):
        if turn.message in skip:
            continue
        is_first = not number or turns[number - 1].message != turn.message
        if not is_first and turn.text[0] == turn.text[1]:
            continue  # A call's empty content, printed after its result.
        field = f"messages[{turn.message}]"
        if is_first and shape.headers and not turn.has_header:
            yield Remark("moved", field)
        if turn.is_late:
            yield Remark("after_result", field)
        if turn.runs_on and _ends_with_next(turns, number, skip):
            continue
        if not turn.marker or not covers(spans, turn.end - len(turn.marker), turn.end):
            yield Remark("no_stop", field)
        elif shape.stops and turn.marker not in shape.stops:
            is_history = turn.marker in shape.history_markers
            yield Remark("history_end" if is_history else "no_stop", field, turn.marker)


def _ends_with_next(turns: list[Turn], number: int, skip: Collection[int]) -> bool:
    """Whether the next reply's stop token serves for this one too. A result that was left out needed its own."""
    turn = turns[number]
    is_resumed = number > 0 and turns[number - 1].message == turn.message
    following = turns[number + 1].message
    return following not in skip and (is_resumed or following == turn.message + 1)


class TextCheck:
    """Every character that the assistant wrote should be trained, where it wrote it."""

    def __init__(
        self,
        rendered: Rendered,
        messages: Sequence[Message],
        fields: list[MessageField],
        markers: Markers,
        shape: TurnShape,
    ) -> None:
        self._rendered, self._messages, self._markers, self._shape = rendered, messages, markers, shape
        self._pieces: dict[Path, list[MessageField]] = {}
        for field in fields:
            if field.is_reply and field.start < field.end:
                self._pieces.setdefault(field.path, []).append(field)

    def notes(self, spans: list[Span], skip: Collection[int]) -> Iterator[Remark]:
        roles = self._rendered.roles
        written: dict[int, list[Path]] = {
            n: [] for n, role in enumerate(roles) if role == "assistant" and n not in skip
        }
        for path in self._rendered.fields:
            if path[0] == "messages" and path[1] in written and is_reply_text(path, roles) and path[-1] != "id":
                written[int(path[1])].append(path)
        for index, paths in written.items():
            sources = {path: text for path in paths if (text := self._source(path)).strip()}
            if not sources:
                yield Remark("empty", f"messages[{index}]")
            elif self._pieces.keys().isdisjoint(sources):
                yield Remark("emptied", f"messages[{index}]")
            for path, source in sources.items():
                if path not in self._pieces and self._is_repeated(path, sources):
                    continue
                if note := self._note(path, source, spans):
                    yield note

    def _is_repeated(self, path: Path, sources: dict[Path, str]) -> bool:
        """Data sets often hold the same reasoning under two keys."""
        others = ((*path[:2], key) for key in PROSE_KEYS)
        return len(path) == 3 and any(other in self._pieces and sources.get(other) == sources[path] for other in others)

    def _source(self, path: Path) -> str:
        value: Any = self._messages
        for step in path[1:]:
            value = as_data(value)
            value = value.get(step) if isinstance(value, Mapping) else value and value[step]
        # Anything else is media, or lies under a key that is not a string. It has something to say.
        return text_of(value) if isinstance(value, str | Untrusted) else "?"

    def _note(self, path: Path, source: str, spans: list[Span]) -> Remark | None:
        text, pieces = self._rendered.text, self._pieces.get(path)
        if not pieces:
            return Remark("cut", json_path(path))
        if path[2] in CALL_KEYS:  # Templates escape these, and repeat a name in the tool's turn.
            return None if covers(spans, *pieces[0][:2]) else Remark("untrained", json_path(path))
        if not all(covers(spans, piece.start, piece.end) for piece in pieces):
            return Remark("untrained", json_path(path))
        printed, words = "".join([text[piece.start : piece.end] for piece in pieces]), source.strip()
        # Most templates trim a reply, which matters only where it starts with indented code.
        indent = _INDENT.match(source)[1]  # type: ignore[index]
        if words not in printed:
            return self._rewritten(path, words, pieces)
        if indent not in ("", " ") and indent + words not in printed:
            return Remark("cut", json_path(path))
        is_misplaced = path[2] == "content" and THINK_BLOCK.match(words) and self._shape.misplaces_inline_reasoning
        return Remark("inline_reasoning", json_path(path)) if is_misplaced else None

    def _rewritten(self, path: Path, source: str, pieces: list[MessageField]) -> Remark | None:
        """Many templates take a reasoning block out of the content, and write it again with their own markers."""
        rendered, own = self._rendered, self._markers.pattern.findall(source)
        start, end = pieces[0].start, pieces[-1].end
        reach = len(source)
        around = "".join(rendered.text[max(start - reach, 0) : end + reach].split())
        if not own or "".join(source.split()) not in around:
            return Remark("cut", json_path(path))
        pairs = self._markers.reasoning_pairs
        inside = [rendered.text[a:b] for a, b in markers_between(rendered, start, end)]
        closers = [marker for marker in inside if marker in pairs.values()]
        if closers and not (source.startswith(own[0]) and pairs.get(own[0]) == closers[0]):
            return Remark("split", json_path(path), closers[0])
        return None
