"""Compiles a template so that its literals, and all that is built from them, are Traced."""

from collections.abc import Callable
from datetime import datetime
from functools import lru_cache, wraps
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import Any, NamedTuple

from jinja2 import Template, TemplateSyntaxError, nodes
from jinja2.filters import do_indent, do_int, make_attrgetter
from jinja2.visitor import NodeTransformer

from chatproof.chat.types import request_int
from chatproof.guard.tracing import traced as t
from chatproof.guard.tracing.markup import Safe, escaped, safe
from chatproof.support.errors import InputError, OriginError
from chatproof.template.jinja.environment import ChatEnvironment, to_json
from chatproof.template.jinja.roles import named_roles
from chatproof.template.jinja.syntax import GENERATION

_CONCAT = "concatenation operator"
#: The sandbox allows these on any string, and its checks take longer than they do.
_STRING_METHODS = frozenset("startswith endswith split strip lstrip rstrip".split())
_UNFOLLOWED = "center filesizeformat pprint striptags title truncate urlencode urlize wordwrap xmlattr".split()


def _to_json(value: Any, *args: Any, **kwargs: Any) -> str:
    options = dict(zip(("ensure_ascii", "indent", "separators", "sort_keys"), args, strict=False), **kwargs)
    quote = encode_basestring_ascii if options.get("ensure_ascii") else encode_basestring
    text = to_json(value, *args, **kwargs)
    if options and not _is_layout(options):
        return t.derived(text, value, list(options.values()))
    return t.serialized(text, value, quote, bool(options.get("sort_keys")))


def _is_layout(options: dict[str, Any]) -> bool:
    """Whether a filter's options add only spaces and separators, and so nothing that could be a marker."""
    return not any(isinstance(leaf, str) and str.strip(leaf, " \t\n,:") for leaf in t.leaves(list(options.values())))


def _indent(text: Any, *args: Any, **kwargs: Any) -> Any:
    options = dict(zip(("width", "first", "blank"), args, strict=False), **kwargs)
    if not _is_layout(options):
        return _unfollowed(do_indent)(text, *args, **kwargs)
    if not isinstance(text, t.Traced):
        return do_indent(text, *args, **kwargs)
    result = do_indent(str.__str__(text), *args, **kwargs)
    found = t.aligned(str.__str__(result), text.splitlines())
    found = t.derived(result, text) if found is None else found
    return safe(found) if isinstance(text, Safe) else found


def _to_int(value: Any, *args: Any, **kwargs: Any) -> int:
    number = do_int(value, *args, **kwargs)
    [(_, origin)] = t.runs_of(t.derived("", value))
    return number if origin.vouched or type(number) is not int else request_int(number, origin.path)


def _replace(text: Any, old: Any, new: Any, count: int | None = None) -> str:
    subject = t.concat([t.printed(text)])
    return subject.replace(str(old), t.printed(new), -1 if count is None else count)


def _unfollowed(function: Callable[..., Any]) -> Callable[..., Any]:
    skipped = 1 if hasattr(function, "jinja_pass_arg") else 0

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(leaf, Safe) for leaf in t.leaves((args[skipped:], kwargs))):
            raise OriginError("the template filters text that it marked `safe`, which the guard cannot follow")
        return t.derived(str.__str__(function(*args, **kwargs)), args[skipped:], kwargs)

    return call


class _TracingEnvironment(ChatEnvironment):
    concat = staticmethod(t.concat)

    def __init__(self) -> None:
        super().__init__(finalize=t.printed, optimized=False)
        self.filters.update({name: _unfollowed(self.filters[name]) for name in _UNFOLLOWED})
        self.filters.update(
            {
                _CONCAT: lambda values: t.concat(map(t.printed, values)),
                GENERATION: lambda text: t.traced(
                    text, ((0, t.GENERATION_START), *t.runs_of(text), (0, t.GENERATION_END))
                ),
                "tojson": _to_json,
                "string": t.printed,
                "safe": safe,
                "e": escaped,
                "escape": escaped,
                "forceescape": lambda value: escaped(str(t.printed(value))),
                "int": _to_int,
                "indent": _indent,
                "replace": _replace,
                "join": self._join,
                "trim": lambda value, chars=None: t.printed(value).strip(chars),
            }
        )
        self.globals["strftime_now"] = lambda form: t.derived(datetime.now().strftime(form), form)

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is t.Traced and attribute in _STRING_METHODS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_string_method = (
            type(getattr(function, "__self__", None)) is t.Traced and function.__name__ in _STRING_METHODS
        )
        # Inside a loop or a block, Jinja adds keywords of its own to every call.
        if is_string_method and kwargs.keys() <= {"_loop_vars", "_block_vars"}:
            return function(*args)
        return super().call(context, function, *args, **kwargs)

    def _join(self, value: Any, d: Any = "", attribute: Any = None) -> str:
        items = value if attribute is None else map(make_attrgetter(self, attribute), value)
        return t.concat([t.printed(d)]).join(map(t.printed, items))

    def wrap_str_format(self, value: Any) -> Callable[..., str] | None:
        form = getattr(value, "__self__", None)
        if not isinstance(form, t.Traced) or value.__name__ not in ("format", "format_map"):
            return super().wrap_str_format(value)
        if isinstance(form, Safe):
            raise OriginError("the template formats text that it marked `safe`, which the guard cannot follow")
        sandboxed = super().wrap_str_format(getattr(str.__str__(form), value.__name__))
        assert sandboxed
        return lambda *args, **kwargs: t.formatted(form, lambda both: sandboxed(*both[0], **both[1]), (args, kwargs))


class _Literals(NodeTransformer):
    def __init__(self, environment: _TracingEnvironment, marks_numbers: bool) -> None:
        self.environment, self.marks_numbers = environment, marks_numbers
        self.names: dict[str, str] = {}

    def literal(self, text: str, node: nodes.Node) -> nodes.Node:
        name = self.names.setdefault(text, f"literal_{len(self.names)}")
        setattr(self.environment, name, t.written_by(t.TEMPLATE, text))
        return nodes.EnvironmentAttribute(name, lineno=node.lineno)

    def visit_Const(self, node: nodes.Const) -> nodes.Node:
        if self.marks_numbers and type(node.value) is int:
            setattr(self.environment, name := f"number_{node.value}", t.LiteralInt(node.value))
            return nodes.EnvironmentAttribute(name, lineno=node.lineno)
        return self.literal(node.value, node) if isinstance(node.value, str) else node

    def visit_TemplateData(self, node: nodes.TemplateData) -> nodes.Node:
        return self.literal(node.data, node)

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        # Jinja would print a constant number at compile time, without an origin.
        node.nodes = [
            nodes.Const(str(n.value), lineno=n.lineno) if isinstance(n, nodes.Const) else n for n in node.nodes
        ]
        return self.generic_visit(node)

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        if not isinstance(node.arg, nodes.Const):
            return self.generic_visit(node)
        node.node = self.visit(node.node)
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        operands = nodes.List([self.visit(operand) for operand in node.nodes], lineno=node.lineno)
        return nodes.Filter(operands, _CONCAT, [], [], None, None, lineno=node.lineno)

    def visit_ScopedEvalContextModifier(self, node: nodes.Node) -> nodes.Node:
        raise OriginError("the template uses `autoescape`, which the guard cannot follow; remove it")


class Compiled(NamedTuple):
    template: Template
    #: The roles that the template names.
    roles: frozenset[str]


@lru_cache(maxsize=32)
def compile_traced(source: str) -> Compiled:
    environment = _TracingEnvironment()
    try:
        tree = environment.parse(source)
        roles = frozenset(named_roles(tree.find_all(nodes.Compare)))
        tree = _Literals(environment, "%c" in source or ":c}" in source).visit(tree)
        template = environment.from_string(tree.set_environment(environment))
    except (TemplateSyntaxError, RecursionError, SyntaxError) as error:
        raise InputError(f"the chat template does not compile ({error}); correct it") from None
    template.globals = dict(template.globals)  # A ChainMap, which is slow to copy on every render.
    return Compiled(template, roles)
