"""Every filter, test, method, operator and global that Jinja has, with the kinds of operand on which each works.

Names and parameters come from Jinja and Python by introspection. Kinds are found by trying sample values.
"""

import inspect
import random
from collections import defaultdict
from collections.abc import Iterator, Sized
from copy import deepcopy
from functools import cache, partial
from typing import NamedTuple

from jinja2 import Undefined
from jinja2.compiler import operators

from chatproof.template.jinja.environment import ChatEnvironment

ENVIRONMENT = ChatEnvironment()
SAMPLES = {
    "text": "a b",
    "number": 2,
    "flag": True,
    "list": ["a b", "c"],
    "mapping": {"role": "user", "content": "a b"},
    "records": [{"role": "user", "content": "a b"}, {"role": "tool", "content": "c"}],
    "form": "%s {}",
    "key": "content",
    "filter": "upper",
    "test": "string",
    "comparison": "eq",
}
VALUES = ("text", "number", "flag", "list", "mapping", "records")
# These take their real parameters as *args and **kwargs, so introspection cannot tell.
_VARIADIC = {
    "map": [[(None, "filter")], [(None, "filter"), (None, "text")], [("attribute", "key")],
            [("attribute", "key"), ("default", "text")]],
    **{name: [[], [(None, "test")], [(None, "comparison"), (None, "text")]] for name in ("select", "reject")},
    **{name: [[(None, "key")], [(None, "key"), (None, "test")], [(None, "key"), (None, "comparison"), (None, "text")]]
       for name in ("selectattr", "rejectattr")},
}  # fmt: skip


class Form(NamedTuple):
    """One way to use an operation: `source` has a `@` for each of the operands."""

    source: str
    operands: tuple[str, ...]
    result: str


def _kind_of(value):
    if isinstance(value, Undefined) or value is None:
        return "flag"
    for kind, types in (("flag", bool), ("text", str), ("number", int | float), ("mapping", dict)):
        if isinstance(value, types):
            return kind
    if isinstance(value, Iterator | Sized):
        return "records" if any(isinstance(item, dict) for item in list(value)) else "list"
    return "text"


def _parameters(function, skipped):
    try:
        return list(inspect.signature(function).parameters.values())[skipped:]
    except ValueError:  # Some methods that are written in C have no signature.
        return [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]


def _arguments(chance, parameters):
    """A keyword, or None, and a kind for each argument of one call."""
    chosen, is_named = [], False
    for parameter in parameters:
        kind = "key" if parameter.name in ("attribute", "name") else chance.choice(("text", "number", *VALUES))
        if type(parameter.default) in (bool, int, str) and chance.random() < 0.8:
            kind = _kind_of(parameter.default)
        if parameter.kind is parameter.VAR_POSITIONAL:
            chosen += [(None, chance.choice((kind, "number"))) for _ in range(0 if is_named else chance.randrange(4))]
        elif parameter.kind is parameter.VAR_KEYWORD:
            chosen += [("content", kind)] * chance.randrange(2)
        elif parameter.default is not parameter.empty and chance.random() < 0.5:
            is_named = True
        else:
            is_named |= parameter.kind is parameter.KEYWORD_ONLY or chance.random() < 0.3
            chosen.append((parameter.name if is_named and parameter.kind != parameter.POSITIONAL_ONLY else None, kind))
    return chosen


def _method(name, receiver, *args, **kwargs):
    return getattr(receiver, name)(*args, **kwargs)


def _callables():
    """Each operation's name, its source, the kinds of its subject, its parameters and a way to run it."""
    context = ENVIRONMENT.from_string("").new_context()

    def run(call, name, subject, *args, **kwargs):
        return call(name, subject, args, kwargs, context)

    for table, call, source in (
        (ENVIRONMENT.filters, ENVIRONMENT.call_filter, "(@|{}(#))"),
        (ENVIRONMENT.tests, ENVIRONMENT.call_test, "(@ is {}(#))"),
    ):
        for name in filter(str.isidentifier, table):
            parameters = _parameters(table[name], 1 + hasattr(table[name], "jinja_pass_arg"))
            subjects = ("form",) if name == "format" else VALUES
            yield name, source.format(name), subjects, parameters, partial(run, call, name)
    for owner, kinds in ((str, ("text",)), (list, ("list", "records")), (dict, ("mapping",))):
        for name in (name for name in dir(owner) if name[0] != "_"):
            subjects = ("form",) if name == "format" else kinds
            yield f".{name}", f"@.{name}(#)", subjects, _parameters(getattr(owner(), name), 0), partial(_method, name)


def _tried(source, operands, run):
    try:
        return [Form(source, operands, _kind_of(run(*deepcopy([SAMPLES[kind] for kind in operands]))))]
    except Exception:
        return []


def _called(run, keywords, subject, *values):
    pairs = list(zip(keywords, values, strict=True))
    return run(subject, *[value for name, value in pairs if not name], **{name: v for name, v in pairs if name})


@cache
def forms():
    """The forms of each operation, by its name."""
    chance, found = random.Random(0), defaultdict(list)
    for name, source, subjects, parameters, run in _callables():
        for _ in range(150):
            arguments = chance.choice(_VARIADIC[name]) if name in _VARIADIC else _arguments(chance, parameters)
            written = source.replace("#", ", ".join(f"{keyword}=@" if keyword else "@" for keyword, _ in arguments))
            operands = (chance.choice(subjects), *[kind for _, kind in arguments])
            found[name] += _tried(written, operands, partial(_called, run, [keyword for keyword, _ in arguments]))
        # What fails on every sample may still work on other values.
        found[name] = found[name] or [Form(written, operands, "text")]
    signs = (*ENVIRONMENT.binop_table, *operators.values(), "~", "and", "or")
    shapes = [f"(@ {sign} @)" for sign in signs] + [f"({sign} @)" for sign in (*ENVIRONMENT.unop_table, "not")]
    shapes += ["@[@]", "@[@:]", "@[:@]", "@[@:@]", "@[::@]", "(@ if @ else @)", "(@ if @)", "(@ < @ < @)"]
    shapes += ["[@]", "[@, @]", "(@, @)", "{@: @}", "{@: @, @: @}", "dict(@)", "dict(content=@)", "namespace(a=@).a"]
    shapes += ["range(@)", "range(@, @)", "range(@, @, @)", "cycler(@, @).next()", "joiner(@)()", "lipsum(@)"]
    for shape in shapes:
        pieces = shape.split("@")
        source = "".join(f"{piece}v[{index}]" for index, piece in enumerate(pieces[:-1])) + pieces[-1]
        evaluate = ENVIRONMENT.compile_expression(source, undefined_to_none=False)
        for _ in range(150):
            usual = chance.choice(VALUES)
            operands = tuple(chance.choice((usual, usual, "number", "key", "form", *VALUES)) for _ in pieces[1:])
            found[shape] += _tried(shape, operands, lambda *values, evaluate=evaluate: evaluate(v=values))
    return dict(found)
