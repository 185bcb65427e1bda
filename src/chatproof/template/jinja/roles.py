"""The roles that a template knows."""

import re
from collections.abc import Iterable, Iterator

from jinja2 import nodes

_WORD = re.compile(r"[A-Za-z][\w-]*")


def named_roles(tests: Iterable[nodes.Compare]) -> Iterator[str]:
    """The words that these tests compare a message's role with, as in `message.role in ["tool", "observation"]`."""
    for test in tests:
        operands = [test.expr, *(operand.expr for operand in test.ops)]
        if any(map(_is_role, operands)):
            for operand in operands:
                for item in operand.items if isinstance(operand, nodes.List | nodes.Tuple) else [operand]:
                    if isinstance(item, nodes.Const) and isinstance(item.value, str) and _WORD.fullmatch(item.value):
                        yield item.value


def _is_role(node: nodes.Node | None) -> bool:
    match node:
        case nodes.Name(name="role") | nodes.Getattr(attr="role") | nodes.Getitem(arg=nodes.Const(value="role")):
            return True
        case nodes.Call(node=nodes.Getattr(attr="get"), args=[nodes.Const(value="role"), *_]):
            return True
        case nodes.Filter(node=inner) | nodes.Call(node=nodes.Getattr(node=inner)):
            return _is_role(inner)
    return False
