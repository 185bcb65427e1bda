"""Jinja that Transformers runs and llama.cpp does not. A test gives each of these to a real llama-server."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from jinja2 import Environment, nodes

from chatproof.template.jinja.syntax import Parsed
from chatproof.template.spans import Span

MISSING_FILTERS = """attr batch center count d e escape filesizeformat forceescape format groupby max min pprint random
    round striptags sum truncate unique urlencode urlize wordcount wordwrap xmlattr""".split()
MISSING_METHODS = """casefold center copy count cycle encode expandtabs find format index isalnum isalpha isdigit
    islower isnumeric isspace isupper ljust partition removeprefix removesuffix rfind rindex rjust rpartition
    splitlines swapcase zfill""".split()
#: By the kind of Jinja token, the spellings that stop llama.cpp from loading a template.
_UNPARSED = {
    "raw_begin": r".*",
    "block_begin": r".*\+",
    "block_end": r"\+.*",
    "operator": r"//|\*\*",
    "string": r"""(?:[^\\]|\\.)*?\\[^ntrbfv\\'"].*""",
}


class Obstacle(NamedTuple):
    spelling: str
    line: int
    #: The expression that fails when it is reached. None where the template does not even load.
    span: Span | None = None


def obstacles(parsed: Parsed) -> Iterator[Obstacle]:
    for line, kind, spelling in Environment().lex(parsed.text):
        if kind in _UNPARSED and re.fullmatch(_UNPARSED[kind], spelling, re.DOTALL):
            yield Obstacle(spelling.strip(), line)
    for node in parsed.all_nodes:
        is_fatal = isinstance(node, nodes.With | nodes.ExprStmt)
        if written := _spelling(node, parsed):
            span = parsed.span(node)
            yield Obstacle(written, 1 + parsed.text.count("\n", 0, span.start), None if is_fatal else span)


def _spelling(node: nodes.Node, parsed: Parsed) -> str | None:
    match node:
        case nodes.With():
            return "{% with %}"
        case nodes.ExprStmt():
            return "{% do %}"
        case nodes.Filter(node=nodes.Node(), name=name) if name in MISSING_FILTERS:
            return f"|{name}"
        case nodes.Call(node=nodes.Getattr(attr=name)) if name in MISSING_METHODS:
            return f".{name}()"
        case (
            nodes.Mod(left=nodes.Const(value=str()))
            | nodes.Call(node=nodes.Getattr(node=nodes.Const(value=str()), attr="join"))
            | nodes.Filter(name="map", args=[nodes.Const(), *_])
            | nodes.Call(node=nodes.Name(name="dict" | "cycler" | "joiner"))
            | nodes.Call(node=nodes.Getattr(attr="startswith" | "endswith"), args=[nodes.Tuple()])
            | nodes.Call(node=nodes.Getattr(attr="replace"), args=[_, _, _])
        ):
            return parsed.source_of(node)
        case nodes.Getitem(arg=nodes.Const()) if not parsed.source_of(node).endswith("]"):
            return parsed.source_of(node)
    return None
