"""Rule 1: finds the stand-ins in an outline's prompt, and checks a real prompt against what lies around them."""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from markupsafe import escape

from chatproof.seal.outline import STAND_IN, Outline

Encode = Callable[[str], str]
PLAIN, PYTHON = "as it is", "as Python text"
_STAND_IN_OR_NUMBER = re.compile(rf"{STAND_IN.pattern}|(?<![\d.])[7-9]\d{{4,}}(?:\.5)?(?!\d)", re.DOTALL)
_GO_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}
_BACKSLASH_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r"})
_LINE_END = re.compile(r"\t([\n\t /#*>-]{0,80})")


def _json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


#: None of these loses any of the text.
_ENCODINGS: dict[str, Encode] = {
    PLAIN: lambda text: text,
    "as JSON": _json,
    "as JSON in ASCII": lambda text: json.dumps(text)[1:-1],
    "as Go's JSON": lambda text: _json(text).translate(_GO_ESCAPES),
    "as JSON twice": lambda text: _json(_json(text)),
    PYTHON: lambda text: repr(text + "'\"")[1:-4],
    "as Python text in double quotes": lambda text: repr(text + "'\"")[1:-4].replace("\\'", "'"),
    "with backslash escapes": lambda text: text.translate(_BACKSLASH_ESCAPES),
    "as HTML": lambda text: str(escape(text)),
    "as JSON in HTML": lambda text: str(escape(_json(text))),
}


@lru_cache(maxsize=256)
def _encodings(probe: str, written: str) -> list[tuple[str, Encode]]:
    """The encodings that turn `probe` into `written`."""
    found = dict(_ENCODINGS)
    if (match := _LINE_END.match(written)) and (ends := match[1]):
        end, indent = ends[: max(1, len(ends) // 2)], ends.lstrip("\n")
        found[f"with {end.strip(' ') or ' '!r} for each line end"] = lambda text: text.replace("\n", end)
        found[f"with {indent.strip()!r} ahead of each line" if indent.strip() else "indented"] = lambda text: re.sub(
            r"\n(?!\n)", lambda _: "\n" + indent, "\n".join(text.splitlines())
        )
    return [(name, encode) for name, encode in found.items() if encode(probe) == written]


class Printed(NamedTuple):
    """One appearance of a slot."""

    slot: int
    #: None for a stand-in that shows none, which is a name's or a number's.
    encoding: str | None
    encode: Encode
    #: How much of the text on either side is the request's too.
    before: int = 0
    after: int = 0


class Layout:
    """An outline's prompt, as the fields that it prints and the `gaps` around them. There is one gap more."""

    def __init__(self, outline: Outline, prompt: str) -> None:
        self.fields: list[Printed] = []
        self.gaps: list[str] = []
        position = 0
        for match in _STAND_IN_OR_NUMBER.finditer(prompt):
            if found := self._field(outline, match, position):
                start, field = found
                self.gaps.append(prompt[position:start])
                self.fields.append(field)
                position = match.end()
        self.gaps.append(prompt[position:])

    @property
    def has_altered_stand_ins(self) -> bool:
        return any(re.search(r"zq\d{5}", gap, re.IGNORECASE) for gap in self.gaps)

    def _field(self, outline: Outline, match: re.Match[str], earliest: int) -> tuple[int, Printed] | None:
        """None for a stand-in that the template has altered, which then counts as the template's own text."""
        prompt, (start, end) = match.string, match.span()
        number = int(match[1]) if match[1] else outline.numbers.get(match[0], len(outline.slots))
        if number >= len(outline.slots) or isinstance((slot := outline.slots[number]).value, str) != bool(match[1]):
            return None
        is_name = outline.names.get(slot.value) == number
        if is_name and prompt.endswith(prefix := outline.prefixes.get(slot.value, ""), earliest, start):
            start -= len(prefix)
        if not match[2] and (is_name or not match[1]):
            return start, Printed(number, None, str)
        if not (encodings := _encodings(outline.name_probe if is_name else outline.probe, match[2])):
            return None
        before = after = 0
        if self.fields:
            earliest += self.fields[-1].after
        for _, encode in encodings if slot.before or slot.after else ():
            ahead, behind = (map(encode, forms) for forms in _as_trimmed(slot.before, slot.after))
            before = max([before, *(len(text) for text in ahead if prompt.endswith(text, earliest, start))])
            after = max([after, *(len(text) for text in behind if prompt.startswith(text, end))])
        return start, Printed(number, *encodings[0], before, after)

    def own_gaps(self) -> Iterator[str]:
        """The gaps, without what the outline kept of the request's text."""
        for gap, left, right in zip(self.gaps, [None, *self.fields], [*self.fields, None], strict=True):
            yield gap[left.after if left else 0 : len(gap) - (right.before if right else 0)]

    def with_texts(self, outline: Outline) -> str:
        """The prompt that the real request has to give."""
        pieces = [self.gaps[0]]
        for field, gap in zip(self.fields, self.gaps[1:], strict=True):
            pieces += (field.encode(outline.slots[field.slot].value), gap)
        return "".join(pieces)

    def fits(self, outline: Outline, prompt: str) -> bool:
        if prompt == self.with_texts(outline):
            return True
        if not outline.numbers or not prompt.startswith(self.gaps[0]):
            return False
        position = len(self.gaps[0])
        for field, gap in zip(self.fields, self.gaps[1:], strict=True):
            value = outline.slots[field.slot].value
            texts = [field.encode(value)] if isinstance(value, str) else outline.spellings(value)
            if not (lengths := [len(text + gap) for text in texts if prompt.startswith(text + gap, position)]):
                return False
            position += max(lengths)
        return position == len(prompt)


def _as_trimmed(before: str, after: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return (before, before.lstrip()), (after, after.rstrip())
