"""A Go template as a Jinja syntax tree that means the same, with spans into the Go source."""

import re
from bisect import bisect_left

from jinja2 import nodes

from chatproof.model.surface import with_unix_newlines
from chatproof.template.go.calling import as_ollama_runs
from chatproof.template.go.parser import GoSyntaxError, parse
from chatproof.template.go.statements import Statements
from chatproof.template.spans import Span, Tree


class Lowered(Tree):
    """Raises GoSyntaxError if the source does not parse."""

    def __init__(self, source: str) -> None:
        self.text = with_unix_newlines(source)
        definitions = parse(source)
        try:
            self.convention, definitions = as_ollama_runs(definitions, len(source))
            statements = Statements(definitions, not self.convention.takes_messages)
            self.tree = statements.template(Span(0, len(source)))
        except RecursionError:
            raise GoSyntaxError("the Go template nests too deeply to analyse") from None
        self.gaps = statements.build.gaps
        self._spans = statements.build.spans
        self._dropped = [match.start() for match in re.finditer("\r\n", source)]

    def span(self, node: nodes.Node) -> Span:
        """Go keeps the CR of a CRLF, and `text` does not."""
        return Span(*(offset - bisect_left(self._dropped, offset) for offset in self._spans[node]))
