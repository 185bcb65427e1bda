"""Text as a server reads it after decoding JSON or deleting switches, with the way back to each character's place."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache

from chatproof.chat.arguments import LENIENT_JSON

_SHORT = {'"': '"', "\\": "\\", "/": "/", "\b": "b", "\f": "f", "\n": "n", "\r": "r", "\t": "t"}
_ESCAPE = re.compile(r'\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u\w{4}|["\\/bfnrt])'.replace(r"\w", "[0-9a-fA-F]"))
_HALF_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{0,3})?\Z")
_SWITCH = re.compile("/(?:no_?)?think")
_HALF_SWITCHES = re.compile(r"(?:/(?:no?_?)?(?:t(?:h(?:in?)?)?)?)+\Z")
# The closing quote is optional. Otherwise the search would start again at each escaped quote of an unclosed string.
_STRING = re.compile(r'"([^"\\]*(?:\\.[^"\\]*)*)"?', re.DOTALL)


class Decoded:
    """`source` with each match of `pattern` replaced by one character, or by nothing."""

    def __init__(self, source: str, pattern: re.Pattern[str], replacement: Callable[[str], str]) -> None:
        # For each match: the first position in `text` that it moves, and how much longer the source is by then.
        self._starts, self._shifts = [0], [0]

        def replace(match: re.Match[str]) -> str:
            character = replacement(match[0])
            self._starts.append(match.start() - self._shifts[-1] + 1)
            self._shifts.append(self._shifts[-1] + len(match[0]) - len(character))
            return character

        self.text = pattern.sub(replace, source)

    def source_position(self, position: int) -> int:
        """Where in the source the character ends that ends at `position`."""
        return position + self._shifts[bisect_right(self._starts, position) - 1]


def with_escapes_decoded(source: str) -> Decoded:
    """The text need not be valid JSON, since some servers repair that."""
    return Decoded(source, _ESCAPE, _character)


@lru_cache(maxsize=1024)
def _character(escape: str) -> str:
    return str(json.loads(f'"{escape}"'))


def without_switches(source: str) -> Decoded:
    """Ollama's built-in renderers delete the words that turn reasoning on and off, out of any render check's sight."""
    return Decoded(source, _SWITCH, lambda _: "")


def without_half_switches(ending: str) -> str:
    """A text can end in the start of a switch, such as `/no_`, which is deleted once the next text completes it."""
    return _HALF_SWITCHES.sub("", ending)


def json_strings(text: str) -> Iterator[re.Match[str]] | None:
    """The strings of a JSON document, still escaped, as group 1. None if `text` is not JSON."""
    # llama.cpp's parser skips a byte order mark, stops at a NUL, and has no limit on depth.
    try:
        LENIENT_JSON.decode(text.removeprefix("\ufeff").partition("\0")[0])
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
