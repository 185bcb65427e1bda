"""The `go ...` filters that a lowered template calls: Go's and Ollama's functions, on Go's values."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from chatproof.template.go import encoding, printing, types
from chatproof.template.go.values import Byte, Failure, List, Map, Nested, Struct, Unsupported, decoded, type_of

_TYPESCRIPT = {"integer": "number", "array": "any[]", "object": "Record<string, any>"}
_TYPESCRIPT |= {name: name for name in ("string", "number", "boolean", "null")}
_ORDERS = {"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge}
_NIL_FIELD = "a field of nil, where Go fails or not depending on where the nil came from"


def _family(value: Any) -> str:
    return types.INT if isinstance(value, Byte) else type_of(value)


def _is_nil(value: Any) -> bool:
    return value is None or getattr(value, "is_nil", False) or (isinstance(value, Nested) and not value)


def _equal(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return _is_nil(left) and _is_nil(right)
    if type_of(left) == type_of(right) == "message":
        return left is right  # Messages are pointers.
    is_scalar = [isinstance(each, str | int | float) for each in (left, right)]
    if not any(is_scalar):
        raise Unsupported("a comparison of two lists, maps or structs")
    if _family(left) != _family(right):
        raise Failure(f"cannot compare {type_of(left)} with {type_of(right)}")
    return bool(left == right)


def compare(left: Any, name: str, right: Any) -> bool:
    """Gives what Jinja's operator of that name gives, but fails where Go fails."""
    if name == "in":
        return any(_equal(left, each) for each in right)
    if name not in _ORDERS:
        return _equal(left, right) == (name == "eq")
    if _family(left) != _family(right) or _family(left) not in (types.INT, types.FLOAT, types.STRING):
        raise Failure(f"cannot order {type_of(left)} and {type_of(right)}")
    return bool(_ORDERS[name](left, right))


def member(owner: Any, name: str) -> Any:
    """A struct's field, by its name in the lowered tree."""
    if owner is None:
        raise Unsupported(_NIL_FIELD)
    if not isinstance(owner, Struct) or name not in owner.fields:
        raise Failure(f"{type_of(owner)} has no field {name}")
    return owner.fields[name]


def field(owner: Any, name: str) -> Any:
    """A map's key or a struct's field, by its name in Go."""
    if isinstance(owner, Map):
        return element(owner, name)
    found = types.member(type_of(owner), name)
    return member(owner, found.name if found else name.upper())


def _position(value: Any) -> int:
    if _family(value) != types.INT or value < 0:
        raise Failure("an index is negative, or is not an integer")
    return int(value)


def element(subject: Any, *keys: Any) -> Any:
    if subject is None:
        raise Failure("cannot index nil")
    for key in keys:
        if isinstance(subject, Map) and isinstance(key, str):
            zero = decoded(types.MAPS.get(subject.type, types.ANY), None)
            subject = subject.entries.get(key, zero)
        elif isinstance(subject, str | List) and _position(key) < len(subject):
            subject = Byte(ord(subject[key])) if isinstance(subject, str) else subject.items[key]
        else:
            raise Failure(f"this {type_of(subject)} has no such index")
    return subject


def _slice(subject: Any, *bounds: Any) -> str | List:
    if not isinstance(subject, str | List):
        raise Failure(f"cannot slice {type_of(subject)}")
    start, stop, *_ = *map(_position, bounds), len(subject)
    if start <= stop > len(subject) and isinstance(subject, List) and not subject.is_full and not subject.is_nil:
        raise Unsupported("a slice that reaches past the end of a list")
    if not start <= stop <= len(subject):
        raise Failure("a slice is out of range")
    if isinstance(subject, str):
        return subject[start:stop]
    return List(subject.type, subject.items[start:stop], subject.is_nil, subject.is_full and stop == len(subject))


def _length(subject: Any) -> int:
    if not isinstance(subject, str | List | Map):
        raise Failure(f"{type_of(subject)} has no length")
    return len(subject)


def _pairs(over: Any, has_key: bool = True) -> Iterable[tuple[Any, Any]]:
    if isinstance(over, Map):
        return over.pairs()
    if isinstance(over, List) or over is None:
        return enumerate(over or ())
    if _family(over) == types.INT and not has_key:
        return ((None, type(over)(number)) for number in range(over))
    if isinstance(over, Nested) and not over:
        raise Unsupported("a loop over a nil pointer")
    raise Failure(f"range cannot go over {type_of(over)}")


def _runs(over: Any) -> bool:
    return any(True for _ in _pairs(over, False))


def _typescript(value: Any) -> str:
    if type_of(value) != "property":
        return "any"
    alternatives = [_typescript(each) for each in value.fields["anyOf"]]
    return " | ".join(alternatives or [_TYPESCRIPT.get(name, "any") for name in value.fields["type"]]) or "any"


def _string(value: Any, style: str) -> str:
    if style == "method" and value is None:
        raise Unsupported(_NIL_FIELD)
    return _typescript(value) if style == "typescript" else printing.shown(value, style)


def _serialized(value: Any, as_go_source: bool = False) -> str:
    return printing.shown(value, "%q") if as_go_source else encoding.to_json(value)


def _strings_only(*values: Any) -> Any:
    if not all(isinstance(each, str) for each in values):
        raise Failure("a function that takes strings was given something else")
    return values[0]


def _unsupported(what: str, *_: Any) -> NoReturn:
    raise Unsupported(what)


FILTERS: dict[str, Callable[..., Any]] = {
    # The analysis reads these as it reads Jinja's filters of the same names, subscripts, comparisons and escapes.
    "go string": _string,
    "go length": _length,
    "go tojson": _serialized,
    "go format": lambda form, *arguments: printing.sprintf(_strings_only(form), *arguments),
    "go items": _pairs,
    "go index": element,
    "go slice": _slice,
    "go eq": lambda left, *others: compare(left, "in", others),
    "go ne": lambda left, right: compare(left, "ne", right),
    "go html": encoding.for_html,
    # It takes these to depend on all of their inputs.
    "go root": lambda keys: Map(types.ROOT, {key: value for key, value in keys.items() if value is not None}),
    "go field": field,
    "go element": element,
    "go range": _pairs,
    "go runs": _runs,
    "go print": printing.sprint,
    "go date": _strings_only,
    "go toTypeScriptType": _typescript,
    "go js": encoding.for_javascript,
    "go urlquery": encoding.for_query,
    "go unsupported": _unsupported,
}
