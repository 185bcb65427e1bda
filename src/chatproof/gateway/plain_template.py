"""A template as the render check first runs it: without tracing, and with its own markers renamed."""

import secrets
from functools import lru_cache, partial
from typing import Any

from jinja2 import Template, Undefined, nodes

from chatproof.model.markers import Markers, break_at
from chatproof.template.jinja.environment import ChatEnvironment, to_json

# Random, so that no request can spell a renamed marker.
TAG = f"~{secrets.token_hex(6)}"


def renamed(text: str, markers: Markers) -> str:
    return break_at(text, [match.start() + 1 for match in markers.overlapping(text)], TAG)


class _EmptyWhenAdded(Undefined):
    def __add__(self, other: Any) -> Any:
        return other

    __radd__ = __add__


class _Environment(ChatEnvironment):
    """Like llama.cpp's engine, it adds an undefined value to a string, and writes what `map` gives as a JSON list."""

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
