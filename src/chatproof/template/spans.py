"""A template's syntax tree, and places in its text."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from jinja2 import nodes

from chatproof.model.surface import with_unix_newlines


class Span(NamedTuple):
    """Offsets into the template after CRLF and CR become LF, as they do in Jinja's lexer."""

    start: int
    end: int


class Tree(ABC):
    """A template in any language, as Jinja's syntax tree with spans into the template's own text."""

    text: str
    tree: nodes.Template
    #: The places where the tree does not say exactly what the text does, each with a phrase that names it.
    gaps: dict[nodes.Node, str]

    @abstractmethod
    def span(self, node: nodes.Node) -> Span: ...

    @cached_property
    def all_nodes(self) -> list[nodes.Node]:
        return list(walk(self.tree))

    def source_of(self, node: nodes.Node) -> str:
        return self.text[slice(*self.span(node))]


def walk(root: nodes.Node, is_leaf: Callable[[nodes.Node], bool] | None = None) -> Iterator[nodes.Node]:
    """Every node in source order. Iterative, since a chain of `+` is as deep as it is long."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        if is_leaf is None or not is_leaf(node):
            for name in reversed(node.fields):
                child = getattr(node, name)
                if type(child) is str or not child:  # Most fields are one of these, and `isinstance` is slow on nodes.
                    continue
                if type(child) is list:
                    stack += [item for item in reversed(child) if isinstance(item, nodes.Node)]
                elif isinstance(child, nodes.Node):
                    stack.append(child)


class Lines:
    """Offsets to 1-based lines and columns."""

    def __init__(self, text: str) -> None:
        self.lines = with_unix_newlines(text).split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self.lines[:-1])]

    def locate(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1
