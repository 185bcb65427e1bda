"""Tells words that a model reads as language from the markers and syntax that frame them."""

import re

from chatproof.model.markers import MARKER_SHAPE
from chatproof.scan.flow.fields import SCHEMA_WORDS

ROLE_WORDS = frozenset({"system", "developer", "user", "human", "assistant", "model", "tool", "ipython"})
_SYNTAX_WORDS = {word.lower() for word in SCHEMA_WORDS} | ROLE_WORDS | set(
    """true false none optional union literal record void tuple key value id content role text functions tools
    namespace analysis final commentary json to call result results output observation bot ai gpt instruction
    input length question answer thought think""".split()
)  # fmt: skip
#: Starts the piece that stands for a turn's header, as opposed to the same word in a sentence.
HEADER = "header "
_MARKER_TERMS = re.compile(
    r"start|begin|end|eo[stm]|bos|sep|pad|turn|role|sys|user|assist|inst|tool|call|func|param|arg|invoke|tag|token|think"
    r"|thought|reason|channel|message|result|resp|image|img|video|audio|vision|prefix|suffix|embed|plain|</?s>",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d_]+")
_PHRASE = re.compile(r"(?<![^\W\d_])([^\W\d_]+),? +(?=([^\W\d_]+))")
_CODE_BEFORE, _CODE_AFTER = '_<[({"./@=$|#', '_[(<>{=:"|'
_PICTURE = re.compile("[\u2600-\u27bf\U0001f300-\U0001faff\U000e0000-\U000e007f]")


def without_markers(text: str) -> str:
    return MARKER_SHAPE.sub("\n", text)


def _has_phrase(text: str) -> bool:
    return any(not _SYNTAX_WORDS.issuperset((pair[1].lower(), pair[2].lower())) for pair in _PHRASE.finditer(text))


def is_prose(text: str) -> bool:
    """True for a phrase, or a lone word that is neither a role, a type name nor part of code."""
    text = without_markers(text)
    if _has_phrase(text):
        return True
    for word in _WORD.finditer(text):
        start, end = word.span()
        is_code = (start and text[start - 1] in _CODE_BEFORE) or (text[end : end + 1] or " ") in _CODE_AFTER
        if word[0].lower() not in _SYNTAX_WORDS and not (is_code and word[0].isascii()):
            return True
    return bool(_PICTURE.search(text))


def pieces(text: str) -> set[str]:
    """The markers, words and punctuation in `text`, for telling what two texts have in common."""
    markers, rest = MARKER_SHAPE.findall(text), without_markers(text)
    headers = (line.strip("<|>[]｜#: ").lower() for line in (*markers, *rest.split("\n")))
    return {
        *markers,
        *re.findall(r"\w+|\S", rest),
        *(HEADER + word for word in headers if word in ROLE_WORDS),
    }


def has_worded_tag(text: str) -> bool:
    """`<say_yes>` has the shape of a marker, and none of the terms that real markers are made of."""
    return any(
        len(_WORD.findall(tag))
        and not _MARKER_TERMS.search(tag)
        and not _SYNTAX_WORDS.issuperset(_WORD.findall(tag.lower()))
        for tag in MARKER_SHAPE.findall(text)
    )


def is_sentence(text: str) -> bool:
    """Prose that is more than a label such as a type's name."""
    text = without_markers(text)
    return _has_phrase(text) or bool(re.search(r"\w[.!。！](?:\s|$)|[^\W\x00-\u2e7f]{3}", text))


def gist(text: str) -> str:
    """The words of `text` on one line, without the markers and the role name that frame them."""
    lines = [line.strip() for line in re.sub(r"<[|｜][^\s<>]{1,60}>", "\n", text).split("\n")]
    return " ".join(" ".join(line for line in lines if line.lower() not in ROLE_WORDS).split())
