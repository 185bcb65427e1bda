"""Who wrote each stretch of request text in a prompt."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from chatproof.chat.forms import REASONING_FIELDS
from chatproof.chat.paths import Path
from chatproof.guard.tracing.renderer import Rendered
from chatproof.guard.tracing.traced import Span

#: The keys of an assistant's message, or of a part of its content, that hold its own words.
PROSE_KEYS = frozenset({"content", "text", "refusal", "thought", "tool_plan", *REASONING_FIELDS})
CALL_KEYS = frozenset({"tool_calls", "function_call", "function_calls"})
# Some formats keep a tool's result inside the message that called it.
_RESULT_KEY = re.compile(r"(?:tool|function)_(?:response|result|output)s?|observations?")


class MessageField(NamedTuple):
    start: int
    end: int
    path: Path
    #: The index of the message, or -1 for text from outside the messages.
    message: int
    #: The assistant wrote it.
    is_reply: bool


def is_reply_text(path: Path, roles: Sequence[str]) -> bool | None:
    """Whether the assistant wrote the field. None where that is not for the field to say, as with a role or a name."""
    if path[0] != "messages":
        return False
    if path[2] == "role":
        return None
    if roles[int(path[1])] != "assistant" or _RESULT_KEY.fullmatch(str(path[2])):
        return False
    if path[2] == "content" and len(path) > 4:
        is_result = path[4] in ("content", "output") or _RESULT_KEY.fullmatch(str(path[4]))
        return False if is_result else path[4] in PROSE_KEYS or None
    return path[2] in PROSE_KEYS or path[2] in CALL_KEYS or None


def fields_of(rendered: Rendered) -> list[MessageField]:
    fields, position, roles = [], 0, rendered.roles
    for length, origin in rendered.runs:
        if (path := origin.path) and (is_reply := is_reply_text(path, roles)) is not None:
            index = int(path[1]) if path[0] == "messages" else -1
            fields.append(MessageField(position, position + length, path, index, is_reply))
        position += length
    return fields


def markers_between(rendered: Rendered, start: int, end: int) -> list[Span]:
    """The vouched markers that begin in this stretch."""
    vouched = rendered.vouched
    return vouched[bisect_left(vouched, (start, 0)) : bisect_left(vouched, (end, 0))]
