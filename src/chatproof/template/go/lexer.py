"""Splits a Go template into tokens, by the rules of Go's text/template."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from chatproof.template.spans import Span

_SPACE = " \t\r\n"
_OPEN = re.compile(r"\{\{(-[ \t\r\n])?")
_CLOSE = re.compile(r"\}\}|[ \t\r\n]-\}\}[ \t\r\n]*")
_NUMBER = r"""[+-]?(?:
    0[xX][0-9a-fA-F_]*(?:\.[0-9a-fA-F_]*)?(?:[pP][+-]?[0-9_]*)?
  | 0[oObB][0-9_]*
  | [0-9_]*(?:\.[0-9_]*)?(?:[eE][+-]?[0-9_]*)?
)i?"""
_INSIDE = re.compile(
    rf"""(?P<space>(?:(?![ \t\r\n]-\}}\}})[ \t\r\n])+)
    | (?P<sign>:=|[=|(),])
    | (?P<string>"(?:[^"\\\n]|\\[^\n])*"|`[^`]*`)
    | (?P<character>'(?:[^'\\\n]|\\[^\n])*')
    | (?P<number>(?=[0-9+-]|\.[0-9]){_NUMBER}(?:(?=[+-]){_NUMBER})?)
    | (?P<variable>\$\w*)
    | (?P<field>\.\w+)
    | (?P<dot>\.)
    | (?P<word>\w+)""",
    re.VERBOSE,
)
_NAMES = ("variable", "field", "dot", "word")
_AFTER_A_NAME = re.compile(r"[ \t\r\n.,|:()]|\}\}|\Z")


class Lexeme(NamedTuple):
    #: "text", "{{", "}}", "end of file", a sign such as ":=", or the name of a group in `_INSIDE`.
    kind: str
    text: str
    span: Span


class Malformed(Exception):
    """Go would refuse to parse the template."""

    def __init__(self, reason: str, offset: int) -> None:
        super().__init__(reason)
        self.offset = offset


def tokens(source: str) -> Iterator[Lexeme]:
    at = 0
    while opening := _OPEN.search(source, at):
        text = source[at : opening.start()]
        if text := text.rstrip(_SPACE) if opening[1] else text:
            yield Lexeme("text", text, Span(at, at + len(text)))
        at = opening.end()
        if source.startswith("/*", at):
            at = _after_comment(source, at)
            continue
        yield Lexeme("{{", "{{", Span(*opening.span()))
        while not (closing := _CLOSE.match(source, at)):
            token = _token_at(source, at)
            yield token
            at = token.span.end
        yield Lexeme("}}", "}}", Span(at, at + len(closing[0].rstrip(_SPACE))))
        at = closing.end()
    if at < len(source):
        yield Lexeme("text", source[at:], Span(at, len(source)))
    yield Lexeme("end of file", "", Span(len(source), len(source)))


def _after_comment(source: str, start: int) -> int:
    end = source.find("*/", start + 2)
    if end < 0 or not (closing := _CLOSE.match(source, end + 2)):
        raise Malformed("a comment does not end in */}}", start)
    return closing.end()


def _token_at(source: str, at: int) -> Lexeme:
    match = _INSIDE.match(source, at)
    if not match:
        raise Malformed(f"unexpected {source[at]!r}" if at < len(source) else "an action is not closed", at)
    kind = match.lastgroup or ""
    if kind in _NAMES and not _AFTER_A_NAME.match(source, match.end()):
        raise Malformed(f"unexpected {source[match.end()]!r}", match.end())
    return Lexeme(match[0] if kind == "sign" else kind, match[0], Span(*match.span()))
