"""Auditing and preparing one row."""

from dataclasses import dataclass, field
from typing import Any

from chatproof.chat.paths import json_path
from chatproof.chat.validation import checked_messages, checked_objects
from chatproof.chat.walker import strings_in
from chatproof.data.layouts import Conversation, conversations_in, unused_columns
from chatproof.guard.core import GuardCore
from chatproof.guard.guard import Guard, core_of
from chatproof.guard.text.fields import FieldCheck
from chatproof.guard.text.requests import rendered_forgeries
from chatproof.support.errors import ChatproofError, RequestError

IGNORED = -100


@dataclass(slots=True)
class RowResult:
    #: (field, marker)
    findings: list[tuple[str, str]] = field(default_factory=list)
    #: Well-formed reasoning and tool-call markers in the assistant's turns.
    expected: int = 0
    error: str = ""
    input_ids: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    has_end_markers: bool = True


def audit_row(row: Any, guard: Guard) -> RowResult:
    result, conversation, core = RowResult(), Conversation(), core_of(guard)
    try:
        conversations = conversations_in(row)
        # Another pipeline may well put the other columns in a prompt.
        strings = [
            found for name, value in unused_columns(row, conversations).items() for found in strings_in(value, (name,))
        ]
        if not conversations and not any(isinstance(value, str | list | dict) for value in row.values()):
            raise RequestError("the row has no messages and no text; see docs/training-data.md for the layouts")
        result.findings += [(json_path(path), marker) for path, text in strings for marker in core.markers_in(text)]
        for conversation in conversations:
            _audit_conversation(conversation, core, result)
    except ChatproofError as error:
        result.error = conversation.in_row(str(error))
    result.findings = list(dict.fromkeys(result.findings))
    return result


def _audit_conversation(conversation: Conversation, guard: GuardCore, result: RowResult) -> None:
    messages, tools = conversation.messages, conversation.tools
    review = FieldCheck(checked_messages(messages, None), guard.allowances)
    for name, value in {**conversation.variables, "tools": checked_objects(tools, "tools")}.items():
        review.other(value, name)
    result.expected += review.accepted
    result.findings += [(conversation.in_row(found.field), found.marker) for found in review.refused]
    checked_messages(messages, guard.renderer.roles)
    if guard.renderer.templates and _could_assemble_marker(conversation, guard):
        joined = rendered_forgeries(guard, review.messages, tools, None, conversation.variables)
        # A marker that spans two parts is reported at the first, under two spellings of its path.
        known = {(found.location, found.marker) for found in review.refused}
        result.findings += [
            (conversation.in_row(f.field), f.marker) for f in joined if (f.location, f.marker) not in known
        ]


def _could_assemble_marker(conversation: Conversation, guard: GuardCore) -> bool:
    """Rendering is most of an audit's time, so plain turns with no marker's first or last character skip it."""
    if conversation.tools or conversation.variables or not guard.matches_by_spelling:
        return True
    edges = guard.markers.edges
    for message in conversation.messages:
        content = message.get("content")
        if not isinstance(content, str) or any(edge in content for edge in edges):
            return True
        if len(message) > 2 and sum(value is not None for value in message.values()) > 2:
            return True
    return False


def prepare_row(row: Any, guard: Guard) -> RowResult:
    result, conversation = RowResult(), Conversation()
    try:
        if not (conversations := conversations_in(row)):
            raise RequestError("the row is not a conversation; see docs/training-data.md for the layouts")
        conversation = conversations[0]
        if row.get("label") is False:
            raise RequestError("label is false, which marks a reply that should not be imitated; filter such rows")
        masked = guard.encode_with_mask(
            conversation.messages,
            conversation.tools,
            skip=conversation.skip,
            **conversation.variables,
        )
        if 1 not in masked.mask:
            raise RequestError("the row has no assistant turn to train on")
    except ChatproofError as error:
        result.error = conversation.in_row(str(error))
        return result
    result.input_ids = masked.ids
    result.labels = [index if trained else IGNORED for index, trained in zip(masked.ids, masked.mask, strict=True)]
    result.findings = list(dict.fromkeys((conversation.in_row(f.field), f.marker) for f in masked.kept_as_text))
    result.dropped = [*map(conversation.in_row, masked.dropped), *unused_columns(row, conversations)]
    result.has_end_markers = masked.has_end_markers
    return result
