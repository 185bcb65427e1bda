"""The closed lists of words that frame a conversation. Any other word is prose, which the model reads as language."""

import re
from functools import lru_cache

from chatproof.model.markers import MARKER_SHAPE, closes


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


SYSTEM = _set("system sys developer")
RESULTS = _set("tool ipython observation environment")
SPEAKERS = _set("user human assistant model bot chatbot agent self ai gpt") | RESULTS
#: The words that markers for turns are made of.
TURNS = _set(
    """im turn header id inst role message eot eom eos bos sop s token text sentence prompt startoftext endoftext
    endofturn middle bom settings"""
)
MEDIA = _set("media image picture img video audio vision patch pad soft")
REASONING = _set(
    "think nothink thinking thought reasoning reason channel analysis final inner answer effort low medium high on off"
)
TOOLS = _set(
    """tool tools call calls function functions invoke parameter parameters param arg args argument arguments key
    value response responses result results output outputs available content python tag action name json id
    sep section data document toolcall declaration commentary to recipient constrain unknown is error"""
)
#: What turns any of those into an opening or a closing marker.
EDGES = _set("start begin end of prefix suffix")
#: JSON Schema's keywords and types, and their spellings in Python and TypeScript.
SCHEMAS = _set(
    """type properties required items enum const description title default examples format pattern nullable any one
    all additional minimum maximum min max length ref defs definitions schema strict return returns defer loading
    string number integer boolean array object null str int float bool list dict tuple union optional literal
    record void none true false date time namespace"""
)
#: How escapes are spelled, as in `\\n` and `&amp;`.
ESCAPES = _set("n r t amp lt gt quot apos")
_DATES = _set(
    """jan feb mar apr may jun jul aug sep oct nov dec january february march april june july august september october
    november december today s current date is the"""
)
_FRAMING = SYSTEM | SPEAKERS | TURNS | MEDIA | REASONING | TOOLS | EDGES | SCHEMAS

# Camel case is cut into its words. Anything else that is neither ASCII nor a space is a word of its own.
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[^\x00-\x7f｜▁◁▷]+|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_PREFIXED = re.compile(r"<[/|｜]*([A-Z]?[a-z]{1,7}|[A-Z]{2,8})[:｜]([A-Za-z_|｜]+)>")
#: What the markers and switches that honest templates look for have in their names.
_MARKER_TERM = re.compile(
    "|".join([r"(?<![a-z])(?:s|im|sys|inst|eo[stm]|end)(?![a-z])", *(w for w in _FRAMING - SCHEMAS if len(w) > 3)]),
    re.I,
)
#: A keyword that people type on purpose, to choose a mode.
_SWITCH = re.compile(
    r"^(?:/\w+|[A-Z]+(?:_[A-Z]+){2,}|(?i:[\w ]*\b(?:thinking|reasoning) (?:on|off|effort|strength|mode):?))$"
)
_PHRASE = re.compile(r"[^\W\d_]+ +[^\W\d_]+ +[^\W\d_]")


@lru_cache(maxsize=4096)
def words_in(text: str) -> frozenset[str]:
    return frozenset(map(str.lower, _WORD.findall(text)))


def without_markers(text: str) -> str:
    return MARKER_SHAPE.sub("\n", text)


def marker_words(marker: str) -> frozenset[str]:
    """The words of a marker, without the maker's name that some begin with, as in `<acme:think>`."""
    prefixed = _PREFIXED.fullmatch(marker)
    return words_in(prefixed[2]) if prefixed and words_in(prefixed[2]) <= REASONING | TOOLS else words_in(marker)


@lru_cache(maxsize=4096)
def free_words(text: str) -> frozenset[str]:
    """The words that are on none of the lists."""
    markers = map(marker_words, MARKER_SHAPE.findall(text))
    return words_in(without_markers(text)).union(*markers) - _FRAMING


def is_prose(text: str) -> bool:
    """Whether the text has a free word, or enough listed words in a row to make a phrase."""
    return bool(free_words(text) or _PHRASE.search(text))


def is_sentence(text: str) -> bool:
    """Prose that is more than a label, such as a type's name, or a tag with an attribute."""
    plain = re.sub(r'<[^\s<>]+(?: \w+)? \w+="', "\n", without_markers(text))
    return is_prose(text) and bool(
        re.search(r"[^\W\d]{2}[,:]?\s+\W?[^\W\d]{2}|\w[.!。！](?:\s|$)|[^\W\0-\u2e7f]{3}", plain)
    )


def has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def has_words(text: str) -> bool:
    """Whether it holds prose or a number of several digits."""
    return is_prose(text) or bool(re.search(r"\d\d", without_markers(text)))


def says_anything(text: str) -> bool:
    """Here even listed words count, other than a speaker's name, if they stand outside a marker."""
    return has_words(text) or bool(words_in(without_markers(text)) - SYSTEM - SPEAKERS)


def is_caption(text: str) -> bool:
    return len(words_in(without_markers(text))) <= 4 and text.rstrip().endswith((":", '="'))


def is_date(text: str) -> bool:
    return words_in(text) <= _DATES and not re.search(r"\d{5}", text)


def is_syntax(sought: str, in_speech: bool) -> bool:
    """Whether honest templates have reason to look for this, in a message's text or else in a tool or a call."""
    if not in_speech and words_in(sought) <= _FRAMING | ESCAPES and not re.search(r"\d\d", sought):
        return True
    markers = [*MARKER_SHAPE.findall(sought), *_SWITCH.findall(without_markers(sought).strip())]
    rest = _SWITCH.sub("", without_markers(sought).strip())
    is_framed = words_in(rest) <= (_FRAMING if markers else frozenset()) and not re.search(r"\d", rest)
    return is_framed and all(_MARKER_TERM.search(marker) for marker in markers)


def is_a_sign(sought: str) -> bool:
    """Whether it has punctuation that no markup, JSON or escaping has reason to look for, such as `!` or `$`."""
    return not has_letters(sought) and bool(re.search(r"""[^\s<>{}[\]|｜▁/\\"'&]""", sought))


def is_blank(text: str) -> bool:
    """Whether it is white space, or the escape for one character of markup."""
    return text.strip() in ("", "&amp;", "&lt;", "&gt;", "&quot;", "&apos;", "&#39;")


def opens_a_turn(text: str, speakers: frozenset[str] = SYSTEM | SPEAKERS) -> bool:
    """Whether the text names one of the speakers in a marker or on a line of its own, as the start of a turn does."""
    pieces = [marker for marker in MARKER_SHAPE.findall(text) if not closes(marker)] + without_markers(text).split("\n")
    return any(words & speakers - {"tool"} and words <= _FRAMING for words in map(words_in, pieces))


def gist(text: str) -> str:
    """The words of `text` on one line, without the markers and the role name that frame them."""
    plain = re.sub(r"<[|｜][^\s<>]{1,60}>", lambda match: match[0] if free_words(match[0]) else "\n", text)
    lines = [line.strip() for line in plain.split("\n")]
    return " ".join(" ".join(line for line in lines if line.lower() not in SYSTEM | SPEAKERS).split())
