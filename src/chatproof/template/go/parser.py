"""Parses a Go template. It accepts what Ollama accepts, and evaluates nothing.

Python's packages for Go templates give no tree with spans, or do not run on every supported Python.
"""

from collections.abc import Callable
from itertools import islice
from typing import Any, NoReturn

from chatproof.support.errors import InputError
from chatproof.template.go import literals
from chatproof.template.go import syntax as go
from chatproof.template.go.lexer import Lexeme, Malformed, tokens
from chatproof.template.spans import Lines, Span

# Published templates have under 2,000.
_MOST_TOKENS = 60_000
_LITERALS: dict[str, Callable[[str], Any]] = {
    "string": literals.string_value,
    "character": literals.character_value,
    "number": literals.number_value,
}
_CONSTANTS = {"true": True, "false": False, "nil": None}
# What Go's bytes.TrimSpace removes. Python's own set also has four separator controls.
_BLANK = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


class GoSyntaxError(InputError):
    """The text is not a Go template that chatproof can read."""


def parse(source: str) -> dict[str, go.Body]:
    """Each template that the source defines, by name, with the main one under `MAIN`."""
    try:
        return _Parser(source).definitions()
    except Malformed as error:
        line = len(Lines(source[: error.offset]).lines)
        raise GoSyntaxError(f"the Go template does not parse (line {line}: {error})") from None
    except RecursionError:
        raise GoSyntaxError("the Go template nests too deeply to parse") from None


def _is_blank(body: go.Body) -> bool:
    return all(isinstance(node, go.Text) and not node.text.strip(_BLANK) for node in body)


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens = list(islice(tokens(source), _MOST_TOKENS))
        if self._tokens[-1].kind != "end of file":
            raise GoSyntaxError(f"a Go template of more than {_MOST_TOKENS:,} tokens is not parsed")
        self._at = 0
        self._defined: dict[str, go.Body] = {}
        self._variables = ["$"]
        self._in_range = False

    def _peek(self) -> Lexeme:
        """The next token that is not a space."""
        if self._tokens[self._at].kind == "space":
            self._at += 1
        return self._tokens[self._at]

    def _take(self, kind: str, text: str | None = None) -> Lexeme | None:
        token = self._peek()
        if token.kind != kind or text not in (None, token.text):
            return None
        self._at += 1
        return token

    def _expect(self, kind: str, text: str | None = None) -> Lexeme:
        return self._take(kind, text) or self._unexpected(self._peek())

    def _unexpected(self, token: Lexeme) -> NoReturn:
        raise Malformed(f"unexpected {repr(token.text[:30]) if token.text else token.kind}", token.span.start)

    def _since(self, start: int) -> Span:
        return Span(start, self._tokens[self._at - 1].span.end)

    def _next_keyword(self) -> str:
        """The word that opens the next action, if an action comes next."""
        ahead = [token for token in self._tokens[self._at : self._at + 3] if token.kind != "space"]
        return ahead[1].text if ahead[0].kind == "{{" and ahead[1].kind == "word" else ""

    def _keyword(self, word: str) -> None:
        self._expect("{{")
        self._expect("word", word)

    def definitions(self) -> dict[str, go.Body]:
        main = []
        while self._peek().kind != "end of file":
            if self._next_keyword() == "define":
                self._keyword("define")
                name = self._value(self._expect("string"))
                self._expect("}}")
                self._definition(name)
            else:
                main.append(self._statement())
        self._define(go.MAIN, tuple(main))
        return self._defined

    def _definition(self, name: str) -> None:
        outer = self._variables, self._in_range
        self._variables, self._in_range = ["$"], False
        self._define(name, self._body())
        self._end()
        self._variables, self._in_range = outer

    def _define(self, name: str, body: go.Body) -> None:
        if _is_blank(self._defined.get(name, ())):
            self._defined[name] = body
        elif not _is_blank(body):
            raise Malformed(f"{name[:30]!r} is defined twice", body[0].span.start)

    def _body(self) -> go.Body:
        body = []
        while self._next_keyword() not in ("end", "else"):
            body.append(self._statement())
        return tuple(body)

    def _end(self) -> None:
        self._keyword("end")
        self._expect("}}")

    def _statement(self) -> go.Node:
        if text := self._take("text"):
            return go.Text(text.span, text.text)
        keyword = self._next_keyword()
        start = self._expect("{{").span.start
        if keyword in ("if", "with", "range"):
            return self._control()
        if keyword in ("break", "continue") and self._in_range:
            self._expect("word")
            self._expect("}}")
            return go.Jump(self._since(start), keyword)
        if keyword in ("template", "block"):
            self._expect("word")
            name = self._value(self._expect("string"))
            pipeline = self._pipeline("}}")  # Go lets `template` go without one, and Ollama does not.
            invoke = go.Invoke(self._since(start), name, pipeline)
            if keyword == "block":
                self._definition(name)
            return invoke
        pipeline = self._pipeline("}}")
        return go.Action(self._since(start), pipeline)

    def _control(self) -> go.Control:
        word = self._expect("word")
        keyword, declared, was_in_range = word.text, len(self._variables), self._in_range
        pipeline = self._pipeline("}}", 2 if keyword == "range" else 1)
        self._in_range |= keyword == "range"
        body = self._body()
        self._in_range = was_in_range
        otherwise: go.Body | None = None
        is_chained = False
        if self._next_keyword() == "else":
            self._keyword("else")
            # `else if` and `else with` share the one `end`.
            if is_chained := keyword != "range" and self._peek()[:2] == ("word", keyword):
                otherwise = (self._control(),)
            else:
                self._expect("}}")
                otherwise = self._body()
        if not is_chained:
            self._end()
        del self._variables[declared:]
        return go.Control(Span(word.span.start, pipeline.span.end), keyword, pipeline, body, otherwise)

    def _targets(self, most: int) -> tuple[tuple[go.Variable, ...], bool]:
        targets: list[go.Variable] = []
        assigns = False
        while len(targets) < most:
            before = self._at
            variable = self._take("variable")
            sign = variable and (self._take(":=") or self._take("=") or self._take(","))
            if not variable or not sign:
                self._at = before
                if targets and not variable:
                    self._unexpected(self._peek())
                break
            targets.append(go.Variable(variable.span, variable.text))
            self._variables.append(variable.text)
            if sign.kind != ",":
                assigns = sign.kind == "="
                break
            if len(targets) == most:
                self._unexpected(sign)
        return tuple(targets), assigns

    def _pipeline(self, closing: str, most_targets: int = 1) -> go.Pipeline:
        start = self._peek().span.start
        targets, assigns = self._targets(most_targets)
        commands = [self._command()]
        while not self._take(closing):
            commands.append(self._command())
            if isinstance(first := commands[-1].words[0], go.Literal | go.Dot):
                raise Malformed("a value is piped into something that is not a function", first.span.start)
        return go.Pipeline(Span(start, commands[-1].span.end), tuple(commands), targets, assigns)

    def _command(self) -> go.Command:
        words = [self._operand()]
        while True:
            is_spaced = self._tokens[self._at].kind == "space"
            if self._take("|") or self._peek().kind in ("}}", ")"):
                return go.Command(Span(words[0].span.start, words[-1].span.end), tuple(words))
            if not is_spaced:
                self._unexpected(self._peek())
            words.append(self._operand())

    def _operand(self) -> go.Node:
        first = self._peek()
        owner = go.Dot(first.span) if first.kind == "field" else self._term()
        names = []
        while (token := self._tokens[self._at]).kind == "field":
            if first.kind == "dot" or isinstance(owner, go.Literal):
                self._unexpected(token)
            names.append(token.text[1:])
            self._at += 1
        return go.Fields(self._since(first.span.start), owner, tuple(names)) if names else owner

    def _term(self) -> go.Node:
        token = self._peek()
        self._at += 1
        if token.kind in _LITERALS:
            return go.Literal(token.span, self._value(token))
        if token.kind == "dot":
            return go.Dot(token.span)
        if token.kind == "(":
            inner = self._pipeline(")")
            return go.Pipeline(self._since(token.span.start), inner.commands, inner.targets, inner.assigns)
        if token.kind == "variable":
            if token.text not in self._variables:
                raise Malformed(f"the variable {token.text[:30]!r} is not declared", token.span.start)
            return go.Variable(token.span, token.text)
        if token.kind == "word" and token.text in _CONSTANTS:
            return go.Literal(token.span, _CONSTANTS[token.text])
        if token.kind == "word" and (token.text in go.BUILT_IN_FUNCTIONS or token.text in go.OLLAMA_FUNCTIONS):
            return go.Function(token.span, token.text)
        return self._unexpected(token)

    def _value(self, token: Lexeme) -> Any:
        try:
            return _LITERALS[token.kind](token.text)
        except ValueError:
            raise Malformed(f"{token.text[:30]!r} is not a valid {token.kind}", token.span.start) from None
