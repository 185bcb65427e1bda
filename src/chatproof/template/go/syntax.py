"""The syntax tree of a Go template. Spans are offsets into the exact source, with its own line ends."""

from collections.abc import Iterator
from dataclasses import dataclass

from chatproof.template.spans import Span

#: The name under which the template's main text is kept, beside those that it defines.
MAIN = ""
BUILT_IN_FUNCTIONS = frozenset(
    "and or not eq ne lt le gt ge len index slice print printf println html js urlquery call".split()
)
OLLAMA_FUNCTIONS = frozenset({"json", "currentDate", "yesterdayDate", "toTypeScriptType"})


@dataclass(frozen=True, eq=False)
class Node:
    span: Span


@dataclass(frozen=True, eq=False)
class Literal(Node):
    #: None is `nil`.
    value: str | int | float | complex | None


@dataclass(frozen=True, eq=False)
class Dot(Node):
    pass


@dataclass(frozen=True, eq=False)
class Variable(Node):
    name: str


@dataclass(frozen=True, eq=False)
class Function(Node):
    name: str


@dataclass(frozen=True, eq=False)
class Fields(Node):
    """`.A.B`, `$x.A.B` or `(pipeline).A.B`."""

    owner: Node
    names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Command(Node):
    words: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Pipeline(Node):
    commands: tuple[Command, ...]
    #: The variables before `:=` or `=`.
    targets: tuple[Variable, ...] = ()
    #: True for `=`.
    assigns: bool = False


@dataclass(frozen=True, eq=False)
class Text(Node):
    text: str


@dataclass(frozen=True, eq=False)
class Action(Node):
    pipeline: Pipeline


@dataclass(frozen=True, eq=False)
class Control(Node):
    #: "if", "with" or "range".
    keyword: str
    pipeline: Pipeline
    body: tuple[Node, ...]
    otherwise: tuple[Node, ...] | None


@dataclass(frozen=True, eq=False)
class Jump(Node):
    #: "break" or "continue".
    keyword: str


@dataclass(frozen=True, eq=False)
class Invoke(Node):
    """`template`, or the call that `block` makes."""

    name: str
    pipeline: Pipeline


Body = tuple[Node, ...]


def walk(body: Body) -> Iterator[Node]:
    """Every node in source order, except the owner of a chain of fields, where Ollama's own walks do not look."""
    stack = list(reversed(body))
    while stack:
        node = stack.pop()
        yield node
        match node:
            case Control():
                stack += reversed([node.pipeline, *node.body, *(node.otherwise or ())])
            case Action() | Invoke():
                stack.append(node.pipeline)
            case Pipeline():
                stack += reversed(node.commands)
            case Command():
                stack += reversed(node.words)
