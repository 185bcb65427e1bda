"""A template as the render check first runs it: without tracing, and with its own markers renamed."""

import secrets
from functools import lru_cache, partial
from typing import Any

from jinja2 import Template, Undefined, nodes
from jinja2.compiler import CodeGenerator, Frame

from chatproof.model.markers import Markers
from chatproof.template.jinja.environment import ChatEnvironment, to_json

# Random, so that no request can spell a renamed marker.
_TAG = f"~{secrets.token_hex(6)}"
_LOOP_FIELDS = frozenset({"first", "last", "index", "index0", "length"})


def renamed_at(text: str, starts: list[int]) -> str:
    """`text` with a tag inside each of the markers that start at these positions."""
    for start in reversed(starts):
        text = text[: start + 1] + _TAG + text[start + 1 :]
    return text


def renamed(text: str, markers: Markers) -> str:
    return renamed_at(text, [match.start() for match in markers.overlapping(text)])


class _EmptyWhenAdded(Undefined):
    def __add__(self, other: Any) -> Any:
        return other

    __radd__ = __add__


class _Compiler(CodeGenerator):
    """A long conversation reads `message.role` and `loop.last` thousands of times, so those skip the sandbox's call."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        name = repr(node.attr)
        if hasattr(dict, node.attr):
            super().visit_Getattr(node, frame)
            return
        if isinstance(node.node, nodes.Name) and node.node.name == "loop" and node.attr in _LOOP_FIELDS:
            value, test = f"holder.{node.attr}", "is LoopContext"
        else:
            value, test = f"holder[{name}]", f"is dict and {name} in holder"
        self.write(f"({value} if type(holder := ")
        self.visit(node.node, frame)
        self.write(f") {test} else environment.getattr(holder, {name}))")


class _Environment(ChatEnvironment):
    """Like llama.cpp's engine, it adds an undefined value to a string, and writes what `map` gives as a JSON list."""

    code_generator_class = _Compiler

    def __init__(self) -> None:
        super().__init__(undefined=_EmptyWhenAdded)
        self.filters["tojson"] = partial(to_json, default=list)


@lru_cache(maxsize=64)
def plain_template(source: str, markers: Markers) -> Template:
    environment = _Environment()
    tree = environment.parse(source)
    for constant in tree.find_all(nodes.Const):
        if isinstance(constant.value, str):
            constant.value = renamed(constant.value, markers)
    for data in tree.find_all(nodes.TemplateData):
        data.data = renamed(data.data, markers)
    template = environment.from_string(tree)
    template.globals = dict(template.globals)  # A ChainMap, which is slow to copy on every render.
    return template
