"""The columns that data sets use, and how a row looks whatever file format it came from."""

from collections.abc import Mapping
from typing import Any

from chatproof.chat.arguments import leniently_decoded
from chatproof.data.messages import may_be_messages, messages_in, role_in
from chatproof.masks.flags import FLAGS
from chatproof.support.errors import InputError, RequestError

Row = Mapping[str, Any]

CHAT = ("messages", "conversations", "conversation")
PROMPT = ("prompt", "instruction", "question", "query", "problem", "input")
REPLY = ("completion", "response", "output", "answer", "solution", "completions")
CHOSEN = ("chosen", "preferred_output")
REJECTED = ("rejected", "non_preferred_output", "rejected_response")
VERDICT = ("label", "kto_tag")
SYSTEM = ("system", "system_prompt")
_OTHERS = ("context", "history", "labels", "tools", "functions", "documents", "chat_template_kwargs", "split")
KNOWN = frozenset([*CHAT, *PROMPT, *REPLY, *CHOSEN, *REJECTED, *VERDICT, *SYSTEM, *FLAGS, *_OTHERS])


def first_of(row: Row, columns: tuple[str, ...]) -> str | None:
    return next(filter(row.__contains__, columns), None)


def filled(row: Any) -> Row:
    """The columns that hold something. A missing value is null in one file format, and NaN or empty in another."""
    if isinstance(row, InputError):  # A reader leaves one in place of a row that it cannot read.
        raise row
    if not isinstance(row, Mapping):
        raise RequestError("expected a JSON object for each row")
    result: dict[str, Any] = {}
    for key, value in row.items():
        if value is None or value != value or value == "" or (value == [] and key not in CHAT):
            continue
        name = str(key).lower()  # Spreadsheets have capitals in their headers.
        result[name if name in KNOWN and name not in row and name not in result else key] = value
    request = result.get("input")
    if isinstance(request, str) and "preferred_output" in result:
        request = leniently_decoded(request)
    if isinstance(request, dict) and "messages" in request and request.keys().isdisjoint(result):
        del result["input"]  # OpenAI's preference files keep the whole request there.
        result = {**filled(request), **result}
    if row.get("prompt") == "" and not first_of(result, PROMPT + CHAT) and "completion" in result:
        result["prompt"] = ""  # OpenAI's older files leave it empty for open-ended text.
    # Text stays text, unless the prompt and its replies are all lists of messages.
    sides = [column for each in (PROMPT, REPLY, CHOSEN, REJECTED) if (column := first_of(result, each))]
    if len(sides) > 1 and all(may_be_messages(result[column]) for column in sides):
        result |= {column: messages_in(result[column], column) for column in sides}
    return result


def awaits_reply(messages: Any) -> bool:
    return isinstance(messages, list) and bool(messages) and role_in(messages[-1]) != "assistant"
