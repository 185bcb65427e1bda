"""Places in a template's text."""

from bisect import bisect_right
from itertools import accumulate
from typing import NamedTuple

from chatproof.model.surface import with_unix_newlines


class Span(NamedTuple):
    """Offsets into the template after CRLF and CR become LF, as they do in Jinja's lexer."""

    start: int
    end: int


class Lines:
    """Offsets to 1-based lines and columns."""

    def __init__(self, text: str) -> None:
        self.lines = with_unix_newlines(text).split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self.lines[:-1])]

    def locate(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1
