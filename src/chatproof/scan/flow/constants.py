"""Operations on constants."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.causes import NOTHING
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.shapes import Const, List, Map, Value
from chatproof.scan.flow.values import FALSE, MISSING, NONE, TRUE, join, of, under
from chatproof.template.jinja.fold import UNDEFINED, Exhausting, NotFolded, fold, size_of

_MOST_COMBINATIONS = 64


def literal(value: Any, node: Node) -> Value:
    if value is None or value is UNDEFINED:
        return NONE if value is None else MISSING
    if type(value) is bool:
        return TRUE if value else FALSE
    if isinstance(value, list | tuple):
        return of(List([literal(item, node) for item in value], exact=True))
    if isinstance(value, dict):
        keys = join(*[literal(key, node) for key in value])
        return of(Map({key: literal(item, node) for key, item in value.items()}, keys))
    return of(Const(value, node))


def _concrete(ledger: Ledger, shape: Any) -> Any:
    """The Python value that a shape stands for."""
    if type(shape) is Const:
        return shape.value
    is_list = type(shape) is List and shape.exact
    if not (is_list or (type(shape) is Map and not shape.base)) or shape.causes:
        raise NotFolded
    parts = shape.parts if is_list else list(shape.entries.values())
    ledger.spend(len(parts))
    if any(len(part) != 1 for part in parts):
        raise NotFolded
    items = [_concrete(ledger, part[0].shape) for part in parts]
    return items if is_list else dict(zip(shape.entries, items, strict=True))


def folded(ledger: Ledger, name: str, inputs: Sequence[Value], node: Node) -> Value | None:
    """The operation on every combination of constant inputs. None if they are not all constants."""
    for value in inputs:
        for case in value:
            if type(case.shape) not in (Const, List, Map):
                return None
    if not 0 < prod(map(len, inputs)) <= _MOST_COMBINATIONS:
        return None
    results = []
    try:
        for cases in product(*inputs):
            result = fold(name, [_concrete(ledger, case.shape) for case in cases])
            ledger.spend(1 + (size_of(result) >> 7) + (len(result) if isinstance(result, list) else 0))
            known = NOTHING.union(*[case.known for case in cases])
            causes = NOTHING.union(*[case.causes for case in cases])
            results.append(under(literal(result, node), known, causes))
    except NotFolded as reason:
        if isinstance(reason, Exhausting):
            ledger.exhausting[node] = "builds an enormous value"
        return None
    return join(*results)
