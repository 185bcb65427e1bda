"""Operations on constants. A result can rule a branch out only if both engines are known to compute it alike."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.values import (
    BLANK,
    FALSE,
    MISSING,
    NONE,
    NOTHING,
    TRUE,
    Const,
    List,
    Map,
    Reads,
    Unknown,
    Value,
    join,
    of,
    under,
)
from chatproof.template.jinja.agreement import engines_agree
from chatproof.template.jinja.fold import UNDEFINED, Exhausting, Fails, NotFolded, fold, size_of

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


def folded(
    ledger: Ledger,
    name: str,
    operands: Sequence[Value],
    node: Node,
    keywords: dict[str, Value] | None = None,
    only_agreed: bool = False,
) -> Value | None:
    """The operation on every combination of constant operands. None if they are not all constants."""
    inputs = [*operands, *keywords.values()] if keywords else operands
    for value in inputs:
        for case in value:
            if type(case.shape) not in (Const, List, Map):
                return None
    if not 0 < prod(map(len, inputs)) <= _MOST_COMBINATIONS:
        return None
    results = []
    try:
        for cases in product(*inputs):
            constants = [_concrete(ledger, case.shape) for case in cases]
            named = dict(zip(keywords or (), constants[len(operands) :], strict=True))
            result = _one(ledger, name, constants[: len(operands)], named, node, only_agreed)
            known, causes = (NOTHING.union(*[case[part] for case in cases]) for part in (1, 2))
            results.append(under(result, known, causes))
    except NotFolded as reason:
        if isinstance(reason, Exhausting):
            ledger.exhausting[node] = "builds an enormous value"
        return None
    return join(*results)


def _one(
    ledger: Ledger, name: str, operands: list[Any], keywords: dict[str, Any], node: Node, only_agreed: bool
) -> Value:
    try:
        result = fold(name, operands, keywords)
    except Fails:
        # Another engine may carry on, but it can make nothing of none or undefined.
        # A filter may fail here only because we do not take its arguments.
        has_arguments = name.isidentifier() and (len(operands) > 1 or keywords)
        if (operands[0] is None or operands[0] is UNDEFINED) and not has_arguments:
            return BLANK
        raise NotFolded from None
    ledger.spend(1 + (size_of(result) >> 7) + (len(result) if isinstance(result, list) else 0))
    if not keywords and engines_agree(name, operands, result):
        return literal(result, node)
    if only_agreed:
        raise NotFolded
    # Python's result goes in the inventory, but any decision on it is a decision on the engine.
    return of(Unknown([literal(result, node)], ledger.latent(Reads.ENGINE, node, name.lstrip("."))))
