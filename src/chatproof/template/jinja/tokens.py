"""Splits a template into the same tokens as Jinja's lexer, and says where each one is.

The patterns are Jinja's own. Only the loop that applies them is ours, because Jinja's gives no offsets and takes most
of the time of a parse. tests/test_jinja_syntax.py compares the two.
"""

import re
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateSyntaxError
from jinja2 import lexer as jinja

from chatproof.support.errors import InputError

# Published templates have under 3,000. Parsing takes up to a second for this many.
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
    """Jinja's stream over a list. The parser asks it several questions for each token, so each answer is direct."""

    current: Any

    def __init__(self, tokens: list[Token]) -> None:
        end = Token(len(tokens), jinja.TOKEN_EOF, "", 0, 0)
        self.current, *self._following = [*tokens, end, end]
        self.name = self.filename = None

    def __bool__(self) -> bool:
        return self.current.type is not jinja.TOKEN_EOF

    def __next__(self) -> Any:
        token = self.current
        self.current = self._following[token.lineno]
        return token

    def look(self) -> Any:
        return self._following[self.current.lineno]

    def skip_if(self, expr: str) -> bool:
        token = self.current
        if expr != token.key and expr != token.type:
            return False
        self.current = self._following[token.lineno]
        return True

    def expect(self, expr: str) -> Any:
        token = self.current
        return token if self.skip_if(expr) else super().expect(expr)


def tokenize(lexer: jinja.Lexer, text: str) -> list[Token]:
    """For a text with Unix newlines. Errors carry no line, since it is the stock parser's that users see."""
    text = text.removesuffix("\n")
    tokens: list[Token] = []
    at, state = 0, "root"
    while match := lexer.rules[state][0].pattern.match(text, at):
        if state != "comment_begin" and (data := _text_before_tag(match)):
            tokens.append(Token(len(tokens), "data", data, at, at + len(data)))
        at, state = match.end(), match.lastgroup or "root"
        if state in ("block_begin", "variable_begin"):
            tokens.append(Token(len(tokens), state, match[state], match.start(state), at))
            _finish_tag(lexer, text, tokens)
            at, state = tokens[-1].end, "root"
        _check_count(tokens)
    if at < len(text):
        if state != "root":
            raise TemplateSyntaxError("a comment or a raw block has no end", 0)
        tokens.append(Token(len(tokens), "data", text[at:], at, len(text)))
    _check_count(tokens)
    return tokens


def _check_count(tokens: list[Token]) -> None:
    if len(tokens) > _MOST_TOKENS:
        raise TooLong(f"a template of more than {_MOST_TOKENS:,} tokens is not parsed")


def _finish_tag(lexer: jinja.Lexer, text: str, tokens: list[Token]) -> None:
    """Adds the rest of the tag that the last token opens. A tag can end only outside all brackets."""
    closing: Any = lexer.rules[tokens[-1].type][0]
    end = tokens[-1].end
    unclosed: list[str] = []
    for index in range(len(tokens), _MOST_TOKENS + 1):  # Past that, the caller refuses the template.
        if not (match := _INSIDE_TAG.match(text, end)):
            raise TemplateSyntaxError("a tag has a stray character or no end", 0)
        kind = match.lastgroup or ""
        spelling, end = match[kind], match.end()
        start = end - len(spelling)
        if kind == "name" and spelling.isidentifier():
            tokens.append(Token(index, "name", spelling, start, end, "name:" + spelling))
        elif kind == "operator":
            # Every end of a tag starts like an operator.
            if not unclosed and (last := closing.pattern.match(text, start)):
                tokens.append(Token(index, closing.tokens, last[0], start, last.end()))
                return
            if spelling in _CLOSER_OF:
                unclosed.append(_CLOSER_OF[spelling])
            elif spelling in ")]}" and (not unclosed or unclosed.pop() != spelling):
                raise TemplateSyntaxError("a bracket closes nothing", 0)
            tokens.append(Token(index, jinja.operators[spelling], spelling, start, end))
        elif kind == "string" and "\\" not in spelling:
            tokens.append(Token(index, "string", spelling[1:-1], start, end))
        else:  # Jinja reads numbers and escapes, and refuses what is not a name.
            [converted] = lexer.wrap([(0, kind, spelling)])
            tokens.append(Token(index, converted.type, converted.value, start, end))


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
