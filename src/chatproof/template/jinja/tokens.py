"""Splits a template into the same tokens as Jinja's lexer, and says where each one is.

The patterns are Jinja's own. Only the loop that applies them is ours, because Jinja's gives no offsets and takes most
of the time of a parse. tests/test_jinja_syntax.py compares the two.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateSyntaxError
from jinja2 import lexer as jinja

from chatproof.support.errors import InputError

# Published templates have under 3,000. Jinja's parser takes a second or two for this many.
_MOST_TOKENS = 120_000

_NAME = jinja.name_re  # type: ignore[attr-defined]
# A name can match digits, so numbers come first. No other two of these can start with the same character.
_INSIDE_TAG = re.compile(
    rf"""\s*(?:
        (?P<operator>{jinja.operator_re.pattern})
      | (?P<string>(?s:{jinja.string_re.pattern}))
      | (?=\d) (?: (?P<float>(?i:{jinja.float_re.pattern})) | (?P<integer>(?i:{jinja.integer_re.pattern})) )
      | (?P<name>{_NAME.pattern})
    )""",
    re.VERBOSE,
)
_CLOSER_OF = {"(": ")", "[": "]", "{": "}"}


class TooLong(InputError):
    """The template has too many tokens to parse in reasonable time."""


@dataclass(slots=True)
class Token:
    """Stands in for Jinja's token."""

    #: The token's index. Jinja's parser copies this field into the nodes that it makes.
    lineno: int
    type: str
    value: Any
    start: int
    end: int
    #: How the parser asks for this very token, as in "name:endif".
    key: str = ""

    def test(self, wanted: str) -> bool:
        return wanted == self.key or wanted == self.type

    def test_any(self, *wanted: str) -> bool:
        return self.key in wanted or self.type in wanted


class Stream(jinja.TokenStream):
    def skip_if(self, expr: str) -> bool:
        """The parser asks this several times for each operand, and the answer is nearly always no."""
        return self.current.test(expr) and super().skip_if(expr)


class Tokenizer:
    """For a text with Unix newlines. It reads no further than the parser asks, so the first fault is the one raised."""

    def __init__(self, lexer: jinja.Lexer, text: str) -> None:
        self._lexer, self._text = lexer, text.removesuffix("\n")
        self._at = 0
        self.tokens: list[Token] = []

    def __iter__(self) -> Iterator[Token]:
        tokens = self.tokens
        for token in self._template():
            if len(tokens) > _MOST_TOKENS:
                raise TooLong(f"a template of more than {_MOST_TOKENS:,} tokens is not parsed")
            tokens.append(token)
            yield token

    def _template(self) -> Iterator[Token]:
        text, tokens, state = self._text, self.tokens, "root"
        while self._at < len(text):
            start = self._at
            match = self._lexer.rules[state][0].pattern.match(text, start)
            if match is None:
                if state != "root":
                    raise TemplateSyntaxError("a comment or a raw block has no end", 0)
                yield Token(len(tokens), "data", text[start:], start, len(text))
                return
            self._at = match.end()
            if state != "comment_begin" and (data := _text_before_tag(match)):
                yield Token(len(tokens), "data", data, start, start + len(data))
            state = match.lastgroup or "root"
            if state in ("block_begin", "variable_begin"):
                yield Token(len(tokens), state, match[state], *match.span(state))
                yield from self._tag(self._lexer.rules[state][0])
                state = "root"

    def _tag(self, closing: Any) -> Iterator[Token]:
        """The rest of a tag, up to a match of Jinja's rule `closing` that is outside all brackets."""
        text, tokens, end = self._text, self.tokens, self._at
        unclosed: list[str] = []
        while match := _INSIDE_TAG.match(text, end):
            kind = match.lastgroup or ""
            start, end = match.span(kind)
            spelling = text[start:end]
            if kind == "operator":
                # Every end of a tag starts like an operator.
                if not unclosed and (last := closing.pattern.match(text, start)):
                    self._at = last.end()
                    yield Token(len(tokens), closing.tokens, last[0], start, self._at)
                    return
                if spelling in _CLOSER_OF:
                    unclosed.append(_CLOSER_OF[spelling])
                elif spelling in ")]}" and (not unclosed or unclosed.pop() != spelling):
                    break
                yield Token(len(tokens), jinja.operators[spelling], spelling, start, end)
            elif kind == "name" and spelling.isidentifier():
                yield Token(len(tokens), "name", spelling, start, end, "name:" + spelling)
            elif kind == "string" and "\\" not in spelling:
                yield Token(len(tokens), "string", spelling[1:-1], start, end)
            else:  # Jinja reads numbers and escapes, and refuses what is not a name.
                [converted] = self._lexer.wrap([(0, kind, spelling)])
                yield Token(len(tokens), kind, converted.value, start, end)
        raise TemplateSyntaxError("a tag has a stray character or no end", 0)


def _text_before_tag(match: re.Match[str]) -> str:
    """Without the whitespace that the tag strips, by its `-` or by `lstrip_blocks`."""
    text = match[1]
    if not text:
        return text
    sign = match[(match.lastindex or 0) + 1]  # The last group to close is the tag, and the next one is its sign.
    if sign == "-":
        return text.rstrip()
    if sign == "+" or match.lastgroup == "variable_begin":
        return text
    above, newline, indent = text.rpartition("\n")
    starts_line = newline or match.start() == 0 or match.string[match.start() - 1] == "\n"
    return above + newline if starts_line and indent.isspace() else text
