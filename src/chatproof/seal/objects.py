"""Finds the JSON and Python text in a prompt that is a part of the request, so that it can count as one field."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from chatproof.chat.arguments import leniently_decoded
from chatproof.seal.layout import Layout
from chatproof.seal.outline import STAND_IN, Outline
from chatproof.seal.vocabulary import KEYS

#: In the text that is searched here, every field is its slot's number between two of these.
MARK = "\U0010fffd"
FIELD = re.compile(f"{MARK}(\\d+){MARK}")
_OPENER = re.compile(rf"""[\[{{](?=\s*["'\[{{{MARK}])""")
# Each replacement has the length of what it replaces, so positions hold.
_FROM_PYTHON = (("'", '"'), ("True", "true"), ("False", "false"), ("None", "null"))


def _members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two members with one key, the model would read both, and only the last would be compared."""
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError
    return members


class Whole(NamedTuple):
    start: int
    end: int
    #: It lacks some field that this part of the request has.
    is_partial: bool


def marked(layout: Layout, gaps: Iterable[str]) -> str:
    marks = [*(f"{MARK}{field.slot}{MARK}" for field in layout.fields), ""]
    return "".join(gap.replace(MARK, "\ufffd") + mark for gap, mark in zip(gaps, marks, strict=True))


def objects_in(text: str, outline: Outline) -> Iterator[Whole]:
    if not _OPENER.search(text):
        return
    parts = _Parts(outline)
    as_json = FIELD.sub(lambda match: parts.as_json(match[0], int(match[1])), text)
    for old, new in _FROM_PYTHON:
        as_json = as_json.replace(old, new)
    position = 0
    while opener := _OPENER.search(text, position):
        position = opener.end()
        try:
            value, end = _DECODER.raw_decode(as_json, opener.start())
        except (ValueError, RecursionError):
            continue
        slots = {int(number) for number in FIELD.findall(text, opener.start(), end)}
        candidates = min((parts.holding[slot] for slot in slots), key=len, default=[])
        if held := [count for part, count in candidates if parts.resembles(value, part)]:
            yield Whole(opener.start(), end, len(slots) < min(held))
            position = end


class _Parts:
    """The request's lists and objects, by the slots that each holds."""

    def __init__(self, outline: Outline) -> None:
        self._numbers = outline.numbers
        self._number_slots = set(outline.numbers.values())
        self.holding: dict[int, list[tuple[Any, int]]] = defaultdict(list)
        self._index(outline.request)

    def _index(self, value: Any) -> set[int]:
        value = _opened(value)
        if isinstance(value, str):
            return {int(match[1]) for match in STAND_IN.finditer(value)}
        if not isinstance(value, dict | list | tuple):
            return {self._numbers[str(value)]} if str(value) in self._numbers else set()
        slots = set().union(*map(self._index, (*value, *value.values()) if isinstance(value, dict) else value))
        for slot in slots:
            self.holding[slot].append((value, len(slots)))
        return slots

    def as_json(self, field: str, slot: int) -> str:
        """A number stands outside quotes, so it has to be spelled as one."""
        return f"{slot}.0" if slot in self._number_slots else field

    def resembles(self, value: Any, part: Any) -> bool:
        """Equal, but for the API's own members, which a server may leave out or add with no content."""
        if isinstance(value, dict) and isinstance(part := _opened(part), dict):
            members = {_with_marks(key): item for key, item in part.items()}
            if isinstance(reference := members.get("$ref"), str):  # Each step of it has a stand-in of its own.
                members["$ref"] = "/".join(map(_with_marks, reference.split("/")))
            return KEYS.issuperset(members.keys() ^ value.keys()) and all(
                self.resembles(item, members[key]) if key in members else _is_a_default(key, item)
                for key, item in value.items()
            )
        if isinstance(value, list) and isinstance(part, list | tuple):
            return len(value) == len(part) and all(map(self.resembles, value, part))
        if isinstance(value, str) and isinstance(part, str):
            return value.strip() == _with_marks(part).strip()
        return not isinstance(part, dict | list | tuple) and bool(value == self._numbers.get(str(part), part))


def _is_a_default(key: str, item: Any) -> bool:
    return item in (None, "", [], {}) or (key, item) in (("type", "function"), ("index", 0))


def _fraction(text: str) -> float:
    """Any other spelling of a number could carry digits of the template's."""
    if not re.fullmatch(r"\d+\.0", text):
        raise ValueError
    return float(text)


def _opened(part: Any) -> Any:
    """A server hands a template the object that a call's arguments spell."""
    return leniently_decoded(part) if isinstance(part, str) and part.startswith("{") else part


def _with_marks(text: Any) -> str:
    return "".join(f"{MARK}{int(match[1])}{MARK}" for match in STAND_IN.finditer(str(text))) or str(text)


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_members, parse_float=_fraction)
