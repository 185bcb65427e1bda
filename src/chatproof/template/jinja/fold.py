"""Our own evaluator for operations on constants. Each result is sized before it is built."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from jinja2 import Undefined, UndefinedError, nodes

#: The longest string or list that is built. A longer result is left unfolded.
LONGEST = 1 << 16
#: A result at least this long is a fault in itself.
EXHAUSTING = 10_000_000
UNDEFINED = Undefined()


class NotFolded(Exception):
    """The operation is not one that we fold, or it raises, or its result is too long to be worth building."""


class Exhausting(NotFolded):
    """Rendering would allocate or compute enough to stall a server."""


def size_of(value: Any) -> int:
    """Roughly the length of `value` in print. Stops counting past LONGEST, as lists can share their items."""
    if type(value) is str:
        return len(value)
    total, pending = 0, [value]
    while pending and total <= LONGEST:
        item = pending.pop()
        if isinstance(item, list | tuple | dict):
            pending += item.items() if isinstance(item, dict) else item
            total += 2 + len(item)
        else:
            total += item.bit_length() // 3 if isinstance(item, int) else len(str(item))
    return total


def _reserve(size: int) -> None:
    if size > LONGEST:
        raise Exhausting if size >= EXHAUSTING else NotFolded


def _multiply(left: Any, right: Any) -> Any:
    for sequence, count in ((left, right), (right, left)):
        if isinstance(sequence, str | list | tuple) and isinstance(count, int):
            _reserve(size_of(sequence) * count)
    return left * right


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        _reserve(base.bit_length() * exponent)
    return base**exponent


def _reserve_format(form: str, arguments: Any) -> None:
    widths = re.findall(r"(?:%(?:\([^()]*\))?|\{[^{}:]*:)[^{}%\d]{0,4}(\d*)\.?(\d*)", form)
    _reserve(sum(int(digits[:12] or 0) for pair in widths for digits in pair))
    if re.search(r"%[^%a-z]{0,9}\*|\{[^{}]*[.\[{]", form):
        raise NotFolded  # A width taken from an argument, or attribute access, which is never evaluated.
    _reserve(min(EXHAUSTING - 1, (form.count("%") + form.count("{")) * size_of(arguments)))


def _modulo(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        _reserve_format(left, right)
    return left % right


def _format(form: str, *args: Any) -> str:
    _reserve_format(form, args)
    return form.format(*args)


def _replace(text: Any, old: Any, new: Any, count: int | None = None) -> str:
    text, old, new = str(text), str(old), str(new)
    _reserve(text.count(old) * len(new))
    return str(text.replace(old, new, -1 if count is None else count))


def _join(items: Any, separator: Any = "") -> str:
    _reserve(len(items) * len(str(separator)))
    return str(separator).join(map(str, items))


def _item(container: Any, key: Any) -> Any:
    try:
        return container[key]
    except (LookupError, TypeError):
        if isinstance(key, str) and hasattr(container, key):
            raise NotFolded from None  # A method, which is not a constant.
        return UNDEFINED


def _on_text(name: str) -> Callable[..., Any]:
    return lambda text, *args: getattr(str(text), name)(*args)


# Operators, then filters, then methods (with a leading dot).
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add, "-": operator.sub, "*": _multiply, "/": operator.truediv, "//": operator.floordiv,
    "%": _modulo, "**": _power, "~": lambda a, b: f"{a}{b}",
    "eq": operator.eq, "lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge,
    "in": lambda a, b: a in b, "item": _item, "slice[]": lambda value, *bounds: value[slice(*bounds)],
    "length": len, "int": int, "trim": _on_text("strip"), "replace": _replace, "join": _join,
    "reverse": lambda items: items[::-1], "format": lambda form, *args: _modulo(str(form), args),
    **{name: _on_text(name) for name in ("lower", "upper", "capitalize", "title")},
    ".format": _format, ".replace": _replace,
    **{
        f".{name}": _on_text(name)
        for name in "strip lstrip rstrip lower upper title capitalize split startswith endswith".split()
    },
}  # fmt: skip


def fold(name: str, operands: Sequence[Any]) -> Any:
    operation = _OPERATIONS.get(name)
    if operation is None or any(size_of(item) > LONGEST for item in operands):
        raise NotFolded
    try:
        result = operation(*operands)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, UndefinedError):
        raise NotFolded from None
    if isinstance(result, complex) or (isinstance(result, int) and result.bit_length() > 512):
        raise NotFolded
    return result


def constant_of(node: nodes.Node, depth: int = 0) -> Any:
    """The value of an expression that is made only of literals, or None."""
    if isinstance(node, nodes.Const):
        return node.value
    if depth >= 32 or not isinstance(node, nodes.Concat | nodes.Add | nodes.Mul):
        return None
    result, *rest = (constant_of(child, depth + 1) for child in node.iter_child_nodes())
    try:
        for operand in rest:
            result = None if None in (result, operand) else fold(getattr(node, "operator", "~"), (result, operand))
    except NotFolded:
        return None
    return result
