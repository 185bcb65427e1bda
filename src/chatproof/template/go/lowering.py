"""A Go template as a Jinja syntax tree that means the same, with spans into the Go source."""

import re
from bisect import bisect_left
from functools import cached_property

from jinja2 import nodes

from chatproof.model.surface import with_unix_newlines
from chatproof.template.go.calling import as_ollama_runs
from chatproof.template.go.parser import GoSyntaxError, parse
from chatproof.template.go.statements import Statements
from chatproof.template.jinja.syntax import walk
from chatproof.template.spans import Span


class Lowered:
    """Has all that the analysis reads of a parsed Jinja template. Raises GoSyntaxError if the source does not parse."""

    def __init__(self, source: str) -> None:
        self.text = with_unix_newlines(source)
        definitions = parse(source)
        try:
            self.convention, definitions = as_ollama_runs(definitions, len(source))
            statements = Statements(definitions, not self.convention.takes_messages)
            self.tree = statements.template(Span(0, len(source)))
        except RecursionError:
            raise GoSyntaxError("the Go template nests too deeply to analyse") from None
        #: What has no exact lowering, each with a phrase that names it.
        self.gaps: dict[nodes.Node, str] = statements.build.gaps
        self._spans = statements.build.spans
        self._dropped = [match.start() for match in re.finditer("\r\n", source)]

    @cached_property
    def all_nodes(self) -> list[nodes.Node]:
        return list(walk(self.tree))

    def span(self, node: nodes.Node) -> Span:
        """Go keeps the CR of a CRLF, and `text` does not."""
        return Span(*(offset - bisect_left(self._dropped, offset) for offset in self._spans[node]))

    def source_of(self, node: nodes.Node) -> str:
        return self.text[slice(*self.span(node))]
