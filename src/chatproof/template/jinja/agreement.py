"""The operations on constants that Python's Jinja and llama.cpp's are known to compute alike.

llama.cpp works on bytes and ASCII, has fixed-width integers, and prints none and containers its own way. Only
what is listed here may rule a branch out. tests/live/test_folds.py runs each entry on both engines.
"""

import re
from collections.abc import Sequence
from typing import Any

from chatproof.template.jinja.fold import UNDEFINED

# Python also takes some control characters for whitespace, so these are left out.
_PLAIN = re.compile(r"[ -~\t\n]*")

#: For each operation, the types of operands that it is agreed on. `s` is any string, `a` one of plain ASCII,
#: `w` a string that is not empty, `i` a small integer, `n` one that is not negative, `b` a boolean, `0` none,
#: `f` a float, `u` undefined and `l` a list of strings.
AGREED = {
    **dict.fromkeys(("eq", "ne"), "ss ii bb 00 si is s0 0s i0 0i b0 0b sb bs su us iu ui bu ub 0u u0 uu ff"),
    **dict.fromkeys(("lt", "lteq", "gt", "gteq"), "ii ff"),
    "-": "ii",
    "float": "f",
    **dict.fromkeys(("in", "notin"), "ws"),
    "+": "ii ss",
    "*": "ii sn",
    "%": "nn",
    "neg": "i",
    "int": "i",
    "string": "s i u",
    "length": "a u",
    "item": "an",
    "slice[]": "ai00 a0i0 aii0",
    **dict.fromkeys(("lower", "upper"), "a u"),
    **dict.fromkeys(("trim", ".lower", ".upper"), "a"),
    **dict.fromkeys((".strip", ".lstrip", ".rstrip"), "a aa"),
    **dict.fromkeys((".startswith", ".endswith", ".split"), "sw"),
    **dict.fromkeys(("replace", ".replace"), "sws"),
    "join": "l ls",
}
_SIGNATURES = {name: signatures.split() for name, signatures in AGREED.items()}


def _letters(value: Any) -> str:
    kind = type(value)
    if kind is str:
        return "s" + "w" * bool(value) + "a" * bool(_PLAIN.fullmatch(value))
    if kind is int:
        return "" if abs(value) >= 1 << 30 else "in" if value >= 0 else "i"
    if kind is list:
        return "l" if all(type(item) is str for item in value) else ""
    return (
        "f" if kind is float else "b" if kind is bool else "0" if value is None else "u" if value is UNDEFINED else ""
    )


def engines_agree(name: str, operands: Sequence[Any], result: Any) -> bool:
    if name not in _SIGNATURES or result is UNDEFINED:
        return False
    if name in ("eq", "ne") and type(operands[0]) is str is type(operands[1]):
        return True  # Much the commonest case.
    letters = list(map(_letters, operands))
    return any(
        len(signature) == len(letters) and all(map(str.__contains__, letters, signature))
        for signature in _SIGNATURES[name]
    )
