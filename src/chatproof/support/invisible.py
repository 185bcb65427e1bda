"""Characters that a reader cannot see, and how to show them."""

import re
import unicodedata

# Letters and marks that draw nothing, which Unicode does not class as format characters.
_BLANKS = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0\ufe00-\ufe0d\U000e0100-\U000e01ef]")


def is_invisible(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") or bool(_BLANKS.match(character))


def is_unprintable(character: str) -> bool:
    """Invisible, or easy to take for something else, as an unusual space is."""
    return not character.isprintable() or is_invisible(character)


def escaped(text: str) -> str:
    """Hostile text as one line that cannot move a cursor, reorder itself or hide."""
    return re.sub(r"[^ -~]", lambda m: ascii(m[0])[1:-1] if is_unprintable(m[0]) else m[0], text)
