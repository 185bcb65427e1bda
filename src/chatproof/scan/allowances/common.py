"""What the allowances share: the limits on what may be looked for, and on what may be written."""

import re
from collections.abc import Callable

from chatproof.model.markers import MARKER_SHAPE
from chatproof.scan import vocabulary as v
from chatproof.scan.dependences import Dependence
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.values import Const, Count, Field, Reads, Unknown
from chatproof.template.jinja.fold import UNDEFINED

SEARCHES = ("in", "startswith", "endswith")
CUTS = ("split", "rsplit", "partition", "rpartition", "removeprefix", "removesuffix", "replace")
PHRASE = re.compile(r"[A-Za-z]+:?\s+[A-Za-z]+:?\s+[A-Za-z]|[A-Za-z][.!](?:\s|$)")
NUMBER = re.compile(r"[2-9]|\d\d")
_MOST_SOUGHT = 32
NO_WORDS = frozenset[str]()
TOOL_SYNTAX = v.TOOLS | v.SCHEMAS | v.EDGES
TURN_SYNTAX = TOOL_SYNTAX | v.TURNS | v.SPEAKERS | v.REASONING | v.MEDIA


def is_spacing(text: str) -> bool:
    """Any other whitespace turns into letters and digits when it is quoted."""
    return not text.strip(" \t\r\n")


def spelled_with(text: str, words: frozenset[str]) -> bool:
    """Whether the text is only punctuation, the digits 0 and 1, and at most two of these words in a row."""
    found = v.words_in(v.without_markers(text)).union(*map(v.marker_words, MARKER_SHAPE.findall(text)))
    return found <= words and not NUMBER.search(text) and not PHRASE.search(v.without_markers(text))


def writes_only(
    dependence: Dependence, texts: Callable[[str], bool], fields: Callable[[Field], bool], numbers: bool = False
) -> bool:
    def is_allowed(shape: object) -> bool:
        if isinstance(shape, Const):
            return shape.value is UNDEFINED or texts(str(shape.value))
        if isinstance(shape, Field):
            # A variable that the template has not set is one of the caller's options, and is usually empty.
            return not shape.is_computed and (shape.kind is Kind.OPTION or fields(shape))
        if isinstance(shape, Unknown) and not shape.parts:
            # Arithmetic could make any number at all.
            return numbers and (not shape.cause.words or shape.cause.reads is Reads.CLOCK)
        return numbers and isinstance(shape, Count)

    return all(map(is_allowed, {case.shape for case in dependence.effects}))


def only_searches(dependence: Dependence) -> bool:
    """Whether it asks only if request text holds certain constants, or cuts the text at them."""
    cause = dependence.cause
    return (
        dependence.reads is Reads.WORDING
        and 0 < len(dependence.sought) <= _MOST_SOUGHT
        and cause.is_plain
        and dependence.operations <= {*SEARCHES, *(() if cause.refusals else (*CUTS, "eq"))}
        and all(abs(limit) <= 1 for limit in dependence.limits)
        and not any(_helps_to_spell(dependence, word) for word in dependence.sought)
    )


def _helps_to_spell(dependence: Dependence, sought: str) -> bool:
    """A search for `<word>` in `'<' ~ text ~ '>'` is a search for the word, and one for nine markers may be a count."""
    markers = MARKER_SHAPE.findall(sought)
    if dependence.cause.refusals and (
        len(markers) > 2 or any(m in text for m in markers for text in dependence.carried)
    ):
        return True
    pieces = [piece for text in dependence.carried for piece in re.split("[%{]", text)]
    plain = [v.without_markers(piece).lower().strip(" ") for piece in pieces]
    if dependence.cause.refusals and any(re.search(r"[<[/|｜◁]", text) for text in plain):
        return True
    word = sought.strip().lower()[:64]
    starts = tuple([word[:end] for end in range(1, len(word))])
    ends = tuple([word[start:] for start in range(1, len(word) - 1)])
    return any(text.endswith(starts) or text.startswith(ends) for text in plain)
