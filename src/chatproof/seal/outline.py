"""A request with a numbered stand-in in place of each of its words and numbers."""

import math
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from chatproof.chat.paths import KEY, Path
from chatproof.chat.validation import role_of
from chatproof.chat.walker import Walker
from chatproof.seal.record import Sight
from chatproof.seal.vocabulary import KEYS, TYPES, FieldKind, is_key, is_name, kind_of

#: A name's stand-in has nine letters and digits, since some templates refuse a call's id of any other length.
#: A text's also holds a probe. How the template writes the probe shows which encoding it gives that field.
STAND_IN = re.compile(r"zq(\d{5,8})(.{0,200}?)qz", re.DOTALL)
_PROBE = "\t\n\n\"'\\\\<>&\x01é"
_PLAIN_NAME = re.compile(r"[\w.:/$-]+", re.ASCII)
# Six digits in all, because Go and llama.cpp print a longer number with an exponent.
_FIRST_INTEGER, _FIRST_FRACTION = 737_000, 73_700.5
_REQUEST_FIELDS = ("messages", "tools", "documents")


class Slot(NamedTuple):
    """What one stand-in stands for."""

    value: Any
    path: Path
    #: What the outline kept on either side of it: white space, and the strings that the template may see.
    before: str = ""
    after: str = ""
    #: The text was cut at a string that the template may see.
    is_piece: bool = False


class Outline(Walker):
    """`order` lists the request's names in the order that their stand-ins have to keep."""

    def __init__(self, request: Mapping[str, Any], sight: Sight, order: Sequence[str] = ()) -> None:
        self._sight, self.name_probe = sight, _PROBE
        self._cutter, self.probe = _cutter_and_probe(sight.strings)
        self.slots = [Slot(name, (KEY,)) for name in order]
        #: The number of each name's slot.
        self.names = {name: number for number, name in enumerate(order)}
        #: The letters ahead of a name's stand-in, which sort it among the keys that are kept.
        self.prefixes = _prefixes(order) if order else {}
        #: The slot of each number's stand-in, by its spelling.
        self.numbers: dict[str, int] = {}
        self.request = {name: None if value is None else self.copy(value, (name,)) for name, value in request.items()}

    def role(self, message: Mapping[str, Any]) -> str:
        return str(role_of(message))

    def spellings(self, number: float) -> list[str]:
        return [str(number)]

    def kinds(self) -> list[FieldKind]:
        roles = list(map(self.role, self.request.get("messages") or ()))
        return [kind_of(slot.path, roles) for slot in self.slots]

    def key(self, key: Any, path: Path) -> Any:
        return key if key in KEYS else self.copy(key, path)

    def beyond_ascii(self, text: str, path: Path) -> str:
        return text

    def other(self, value: Any, path: Path) -> Any:
        return self.text(f"<{type(value).__name__}>", path, True)

    def scalar(self, value: float | None, path: Path) -> Any:
        if not value or value is True or self._is_seen_value(value, path) or not -math.inf < value < math.inf:
            return value
        number = len(self.numbers) + (_FIRST_FRACTION if isinstance(value, float) else _FIRST_INTEGER)
        self.numbers[str(number)] = len(self.slots)
        self.slots.append(Slot(value, path))
        return number

    def text(self, text: str, path: Path, untrusted: bool) -> str:
        last = path[-1]
        if last == "role" and len(path) == 3 and path[0] == "messages":
            return text
        if last != "content":
            if (text in TYPES and "type" in path[-2:]) or self._is_seen_value(text, path):
                return text
            if last == "$ref":
                return "/".join(step if step == "#" else self._name(step, path) for step in text.split("/"))
            if is_name(path):
                return self._name(text, path)
        return self._free_text(text, path)

    def _is_seen_value(self, value: Any, path: Path) -> bool:
        return path[0] not in _REQUEST_FIELDS and value in self._sight.values

    def _name(self, name: str, path: Path) -> str:
        if not name or (name in KEYS and is_key(path)) or name in self._sight.strings:
            return name
        number = self.names.setdefault(name, len(self.slots))
        if number == len(self.slots):
            self.slots.append(Slot(name, path))
        elif self.slots[number].path == (KEY,):
            self.slots[number] = Slot(name, path)
        return f"{self.prefixes.get(name, '')}zq{number:05}{'' if _PLAIN_NAME.fullmatch(name) else _PROBE}qz"

    def _free_text(self, text: str, path: Path) -> str:
        # Templates take the braces off arguments that are JSON text, and servers want a pattern's anchors.
        edges = "{} \t\r\n" if path[-1] == "arguments" else "^$" if path[-1] == "pattern" else None
        pieces = self._cutter.split(text) if self._cutter else [text]
        first, kept, result = len(self.slots), "", []
        if len(pieces) == 1 and text and len(text.strip(edges)) == len(text):  # Most texts are this simple.
            self.slots.append(Slot(text, path))
            return f"zq{first:05}{self.probe}qz"
        for index, piece in enumerate(pieces):
            if index % 2 or not (core := piece.strip(edges)):
                kept += piece
                continue
            start = len(piece) - len(piece.lstrip(edges))
            kept += piece[:start]
            result += [kept, f"zq{len(self.slots):05}{self.probe}qz"]
            if len(self.slots) > first:
                self.slots[-1], kept = self.slots[-1]._replace(after=kept), ""
            self.slots.append(Slot(core, path, kept, "", len(pieces) > 1))
            kept = piece[start + len(core) :]
        if kept and len(self.slots) > first:
            self.slots[-1] = self.slots[-1]._replace(after=kept)
        return "".join(result) + kept


@lru_cache(maxsize=64)
def _cutter_and_probe(strings: tuple[str, ...]) -> tuple[re.Pattern[str] | None, str]:
    """A probe leaves out the characters that the template may see, since those have to be the request's own."""
    longest_first = sorted(strings, key=len, reverse=True)
    cutter = re.compile(f"({'|'.join(map(re.escape, longest_first))})") if strings else None
    probe = _PROBE.replace("\n\n", "\n") if "\n\n" in strings else _PROBE
    return cutter, cutter.sub("", probe) if cutter else probe


def _prefixes(order: Sequence[str]) -> dict[str, str]:
    """A stand-in starts with the key that sorts just ahead of its name. A zero keeps it ahead of the next key."""
    fold = str.lower if list(order) == sorted(order, key=str.lower) else str
    keys = ["", *sorted(KEYS, key=fold)]
    return {name: keys[max(0, bisect_left(keys, fold(name), key=fold) - 1)] + "0" for name in order}
