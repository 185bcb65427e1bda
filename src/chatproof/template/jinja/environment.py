"""The environment that Transformers renders chat templates in."""

import json
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from chatproof.template.jinja.syntax import DIALECT, GENERATION

_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_FIELDS = frozenset({"first", "last", "index", "index0", "length"})
#: The sandbox allows these, after a dozen checks each time.
_TEXT_METHODS = frozenset({"startswith", "endswith", "strip", "lstrip", "rstrip", "split"})
_CHANGES = frozenset({"append", "extend", "insert", "pop", "update"})
#: Transformers stops a template that changes a list, and llama.cpp does not. Set this to render as llama.cpp does.
may_change_containers: ContextVar[bool] = ContextVar("may_change_containers", default=False)


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
    *,
    default: Any = None,
) -> str:
    options = {"ensure_ascii": ensure_ascii, "indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, default=default, **options)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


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


class ChatEnvironment(ImmutableSandboxedEnvironment):
    code_generator_class = _Compiler

    def __init__(self, clock: Callable[[], datetime] = datetime.now, **options: Any) -> None:
        super().__init__(**DIALECT, **options)
        self.filters.update({"tojson": to_json, GENERATION: lambda text: text})
        self.globals.update(raise_exception=_raise_exception, strftime_now=lambda form: clock().strftime(form))

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if attr in _CHANGES and type(obj) in (list, dict) and may_change_containers.get():
            return True
        return super().is_safe_attribute(obj, attr, value)

    def getattr(self, obj: Any, attribute: str) -> Any:
        # The sandbox's own path raises and catches an exception for every key that a message lacks.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is str and attribute in _TEXT_METHODS:
            return getattr(obj, attribute)
        # On `loop` and namespaces, the sandbox's dozen checks stop only private names and string methods.
        if type(obj) in (Namespace, LoopContext) and not attribute.startswith("_"):
            value = getattr(obj, attribute, None)
            if value is not None and not callable(value):
                return value
        return super().getattr(obj, attribute)
