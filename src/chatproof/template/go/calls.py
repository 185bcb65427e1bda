"""Lowers a call to one of Go's or Ollama's functions, whose arguments are already lowered."""

import re
from functools import reduce

from jinja2 import nodes

from chatproof.template.go import access, types
from chatproof.template.go.builder import Builder, Value
from chatproof.template.go.types import BOOL, BYTE, COUNT, FLOAT, INT, NIL, STRING, Types, of
from chatproof.template.spans import Span

COMPARISONS = {"eq": "eq", "ne": "ne", "lt": "lt", "le": "lteq", "gt": "gt", "ge": "gteq"}
_EXACT_ARGUMENTS = {"not": 1, "len": 1, "json": 1, "toTypeScriptType": 1, "ne": 2, "lt": 2, "le": 2, "gt": 2, "ge": 2}
_LEAST_ARGUMENTS = {"and": 1, "or": 1, "eq": 2, "index": 1, "slice": 1, "printf": 1}
_PLAIN_VERB = re.compile(r"(%[svdq%])")


def call(build: Builder, span: Span, name: str, arguments: list[Value]) -> Value:
    count = len(arguments)
    if count != _EXACT_ARGUMENTS.get(name, count) or count < _LEAST_ARGUMENTS.get(name, 0):
        return build.failure(span, f"{name} has the wrong number of arguments")
    match name:
        case "and" | "or":
            kind = nodes.And if name == "and" else nodes.Or
            return reduce(lambda a, b: Value(build.make(kind, span, a.node, b.node), a.types | b.types), arguments)
        case "not":
            return Value(build.make(nodes.Not, span, arguments[0].node), of(BOOL))
        case "eq" | "ne" | "lt" | "le" | "gt" | "ge":
            return _comparison(build, span, name, arguments)
        case "len":
            return access.length(build, span, arguments[0])
        case "index" if count > 1:
            return reduce(lambda subject, key: access.index(build, span, subject, key), arguments)
        case "index":
            return Value(build.filter(span, "element", arguments[0].node), arguments[0].types)
        case "slice":
            return access.sliced(build, span, arguments[0], arguments[1:])
        case "print" | "println":
            return _print(build, span, name, arguments)
        case "printf":
            return _printf(build, span, arguments[0], arguments[1:])
        case "json":
            return Value(build.filter(span, "tojson", arguments[0].node), of(STRING))
        case "toTypeScriptType":
            return access.typescript_type(build, span, arguments[0])
        case "currentDate" | "yesterdayDate":
            return _date(build, span, name, arguments)
        case "html" | "js" | "urlquery":
            return Value(build.filter(span, name, _print(build, span, "escaped", arguments).node), of(STRING))
    return build.failure(span, "Ollama hands a template no function to call")


def _families(held: Types) -> set[str]:
    """Go compares integers of different types with each other, and no other pair of types."""
    return {INT if name in (COUNT, BYTE) else name for name in held}


def _comparison(build: Builder, span: Span, name: str, arguments: list[Value]) -> Value:
    first, *others = arguments
    left, right = _families(first.types), _families(others[0].types)
    is_ordering = name not in ("eq", "ne")
    if is_ordering:
        can_succeed = bool(left & right & {INT, FLOAT, STRING})
    else:
        can_succeed = bool(left & right) or NIL in left | right or not left | right <= {INT, FLOAT, STRING, BOOL}
    if left and right and not can_succeed:
        return build.failure(span, f"{name} cannot compare these types")
    # Go's equality is Jinja's on strings, numbers and booleans. It differs on lists, messages and nil.
    is_plain = all(each.is_a(types.ANY, INT, COUNT, BYTE) and each.types != of(NIL) for each in arguments)
    if not is_plain and not is_ordering:
        return Value(build.filter(span, name, *(each.node for each in arguments)), of(BOOL))
    if len(others) > 1:
        choices = build.make(nodes.List, span, [each.node for each in others])
        return Value(build.compare(span, first.node, "in", choices), of(BOOL))
    return Value(build.compare(span, first.node, COMPARISONS[name], others[0].node), of(BOOL))


def as_text(build: Builder, value: Value, style: str) -> nodes.Expr:
    """`style` says how Go spells a value that is not a string: as a verb of `printf` does, or as an action does."""
    if value.is_a(STRING):
        return value.node
    span = build.spans[value.node]
    return build.filter(span, "string", value.node, build.constant(span, style))


def _joined(build: Builder, span: Span, pieces: list[nodes.Expr]) -> Value:
    if len(pieces) > 1:
        return Value(build.make(nodes.Concat, span, pieces), of(STRING))
    return Value(pieces[0] if pieces else build.constant(span, ""), of(STRING))


def _print(build: Builder, span: Span, name: str, arguments: list[Value]) -> Value:
    """`print` puts a space between two values if neither is a string. `println` always does."""
    pieces: list[nodes.Expr] = []
    style = "escaped" if name == "escaped" else "%v"
    for position, value in enumerate(arguments):
        pair = arguments[position - 1], value
        if position and (name == "println" or not any(each.is_a(STRING) for each in pair)):
            if name != "println" and any(each.types & of(STRING, *[NIL] * (name == "escaped")) for each in pair):
                every = build.make(nodes.List, span, [each.node for each in arguments])
                return Value(build.filter(span, "print", every, build.constant(span, style)), of(STRING))
            pieces.append(build.constant(span, " "))
        pieces.append(as_text(build, value, style))
    if name == "println":
        pieces.append(build.constant(span, "\n"))
    return _joined(build, span, pieces)


def _printf(build: Builder, span: Span, form: Value, arguments: list[Value]) -> Value:
    if form.types and STRING not in form.types:
        return build.failure(span, "the format of printf is not a string")
    if isinstance(form.node, nodes.Const) and (pieces := _plain_pieces(build, form.node, arguments)) is not None:
        return _joined(build, span, pieces)
    return Value(build.filter(span, "format", form.node, *(each.node for each in arguments)), of(STRING))


def _plain_pieces(build: Builder, form: nodes.Const, arguments: list[Value]) -> list[nodes.Expr] | None:
    """The parts of a format that only puts its arguments between pieces of text. None for any other format."""
    pieces: list[nodes.Expr] = []
    waiting, text = list(reversed(arguments)), ""
    for part in _PLAIN_VERB.split(form.value):
        if part == "%%" or "%" not in part:
            text += part.replace("%%", "%")
        elif waiting and (piece := _plain_verb(build, part, waiting.pop())):
            pieces += [build.constant(build.spans[form], text)] if text else []
            pieces.append(piece)
            text = ""
        else:
            return None
    pieces += [build.constant(build.spans[form], text)] if text else []
    return None if waiting else pieces


def _plain_verb(build: Builder, verb: str, value: Value) -> nodes.Expr | None:
    """The analysis takes the text of an integer to be its digits, which is not so for every verb."""
    may_be_integer = not value.types.isdisjoint({INT, COUNT, BYTE})
    if verb == "%v" or (verb == "%s" and not may_be_integer) or (verb == "%d" and value.is_a(INT, COUNT)):
        return as_text(build, value, verb)
    if verb == "%q" and not may_be_integer:  # Quoting keeps all of a text, as JSON does.
        span = build.spans[value.node]
        return build.filter(span, "tojson", value.node, build.constant(span, True))
    return None


def _date(build: Builder, span: Span, name: str, arguments: list[Value]) -> Value:
    date: nodes.Expr = build.call(span, "strftime_now", build.constant(span, types.DATE_FORMATS[name]))
    # Ollama ignores the arguments, provided that they are strings.
    if not all(isinstance(each.node, nodes.Const) and each.is_a(STRING) for each in arguments):
        date = build.filter(span, "date", date, *(each.node for each in arguments))
    return Value(date, of(STRING))
