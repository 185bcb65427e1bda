"""Go's `fmt` package, for the values that a template can hold. What is not covered raises Unsupported."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from chatproof.template.go import types
from chatproof.template.go.encoding import quoted, to_json
from chatproof.template.go.values import (
    List,
    Map,
    Nested,
    Struct,
    Unsupported,
    from_characters,
    to_bytes,
    to_characters,
    type_of,
)

_DIRECTIVE = re.compile(r"%([-+# 0]*)(\*|[0-9]*)(?:\.(?=.)(\*|[0-9]*))?(?:\[([0-9]{1,6})\])?(.?)", re.DOTALL)
_WIDEST = 1_000_000
_SCALARS = (types.STRING, types.BOOL, types.INT, types.BYTE, types.FLOAT)
_BASES = {"v": "d", "d": "d", "b": "b", "o": "o", "x": "x", "X": "X"}


@dataclass(frozen=True)
class _Spec:
    verb: str = "v"
    flags: str = ""
    width: int = 0
    precision: int | None = None


def shown(value: Any, style: str = "%v") -> str:
    """`style` is a verb of `printf`, or "action" for `{{ value }}`, or "escaped" for an argument of `html`."""
    if style.startswith("%"):
        return _argument(value, _Spec(style[1]))
    return "<no value>" if value is None else _formatted(value, _Spec())


def sprint(values: list[Any], style: str) -> str:
    pieces, was_string = [], True
    for value in values:
        is_string = isinstance(value, str) or (value is None and style == "escaped")
        pieces.append(("" if is_string or was_string else " ") + shown(value, style))
        was_string = is_string
    return "".join(pieces)


def own_text(value: List | Map) -> str:
    """What the `String` method of one of Ollama's types returns."""
    if isinstance(value, Map):
        return "{}" if value.is_nil else to_json(value)
    if value.type == "tools":
        return to_json(value)
    return f"[{' '.join(value)}]" if len(value) > 1 else "".join(value)


def sprintf(form: str, *arguments: Any) -> str:
    used, is_reordered = 0, False

    def starred() -> int:
        nonlocal used
        used += 1
        number = arguments[used - 1] if used <= len(arguments) else None
        if not isinstance(number, int) or isinstance(number, bool) or abs(number) > _WIDEST:
            raise Unsupported("a bad width in printf")
        return number

    def directive(match: re.Match[str]) -> str:
        nonlocal used, is_reordered
        flags, width, precision, position, verb = match.groups()
        is_odd = not verb.isascii() or not (verb.isalpha() or verb == "%") or "#" in flags or verb in "pw"
        if is_odd or len(width) > 6 or len(precision or "") > 6:
            raise Unsupported(f"{match[0][:20]!a} in printf")
        columns = starred() if width == "*" else int(width or 0)
        digits = None if precision is None else starred() if precision == "*" else int(precision or 0)
        if digits is not None and digits < 0:
            raise Unsupported("a negative precision in printf")
        is_reordered |= position is not None
        is_in_range = position is None or 0 < int(position) <= len(arguments)
        if position and is_in_range:
            used = int(position) - 1
        if verb == "%":
            return "%"
        if not is_in_range or used >= len(arguments):
            return f"%!{verb}({'MISSING' if is_in_range else 'BADINDEX'})"
        used += 1
        return _argument(arguments[used - 1], _Spec(verb, flags + "-" * (columns < 0), abs(columns), digits))

    text = _DIRECTIVE.sub(directive, form)
    if used < len(arguments) and not is_reordered:
        text += f"%!(EXTRA {', '.join(_with_type(each, _Spec()) for each in arguments[used:])})"
    return text


def _type_name(value: Any) -> str:
    if type_of(value) not in _SCALARS:
        raise Unsupported("the name of one of Ollama's own types")
    return type_of(value)


def _with_type(value: Any, spec: _Spec) -> str:
    return "<nil>" if value is None else f"{_type_name(value)}={_formatted(value, replace(spec, verb='v'))}"


def _argument(value: Any, spec: _Spec) -> str:
    if spec.verb in "vq" and "+" in spec.flags and not (spec.verb == "v" and isinstance(value, str)):
        raise Unsupported(f"%+{spec.verb} in printf")
    if value is None:
        return _padded("<nil>", spec) if spec.verb in "vT" else f"%!{spec.verb}(<nil>)"
    if spec.verb == "T":
        return _string(_type_name(value), replace(spec, verb="s")) or ""
    return "&" * (type_of(value) == "message") + _formatted(value, spec)


def _formatted(value: Any, spec: _Spec) -> str:
    text: str | None
    match value:
        case None:
            return "<nil>"
        case Nested(entries=None) if spec == _Spec():
            return "<nil>"
        case Nested() | List(type="messages", items=[_, *_]):
            raise Unsupported("a value that Go prints as a memory address")
        case List() | Map() if value.type in types.SELF_PRINTING and spec.verb in "vsqxX":
            return _formatted(own_text(value), spec)
        case List(type="image") if spec.verb in "sqxX":
            return _formatted("".join(map(chr, value)), spec)
        case List():
            return "[" + " ".join(_formatted(item, spec) for item in value) + "]"
        case Map():
            return "map[" + " ".join(f"{_formatted(k, spec)}:{_formatted(v, spec)}" for k, v in value.pairs()) + "]"
        case Struct():
            return "{" + " ".join(_formatted(held, spec) for held in value.fields.values()) + "}"
        case str():
            text = _string(value, spec)
        case bool():
            text = _padded(str(value).lower(), spec) if spec.verb in "tv" else None
        case int():
            text = _integer(value, spec)
        case _:
            text = _float(value, spec)
    return f"%!{spec.verb}({_with_type(value, spec)})" if text is None else text


def _padded(string: str, spec: _Spec) -> str:
    missing = spec.width - len(to_characters(string))
    return string + " " * missing if "-" in spec.flags else ("0" if "0" in spec.flags else " ") * missing + string


def _string(string: str, spec: _Spec) -> str | None:
    """Returns None for a verb that does not apply to the type, as the functions below do."""
    if spec.verb in "xX":
        data = string[: spec.precision].encode("latin-1")
        digits = data.hex(" ") if " " in spec.flags else data.hex()
        return _padded(digits.upper() if spec.verb == "X" else digits, spec)
    if spec.precision is not None:
        string = from_characters(to_characters(string)[: spec.precision])
    return _padded(quoted(string) if spec.verb == "q" else string, spec) if spec.verb in "vsq" else None


def _signed(digits: str, is_negative: bool, spec: _Spec) -> str:
    sign = "-" if is_negative else "+" if "+" in spec.flags else " " if " " in spec.flags else ""
    if "0" in spec.flags and "-" not in spec.flags:
        digits = digits.rjust(spec.width - len(sign), "0")
    return _padded(sign + digits, spec)


def _integer(number: int, spec: _Spec) -> str | None:
    if spec.verb in "cq":
        character = to_bytes(chr(number) if 0 <= number <= 0x10FFFF else "\ufffd")
        return _padded(quoted(character, "'") if spec.verb == "q" else character, spec)
    if spec.verb in "OU" or (spec.precision is not None and spec.verb in _BASES):
        raise Unsupported("this format of a number in printf")
    return _signed(format(abs(number), _BASES[spec.verb]), number < 0, spec) if spec.verb in _BASES else None


def _float(number: float, spec: _Spec) -> str | None:
    size = abs(number)
    if spec.verb in "eEfF":
        digits = format(size, f".{6 if spec.precision is None else spec.precision}{spec.verb}")
    elif spec.verb in "vg" and spec.precision is None:
        shortest = Decimal(repr(size)).normalize()
        digits = format(shortest, "f" if -4 <= shortest.adjusted() < 6 else "e")
        digits = re.sub(r"(?<=e[+-])(\d)$", r"0\1", digits)  # An exponent has two digits or more.
    elif spec.verb in "vgGbxX":
        raise Unsupported("this format of a number in printf")
    else:
        return None
    return _signed(digits, repr(number).startswith("-"), spec)
