"""Places in a template's text."""

from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple, Protocol

from jinja2 import nodes

from chatproof.model.surface import with_unix_newlines


class Span(NamedTuple):
    """Offsets into the template after CRLF and CR become LF, as they do in Jinja's lexer."""

    start: int
    end: int


class Tree(Protocol):
    """A template in any language, as Jinja's syntax tree with spans into the template's own text."""

    @property
    def text(self) -> str: ...

    @property
    def tree(self) -> nodes.Template: ...

    @property
    def all_nodes(self) -> list[nodes.Node]: ...

    @property
    def gaps(self) -> Mapping[nodes.Node, str]:
        """The places where the tree does not say exactly what the text does."""

    def span(self, node: nodes.Node) -> Span: ...

    def source_of(self, node: nodes.Node) -> str: ...


class Lines:
    """Offsets to 1-based lines and columns."""

    def __init__(self, text: str) -> None:
        self.lines = with_unix_newlines(text).split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self.lines[:-1])]

    def locate(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1
