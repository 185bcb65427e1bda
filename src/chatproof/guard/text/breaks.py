"""A way to break markers that can be undone, and that holds however a server joins, trims or decodes the text.

A break is U+200B after an opener, which is the first character of any marker. Text gets a break

- in each marker,
- in the start of a marker that ends the text, since the next text could complete it,
- wherever either of those shows once JSON escapes are decoded, or once switches such as `/think` are deleted,
- and wherever it already has one.

Because of the last rule, removing one U+200B after each opener gives back the text, or any piece copied from it.
"""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from chatproof.guard.text.escapes import (
    endings,
    ends_in_half_an_escape,
    json_strings,
    short_escape,
    with_escapes_decoded,
    without_half_switches,
    without_switches,
)
from chatproof.model.markers import ZERO_WIDTH_SPACE, Markers, break_at

_ESCAPED_BREAK = r"\\u200[bB]"
# How many times over a text is decoded or has switches deleted. No known server does more than two.
_DEPTH = 3
# Below this length, one search for a set of characters is quicker than a search for each of them.
_SHORT_TEXT = 160
_LONGEST_SWITCHES = _DEPTH * len("/no_think")


class Reason(Enum):
    MARKER = auto()
    #: The start of a marker, or a marker that came with a break in it.
    FRAGMENT = auto()
    #: A U+200B of the client's own, which would be taken for a break on the way back.
    REPEAT = auto()


class Cut(NamedTuple):
    position: int
    reason: Reason
    #: The marker or its fragment, so never text that the client chose.
    spelling: str


def _any_of(spellings: Iterable[str]) -> str:
    return Markers(spellings).pattern.pattern


def _may_hold_break(text: str) -> bool:
    return ZERO_WIDTH_SPACE in text or ("\\" in text and "\\u200" in text)


class Breaker:
    def __init__(self, spellings: Iterable[str]) -> None:
        spellings = set(spellings)
        markers = {marker for marker in spellings if len(marker) > 1}
        fragments = {marker[:length] for marker in markers for length in range(1, len(marker))}
        self.openers = sorted({marker[0] for marker in markers})
        self._longest = max(map(len, markers), default=0)
        self._opener = re.compile(_any_of(self.openers))
        self._fragment_at_end = re.compile(rf"(?=({_any_of(fragments)})\Z)")
        self._markers, self._signs = {}, {}
        letters = re.escape("".join(map(short_escape, set("".join(markers)))))
        # A fragment matters only if one of these follows it, after any whitespace: an escape, the end of a JSON
        # string, the end of the text, or a switch.
        switch = rf'/[a-z_/]{{0,{_LONGEST_SWITCHES}}}(?:think|\\|\s*(?:"|\Z))'
        open_end = rf'(?:\s|\\+[nrtf])*(?:\\+[u{letters}]|"\s*(?:[,:\]}}]|\Z)|\Z|{switch})'
        # Each opener has patterns of its own, because `re` finds one literal character several times faster than a set.
        for opener in self.openers:
            first = re.escape(opener)
            rest = _any_of(marker[1:] for marker in markers if marker[0] == opener)
            part = _any_of(fragment[1:] for fragment in fragments if fragment[0] == opener)
            self._markers[opener] = re.compile(f"{first}(?=({ZERO_WIDTH_SPACE}*)({rest}))")
            self._signs[opener] = re.compile(f"{first}(?:{ZERO_WIDTH_SPACE}|{rest}|(?:{part})?{open_end})").search
        forms = [form for opener in self.openers for form in endings(opener)] or ["(?!)"]
        escapes = [endings(character)[1] for character in (*self.openers, "\\")]
        escapes += [re.escape(letter) for letter in map(short_escape, self.openers) if letter]
        self._escaped_opener = re.compile(rf"\\(?:{'|'.join(escapes)})")
        self._repeat = re.compile(rf"(?:{'|'.join(forms)})(?={ZERO_WIDTH_SPACE}|\\*{_ESCAPED_BREAK})")
        self.restorer = Restorer(forms)
        singles = sorted(spellings - markers - {""})
        #: Markers of one character, which have no inside to break. None if there are none.
        self.unbreakable = (
            re.compile("|".join(rf"{re.escape(single)}|\\{endings(single)[1]}" for single in singles))
            if singles
            else None
        )
        notable = re.escape("".join((*self.openers, *singles, "\\", ZERO_WIDTH_SPACE)))
        self._notable_character = re.compile(f"[{notable}]").search

    def is_plain(self, text: str) -> bool:
        """A quick test, which passes nearly all text that needs no change, and none that does."""
        if len(text) < _SHORT_TEXT and not self._notable_character(text):
            return True
        if self._shows_signs(text) or (self.unbreakable and self.unbreakable.search(text)):
            return False
        return not _may_hold_break(text)

    def has_marker(self, text: str) -> bool:
        """Whether `text` spells a marker, as it stands."""
        if self.unbreakable and self.unbreakable.search(text):
            return True
        return any(not match[1] for pattern in self._markers.values() for match in pattern.finditer(text))

    def hide_a_marker(self, texts: list[str]) -> bool:
        """Whether texts that are joined and then decoded could give a marker that breaks in each alone would miss."""
        joined = "".join(texts)
        if not any(map(ends_in_half_an_escape, texts[:-1])) and json_strings(joined) is None:
            return False
        return bool(self.cuts(joined) or self.cuts("".join(map(str.strip, texts))))

    def is_tag_of_marker(self, name: str) -> bool:
        """Whether `<name>` or `</name>` starts with a marker."""
        pattern = self._markers.get("<")
        return any(pattern.match(f"{start}{name}>") for start in ("<", "</")) if pattern else False

    def cuts(self, text: str, *, every_opener: bool = False) -> list[Cut]:
        """Where `text` needs breaks. With `every_opener`, no change that a template makes to it can give a marker."""
        found: list[Cut] = []
        if every_opener or self._shows_signs(text):
            strings = json_strings(text)
            # What follows a NUL was not parsed, so it can be any text.
            if strings is None or "\0" in text:
                found += self._in_each_reading(text, every_opener)
            if strings is not None:
                found += self.whole_markers(text)
                for string in strings:
                    if every_opener or self._shows_signs(string[1]):
                        cuts = self._in_each_reading(string[1], every_opener)
                        found += [cut._replace(position=string.start(1) + cut.position) for cut in cuts]
        if _may_hold_break(text):
            found += [Cut(match.end(), Reason.REPEAT, "") for match in self._repeat.finditer(text)]
        return found

    def _shows_signs(self, text: str) -> bool:
        for opener, search in self._signs.items():
            if opener in text and search(text):
                return True
        return "\\" in text and self._escaped_opener.search(text) is not None

    def _in_each_reading(self, text: str, every_opener: bool, depth: int = _DEPTH) -> Iterator[Cut]:
        yield from self.whole_markers(text)
        trimmed = len(text.rstrip())
        tail = max(0, trimmed - _LONGEST_SWITCHES)
        for end in {len(text), trimmed, tail + len(without_half_switches(text[tail:trimmed]))}:
            for match in self._fragment_at_end.finditer(text, max(0, end - self._longest), end):
                yield Cut(match.start() + 1, Reason.FRAGMENT, match[1])
        if every_opener:
            yield from (Cut(match.end(), Reason.FRAGMENT, match[0]) for match in self._opener.finditer(text))
        for sign, read in (("\\", with_escapes_decoded), ("think", without_switches)):
            if depth and sign in text and (reading := read(text)).text != text:
                for cut in self._in_each_reading(reading.text, every_opener, depth - 1):
                    yield Cut(reading.source_position(cut.position), cut.reason, cut.spelling)

    def whole_markers(self, text: str) -> Iterator[Cut]:
        for opener, pattern in self._markers.items():
            for match in pattern.finditer(text):
                yield Cut(match.end(), Reason.FRAGMENT if match[1] else Reason.MARKER, opener + match[2])


breaker_for = lru_cache(maxsize=64)(Breaker)


def with_breaks(text: str, cuts: Iterable[Cut]) -> str:
    return break_at(text, sorted({cut.position for cut in cuts}))


class Restorer:
    """Takes the breaks out of text that a model copied."""

    def __init__(self, opener_forms: list[str]) -> None:
        after_opener = "(?:" + "|".join(f"(?<={form})" for form in opener_forms) + ")"
        self._plain = re.compile(after_opener + ZERO_WIDTH_SPACE)
        self.any_break = re.compile(f"{after_opener}(?:{ZERO_WIDTH_SPACE}|{_ESCAPED_BREAK})")
        self.unfinished_break = re.compile(after_opener + r"\\(?:u(?:2(?:00?)?)?)?\Z")

    def text(self, text: str) -> str:
        """For text that may itself be JSON, in which a break can be written as an escape."""
        return self.any_break.sub("", text) if _may_hold_break(text) else text

    def decoded(self, text: str) -> str:
        """For a string that the server has already taken out of its JSON."""
        return self._plain.sub("", text) if ZERO_WIDTH_SPACE in text else text


class Pieces:
    """Restores one text that arrives in pieces. It holds back nothing but half of an escaped break."""

    # The longest ending of an opener, as in `u003c`.
    _CONTEXT = 5

    def __init__(self, restorer: Restorer) -> None:
        self._restorer = restorer
        self._before = ""
        self.held = ""

    def feed(self, piece: str, *, last: bool = False) -> str:
        start, text = len(self._before), self._before + self.held + piece
        unfinished = None if last else self._restorer.unfinished_break.search(text, max(start, len(text) - 5))
        end = unfinished.start() if unfinished else len(text)
        kept = []
        for match in self._restorer.any_break.finditer(text, start, end):
            kept.append(text[start : match.start()])
            start = match.end()
        self._before, self.held = text[:end][-self._CONTEXT :], text[end:]
        return "".join(kept) + text[start:end]
