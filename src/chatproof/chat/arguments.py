"""Reads JSON that a request carries as text, such as a call's arguments."""

import json
import math
from typing import Any

from chatproof.chat.paths import Path, json_path
from chatproof.support.errors import InputError, RequestError
from chatproof.support.files import AmbiguousJSON, parse_json


def decoded_arguments(text: str, path: Path = ("tool_calls", "arguments")) -> Any:
    """The JSON value of a call's arguments, or the text itself if it is not JSON."""
    try:
        return parse_json(text, json_path(path))
    except AmbiguousJSON as error:
        raise RequestError(str(error)) from None
    except InputError:
        return text


def _finite(number: str) -> float:
    return value if math.isfinite(value := float(number)) else 0.0


# No size or spelling of a number stops a server from reading the strings beside it.
LENIENT_JSON = json.JSONDecoder(
    parse_int=lambda digits: int(digits) if len(digits) < 300 else _finite(digits),
    parse_float=_finite,
    parse_constant=_finite,
    strict=False,
)


def leniently_decoded(text: str) -> Any:
    """The JSON value of `text`, or `text` itself if it has none. Of duplicate keys the last wins, as in servers."""
    try:
        return LENIENT_JSON.decode(text)
    except (ValueError, RecursionError):
        return text
