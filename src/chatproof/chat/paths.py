"""Where a value sits in a request, and how to say so."""

import json
from typing import NamedTuple

from chatproof.support.errors import RequestError

#: The keys and indexes that lead to a value, such as `("messages", 2, "content")`.
Path = tuple[str | int, ...]
#: Ends the path of a dictionary key, as opposed to the value under it.
KEY = "(key)"


class Found(NamedTuple):
    """A marker in request text."""

    #: The field's JSON path, such as `messages[2].content`.
    field: str
    marker: str
    #: The same place in words, such as `message 2 content`.
    location: str

    @classmethod
    def at(cls, path: Path, marker: str) -> "Found":
        return cls(json_path(path), marker, location_of(path))


def _step(step: str | int) -> str:
    if isinstance(step, int) or step is KEY:
        return f" {KEY}" if step is KEY else f"[{step}]"
    name = step[:80]
    return f".{name}" if name.isidentifier() else f"[{json.dumps(name, ensure_ascii=False)}]"


def json_path(path: Path) -> str:
    return "".join(map(_step, path)).removeprefix(".") or "the rendered prompt"


def location_of(path: Path) -> str:
    if len(path) > 2 and path[0] == "messages":
        is_field = path[3:] != (KEY,) and str(path[2])[:80].isidentifier()
        return f"message {path[1]} {str(path[2])[:80] if is_field else 'key'}"
    if len(path) > 1 and path[0] in ("tools", "documents"):
        return f"tool {path[1]} schema" if path[0] == "tools" else f"document {path[1]}"
    if path and path[0] in ("input", "system", "instructions", "prompt", "suffix"):  # Other APIs' conversations.
        return " ".join(map(str, path[: 3 if path[0] == "input" else 1]))
    return f"variable {path[0]}" if path else json_path(path)


def malformed(path: Path, problem: str) -> RequestError:
    return RequestError(f"{json_path(path)}: {problem}")
