"""Cuts what a template wrote between two fields into passages and markers."""

import re
import string
from functools import lru_cache
from typing import NamedTuple

from chatproof.model.markers import MARKER_SHAPE, closes
from chatproof.seal.vocabulary import SCHEMA_WORDS, TAGS

#: Anything but white space and ASCII punctuation, since symbols and invisible characters can spell words too.
WORD = re.compile(rf"[^\s{re.escape(string.punctuation.replace('_', ''))}]+")
_PHRASE = re.compile(f"{WORD.pattern}(?: {WORD.pattern})*")
_MARKERS = re.compile(f"({MARKER_SHAPE.pattern})")
# A template without markers writes a run of these for a run of empty messages.
_LABEL = re.compile(r"(?:#+ )?\w{2,20} ?:")
# JSON spells a line end with a letter. A blank text has no stand-in, nor has what a server joins parts with.
_QUOTED_BLANK = re.compile(r"""(?<![^"'])(?:\\[nrt]| )+(?![^"'])""")
_YEAR = re.compile(r"\b\d{4}\b")
_FEW_WORDS = 3
_ROLES = {"sys": "system", "developer": "system", "human": "user", "inst": "user", "model": "assistant"}
_ROLES |= dict.fromkeys(("bot", "chatbot"), "assistant") | {role: role for role in ("system", "user", "assistant")}
_ROLE = f"(?<![a-z])({'|'.join(_ROLES)})(?![a-z])"
_ROLE_IN_MARKER, _ROLE_IN_LABEL = re.compile(_ROLE, re.IGNORECASE), re.compile(rf"{_ROLE} ?:\Z", re.IGNORECASE)
_ROLE_LINE = re.compile(rf"({'|'.join(_ROLES)}|tool|ipython)(?=\n|\Z| to=)", re.IGNORECASE)


class Gap(NamedTuple):
    #: Passages and markers, each with the role of the turn that it starts. The role is empty where it ends one.
    things: list[tuple[str, str | None]]
    #: The schema words and numbers that were set apart from them.
    words: list[str]
    #: How many characters are in no passage.
    filler: int


def read_gap(text: str, is_beside_data: bool) -> Gap:
    # Only short gaps are remembered, so that a hostile template cannot fill the cache.
    return (_read if len(text) < 8000 else _read.__wrapped__)(text, is_beside_data)


@lru_cache(maxsize=1024)
def _read(text: str, is_beside_data: bool) -> Gap:
    things: list[tuple[str, str | None]] = []
    words: list[str] = []
    for index, piece in enumerate(map(_without_blank_lines, _MARKERS.split(_QUOTED_BLANK.sub("", text)))):
        if index % 2 and not (is_beside_data and piece.strip("</>") in TAGS):
            role = _role(_ROLE_IN_MARKER.search(piece))
            things.append((piece, "" if role and closes(piece) else role))
        elif index and (role := _role(_ROLE_LINE.match(piece))):
            things.append((piece, role))
        elif not _LABEL.sub("", piece).strip() and not (is_beside_data and piece[:-1].lower() in SCHEMA_WORDS):
            things += [(label, _role(_ROLE_IN_LABEL.search(label))) for label in _LABEL.findall(piece)]
        elif is_beside_data and not _ROLE_IN_LABEL.search(piece[-20:]):
            things += [(each, None) for each in _without_schema_words(piece, words)]
        else:
            things.append((piece, _role(_ROLE_IN_LABEL.search(piece[-20:]))))
    return Gap(things, words, len(text) - sum(len(thing) for thing, _ in things))


def _without_blank_lines(text: str) -> str:
    """A request's blank text leaves its white space in the middle of a passage."""
    return "\n".join(filter(None, map(str.strip, text.split("\n"))))


def is_role_line(passage: str) -> bool:
    """Whether it starts with a role's name on a line of its own, as the text after `<|im_start|>` does."""
    return bool(_ROLE_LINE.match(passage))


def _role(match: re.Match[str] | None) -> str | None:
    return match and _ROLES.get(match[1].lower(), match[1].lower())


def _without_schema_words(passage: str, taken: list[str]) -> list[str]:
    """Takes punctuation, schema words and numbers off the ends of prose, and out of anything shorter."""
    words, has_date = list(WORD.finditer(passage)), _YEAR.search(passage)
    others = [word for word in words if not _is_schema_word(word[0]) or (has_date and word[0].isdecimal())]
    if len({word[0] for word in others}) <= _FEW_WORDS and not has_date:
        taken += [word[0].lower() for word in words if _is_schema_word(word[0])]
        return _PHRASE.findall(WORD.sub(lambda word: "." if _is_schema_word(word[0]) else word[0], passage))
    start, end = others[0].start(), others[-1].end()
    taken += [word[0].lower() for word in words if not start <= word.start() < end]
    return [passage[start:end]]


def _is_schema_word(word: str) -> bool:
    return word.lower() in SCHEMA_WORDS or word.isdecimal()
