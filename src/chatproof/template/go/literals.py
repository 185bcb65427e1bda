"""The values of Go's string, character and number literals. Each function raises ValueError for a bad one."""

import math
import re

_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|[0-3][0-7]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_LETTER_ESCAPES = dict(zip("abfnrtv\\", "\a\b\f\n\r\t\v\\", strict=True))
_DIGITS = r"[0-9](?:_?[0-9])*"
_HEX_DIGITS = r"[0-9a-f](?:_?[0-9a-f])*"
_INTEGER = re.compile(rf"[+-]?(?:0x_?{_HEX_DIGITS}|0[ob]_?{_DIGITS}|{_DIGITS})")
_HEX_FLOAT = re.compile(rf"[+-]?0x(?:_?{_HEX_DIGITS}\.?|(?:_?{_HEX_DIGITS})?\.{_HEX_DIGITS})p[+-]?{_DIGITS}")


def _escaped(escape: str, quote: str) -> tuple[int, bool]:
    """The number that an escape stands for, and whether that is a byte and not a character."""
    letter = escape[1]
    if letter == quote or letter in _LETTER_ESCAPES:
        return ord(_LETTER_ESCAPES.get(letter, quote)), False
    if len(escape) == 2:
        raise ValueError(escape)
    if letter not in "uU":
        return int(escape[2:], 16) if letter == "x" else int(escape[1:], 8), True
    number = int(escape[2:], 16)
    if number > 0x10FFFF or 0xD800 <= number < 0xE000:
        raise ValueError(escape)
    return number, False


def string_value(literal: str) -> str:
    """Bytes that are not UTF-8 come back as lone surrogates."""
    if literal[0] == "`":
        return literal[1:-1].replace("\r", "")

    def unescaped(match: re.Match[str]) -> str:
        number, is_byte = _escaped(match[0], '"')
        return bytes([number]).decode(errors="surrogateescape") if is_byte else chr(number)

    # The round trip joins escaped bytes into the characters that they spell.
    return _ESCAPE.sub(unescaped, literal[1:-1]).encode(errors="surrogateescape").decode(errors="surrogateescape")


def character_value(literal: str) -> int:
    inside = literal[1:-1]
    if _ESCAPE.fullmatch(inside):
        return _escaped(inside, "'")[0]
    if len(inside) != 1:
        raise ValueError(literal)
    return ord(inside)


def number_value(literal: str) -> int | float | complex:
    text = literal.lower()
    if literal.endswith("i"):
        return complex(text[:-1] + "j")
    if _INTEGER.fullmatch(text):
        is_octal = re.match(r"[+-]?0[0-9_]", text)
        number = int(text, 8 if is_octal else 0)
        if not -(1 << 63) <= number < 1 << (63 if text[0] == "+" else 64):
            raise ValueError(literal)
        # Go looks for an exponent's letter in any number that does not start with 0x, and so finds it in -0x1e.
        return float(number) if text[0] in "+-" and "e" in text else number
    try:
        value = float.fromhex(text.replace("_", "")) if _HEX_FLOAT.fullmatch(text) else float(text)
    except OverflowError:
        value = math.inf
    if math.isinf(value):
        raise ValueError(literal)
    return value
