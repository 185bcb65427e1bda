"""Parses a template, without compiling or evaluating any of it, and gives every node a source span."""

from collections.abc import Callable, Iterator
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.parser import Parser

from chatproof.model.surface import with_unix_newlines
from chatproof.support.errors import InputError
from chatproof.template.spans import Span, Tree, walk

#: The filter that a `{% generation %}` block parses to. A template cannot spell this name.
GENERATION = "generation block"


class GenerationTag(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        lineno = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        mark = nodes.Filter(None, GENERATION, [], [], None, None, lineno=lineno)
        # As in Transformers, the body is a macro of its own, which does not see an enclosing macro's `caller`.
        block = nodes.CallBlock(self.call_method("_run", lineno=lineno), [], [], body, lineno=lineno)
        return nodes.FilterBlock([block], mark, lineno=lineno)

    def _run(self, caller: Callable[[], str]) -> str:
        return caller()


DIALECT: dict[str, Any] = {
    "trim_blocks": True,
    "lstrip_blocks": True,
    "extensions": [GenerationTag, "jinja2.ext.loopcontrols", "jinja2.ext.do"],
}
_ENVIRONMENT = Environment(**DIALECT)
# Published templates have under 3,000. Parsing takes up to a second for this many.
_MOST_TOKENS = 120_000


class TooLong(InputError):
    """The template has too many tokens to parse in reasonable time."""


class Parsed(Tree):
    def __init__(self, source: str, label: str = "template") -> None:
        self.text = with_unix_newlines(source)
        self.gaps = {}
        try:
            try:
                parser = _SpanParser(self.text)
                self.tree = nodes.Template(parser.subparse(), lineno=1)
            except TemplateSyntaxError:
                raise _syntax_error(source, label) from None  # This parses again, and can meet the faults below.
        except InputError:
            raise
        except SyntaxError:  # Jinja takes the digits of any script for a float, and hands them to Python.
            raise InputError(f"{label}: a number has digits that Python cannot read; correct it") from None
        except (RecursionError, ValueError) as error:
            cause = "nests too deeply" if isinstance(error, RecursionError) else "holds an enormous number"
            raise InputError(f"{label}: the template {cause} to parse; do not use it") from None
        self._token_spans, self._extents = parser.spans, parser.extents
        self._spans: dict[nodes.Node, Span] = {}

    def span(self, node: nodes.Node) -> Span:
        """An expression's whole text, or the part of a statement that starts it."""
        if node not in self._spans:
            first, last = self._extents.get(node) or self._hull(node)
            self._spans[node] = Span(self._token_spans[first].start, self._token_spans[last].end)
        return self._spans[node]

    def _hull(self, node: nodes.Node) -> tuple[int, int]:
        extents = self._extents
        if isinstance(node, nodes.TemplateData):
            return node.lineno, node.lineno
        if isinstance(node, nodes.If | nodes.For):
            head = node.test or node.iter  # type: ignore[union-attr]
            return extents.get(head) or self._hull(head)
        indexes = [i for part in walk(node, extents.__contains__) for i in extents.get(part, ())]
        if not indexes or isinstance(node, nodes.Not | nodes.Neg | nodes.Filter | nodes.Stmt):
            indexes.append(node.lineno or 0)
        return min(indexes), max(indexes)


def _syntax_error(source: str, label: str) -> InputError:
    try:
        _ENVIRONMENT.parse(source)  # The stock parser's error has a line, where ours has a token index.
    except TemplateSyntaxError as error:
        label = f"{label}: line {error.lineno}: {str(error.message)[:300].rstrip('.')}"
    return InputError(f"{label}; this is not Jinja that chatproof can examine, so correct it or do not use it")


def _tokenize(text: str) -> tuple[list[Token], list[Span]]:
    """Jinja's own tokens for a text with Unix newlines, and the place of each, which its lexer does not give."""
    tokens: list[Token] = []
    spans: list[Span] = []
    start = end = 0

    def spellings() -> Iterator[tuple[int, str, str]]:
        nonlocal start, end
        for _, kind, spelling in _ENVIRONMENT.lex(text):
            # Jinja skips only white space, so each token is the next occurrence of its spelling.
            start = text.index(spelling, end)
            end = start + len(spelling)
            yield len(tokens), kind, spelling

    for token in _ENVIRONMENT.lexer.wrap(spellings()):
        tokens.append(token)
        spans.append(Span(start, end))
        if len(tokens) > _MOST_TOKENS:
            raise TooLong(f"a template of more than {_MOST_TOKENS:,} tokens is not parsed")
    return tokens, spans


class _SpanParser(Parser):
    """Jinja's nodes have only a line. Here a token's `lineno` is its index, and nodes record their extent."""

    def __init__(self, text: str) -> None:
        super().__init__(_ENVIRONMENT, "")
        tokens, self.spans = _tokenize(text)
        self.extents: dict[nodes.Node, tuple[int, int]] = {}
        self.stream = TokenStream([*tokens, Token(len(tokens), "eof", "")], None, None)

    def _ends_here(self, node: nodes.Expr, first: int) -> Any:
        self.extents[node] = (first, max(first, self.stream.current.lineno - 1))
        return node

    def _first(self, node: nodes.Expr | None) -> int:
        return self.extents.get(node, (node.lineno,))[0] if node else self.stream.current.lineno

    def parse_primary(self, with_namespace: bool = False) -> Any:
        first = self.stream.current.lineno
        return self._ends_here(super().parse_primary(with_namespace), first)

    def parse_subscript(self, node: nodes.Expr) -> Any:
        return self._ends_here(super().parse_subscript(node), self._first(node))

    def parse_call(self, node: nodes.Expr) -> Any:
        return self._ends_here(super().parse_call(node), self._first(node))

    def parse_test(self, node: nodes.Expr) -> Any:
        first, test = self._first(node), super().parse_test(node)
        if isinstance(test, nodes.Not):
            self._ends_here(test.node, first)
        return self._ends_here(test, first)

    def parse_filter(self, node: nodes.Expr | None, start_inline: bool = False) -> Any:
        first, result = self._first(node), super().parse_filter(node, start_inline)
        return result and self._ends_here(result, first)
