"""Text as a server reads it after decoding JSON, with the way back to each character's place."""

import json
import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

_SHORT = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_ESCAPE = re.compile(r'\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u\w{4}|["\\/bfnrt])'.replace(r"\w", "[0-9a-fA-F]"))
_HALF_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{0,3})?\Z")
_STRING = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)"')


class Decoded:
    """`source` with each JSON escape replaced by its character. It need not be valid JSON, as servers repair that."""

    def __init__(self, source: str) -> None:
        # For each escape: where its character ends in `text`, and how much longer the source is by then.
        self._ends, self._shifts = [0], [0]
        self.text = _ESCAPE.sub(self._decode, source)

    def _decode(self, escape: re.Match[str]) -> str:
        self._shifts.append(self._shifts[-1] + len(escape[0]) - 1)
        self._ends.append(escape.end() - self._shifts[-1])
        return str(json.loads(f'"{escape[0]}"'))

    def source_position(self, position: int) -> int:
        return position + self._shifts[bisect_right(self._ends, position) - 1]


def _finite(number: str) -> float:
    return value if math.isfinite(value := float(number)) else 0.0


# No size or spelling of a number stops a server from reading the strings beside it.
_DECODER = json.JSONDecoder(
    parse_int=lambda digits: int(digits) if len(digits) < 300 else _finite(digits),
    parse_float=_finite,
    parse_constant=_finite,
    strict=False,
)


def leniently_decoded(text: str) -> Any:
    """The JSON value of `text`, or `text` itself if it has none. Of duplicate keys the last wins, as in servers."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return text


def json_strings(text: str) -> Iterator[re.Match[str]] | None:
    """The strings of a JSON document, still escaped, as group 1. None if `text` is not JSON."""
    # llama.cpp's parser skips a byte order mark, stops at a NUL, and has no limit on depth.
    try:
        _DECODER.decode(text.removeprefix("\ufeff").partition("\0")[0])
    except ValueError:
        return None
    except RecursionError:
        pass
    return _STRING.finditer(text)


def ends_in_half_an_escape(text: str) -> bool:
    return _HALF_ESCAPE.search(text.rstrip()[-5:]) is not None


def short_escape(character: str) -> str:
    """The letter that stands for `character` after a backslash, or nothing."""
    return _SHORT.get(character, "")


def endings(character: str) -> list[str]:
    """Patterns of fixed width, one of which matches at the end of each way to write `character` in JSON."""
    last_unit = character.encode("utf-16-be", "surrogatepass")[-2:].hex()
    patterns = [re.escape(character), f"u(?i:{last_unit})"]
    return [*patterns, re.escape("\\" + _SHORT[character])] if character in _SHORT else patterns
