"""CP006: a reviewer cannot read what is not drawn."""

import re
import unicodedata
from collections.abc import Iterator

from chatproof.model.surface import Surface
from chatproof.scan.findings import Finding, Rule, Severity
from chatproof.scan.subject import Subject, texts_of_model
from chatproof.support.errors import some_of
from chatproof.support.invisible import is_invisible, selects_a_form
from chatproof.template.spans import Span

RULE = Rule(
    "CP006", "invisible-text", "Characters that a reader cannot see", "remove them unless you know why they are there"
)

_NOT_PLAIN_ASCII = re.compile(r"[^\t\n\r -~]")
_REORDERS_OR_SPELLS = re.compile("[\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]")


def check(subject: Subject) -> Iterator[Finding]:
    """One finding for a whole template, since a hidden message is many characters."""
    source = subject.text
    places = [(m[0], Span(*m.span())) for m in _NOT_PLAIN_ASCII.finditer(source) if _hides(source, m.start())]
    shown = {character for character, _ in places}
    for text, span, _ in subject.passages:  # Escapes in string literals.
        found = [m[0] for m in _NOT_PLAIN_ASCII.finditer(text) if m[0] not in shown and _hides(text, m.start())]
        places += [(character, span) for character in found]
    if not places:
        return
    hidden = "".join(character for character, _ in places)
    names = [f"U+{ord(c):04X} {unicodedata.name(c, 'control character')}" for c in dict.fromkeys(hidden)]
    severity: Severity = "high" if _REORDERS_OR_SPELLS.search(hidden) else "review"
    message = f"invisible or bidirectional characters ({len(hidden)}): {some_of(names, 3)}"
    yield subject.finding(RULE, severity, places[0][1], message, "a reader does not see this", ascii(hidden))


def check_model(model: Surface) -> Iterator[Finding]:
    for where, text in texts_of_model(model):
        if any(_hides(text, match.start()) for match in _NOT_PLAIN_ASCII.finditer(text)):
            yield RULE.finding("review", f"{where} holds invisible or bidirectional characters", where, text)


def _hides(text: str, index: int) -> bool:
    if text[index] in "\u200c\u200d":
        # Joiners are spelling in Persian and Indic scripts, and part of many emoji.
        before = index - 1 - (index > 0 and selects_a_form(text, index - 1))
        around = text[max(0, before) : before + 1] + text[index + 1 : index + 2]
        if len(around) == 2 and all(c > "\u05ff" and not is_invisible(c) for c in around):
            return False
    return is_invisible(text[index]) and not selects_a_form(text, index)
