"""A template as the render check first runs it: without tracing, and with its own markers renamed."""

import secrets
from functools import lru_cache, partial
from typing import Any

from jinja2 import Template, Undefined, nodes

from chatproof.model.markers import Markers
from chatproof.template.jinja.environment import ChatEnvironment, to_json

# Random, so that no request can spell a renamed marker.
_TAG = f"~{secrets.token_hex(6)}"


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
