"""Jinja's own tokens, with the place of each one, which Jinja's lexer does not give."""

from collections.abc import Iterator

from jinja2 import Environment
from jinja2.lexer import Token

from chatproof.support.errors import InputError
from chatproof.template.spans import Span

# Published templates have under 3,000. Parsing takes up to a second for this many.
_MOST_TOKENS = 120_000


class TooLong(InputError):
    """The template has too many tokens to parse in reasonable time."""


def tokenize(environment: Environment, text: str) -> tuple[list[Token], list[Span]]:
    """For a text with Unix newlines. A token's `lineno` is its index, which Jinja's parser copies into its nodes."""
    tokens: list[Token] = []
    spans: list[Span] = []
    start = end = 0

    def spellings() -> Iterator[tuple[int, str, str]]:
        nonlocal start, end
        for _, kind, spelling in environment.lex(text):
            # Jinja skips only white space, so each token is the next occurrence of its spelling.
            start = text.index(spelling, end)
            end = start + len(spelling)
            yield len(tokens), kind, spelling

    for token in environment.lexer.wrap(spellings()):
        tokens.append(token)
        spans.append(Span(start, end))
        if len(tokens) > _MOST_TOKENS:
            raise TooLong(f"a template of more than {_MOST_TOKENS:,} tokens is not parsed")
    return tokens, spans
