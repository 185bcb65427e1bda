"""Go's JSON, and its other ways of quoting and escaping a string."""

import base64
import json
import re
from decimal import Decimal
from typing import Any
from urllib.parse import quote_plus

from chatproof.template.go import types
from chatproof.template.go.values import List, Map, Nested, Struct, from_characters, to_characters

_QUOTED = dict(zip("\a\b\f\n\r\t\v\\", "abfnrtv\\", strict=True))
_HTML = str.maketrans({"\0": "\xef\xbf\xbd", '"': "&#34;", "'": "&#39;", "&": "&amp;", "<": "&lt;", ">": "&gt;"})


def _is_stray_byte(character: str) -> bool:
    return "\udc80" <= character <= "\udcff"


def _json_string(string: str) -> str:
    text = json.dumps(to_characters(string), ensure_ascii=False)
    text = re.sub("[<>&\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)
    return from_characters(re.sub("[\udc80-\udcff]", r"\\ufffd", text))


def _json_number(number: float) -> str:
    digits = Decimal(repr(number)).normalize()
    return format(digits, "f" if number == 0 or 1e-6 <= abs(number) < 1e21 else "e")


def _json_object(pairs: list[tuple[str, Any]]) -> str:
    return "{" + ",".join(f"{_json_string(key)}:{to_json(value)}" for key, value in pairs) + "}"


def to_json(value: Any) -> str:
    match value:
        case str():
            return _json_string(value)
        case float():
            return _json_number(value)
        case List(is_nil=True) | Map(is_nil=True) | Nested(entries=None):
            return "null"
        case List(type="image"):
            return f'"{base64.b64encode(bytes(value.items)).decode()}"'
        case List(type="type names", items=[only]):
            return to_json(only)
        case List():
            return "[" + ",".join(map(to_json, value)) + "]"
        case Map():
            return _json_object(value.pairs())
        case Nested():
            return _json_object(list((value.entries or {}).items()))
        case Struct():
            pairs = []
            for member in types.STRUCTS[value.type]:
                held = value.fields[member.name]
                if not member.optional or (held is not None if member.type == types.ANY else held):
                    pairs.append((member.go if value.type in types.GO_NAMES_IN_JSON else member.name, held))
            return _json_object(pairs)
    return json.dumps(value)


def quoted(string: str, quote: str = '"') -> str:
    """As a literal in Go source."""

    def spelled(character: str) -> str:
        number = ord(character)
        if character == quote or character in _QUOTED:
            return "\\" + _QUOTED.get(character, quote)
        if character.isprintable():
            return character
        if number < 0x80 or _is_stray_byte(character):
            return f"\\x{number & 0xFF:02x}"
        return f"\\u{number:04x}" if number < 0x10000 else f"\\U{number:08x}"

    return from_characters(quote + "".join(map(spelled, to_characters(string))) + quote)


def for_html(string: str) -> str:
    return string.translate(_HTML)


def for_javascript(string: str) -> str:
    def spelled(character: str) -> str:
        if character in "\\'\"":
            return "\\" + character
        is_kept = character.isprintable() or character == "\x7f" or _is_stray_byte(character)
        return character if is_kept and character not in "<>&=" else f"\\u{ord(character):04X}"

    return from_characters("".join(map(spelled, to_characters(string))))


def for_query(string: str) -> str:
    return quote_plus(string.encode("latin-1"))
