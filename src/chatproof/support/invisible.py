"""Characters that a reader cannot see, and how to show them."""

import re
import unicodedata

# Unicode's Default_Ignorable_Code_Point property, which `unicodedata` lacks, and the blank Braille pattern.
_BLANKS = re.compile(
    "[\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u2800\u3164"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# One selector that picks the form of the emoji, keycap or Mongolian letter before it.
_SELECTS_A_FORM = re.compile(
    "(?<=[©®\u203c\u2049\u2122-\u27bf\u2934-\u2b55\u3030\u303d\u3297\u3299\U0001f000-\U0001faff])[\ufe0e\ufe0f]"
    "|(?<=[0-9#*])\ufe0f\u20e3|(?<=[\u1820-\u18aa])[\u180b-\u180f]"
)


def is_invisible(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp") or bool(_BLANKS.match(character))


def selects_a_form(text: str, index: int) -> bool:
    return bool(_SELECTS_A_FORM.match(text, index))


def is_unprintable(character: str) -> bool:
    """Invisible, or easy to take for something else, as an unusual space is."""
    return not character.isprintable() or is_invisible(character)


def escaped(text: str) -> str:
    """Hostile text as one line that cannot move a cursor, reorder itself or hide."""

    def shown(match: re.Match[str]) -> str:
        is_hidden = is_unprintable(match[0]) and not selects_a_form(text, match.start())
        return ascii(match[0])[1:-1] if is_hidden else match[0]

    return re.sub(r"[^ -~]", shown, text)
