"""Turns one row into ids and labels, and notes what its author should know."""

import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from chatproof.api.guard import Guard, core_of
from chatproof.chat.validation import TOOL_ROLES
from chatproof.data.columns import REJECTED, Row, filled
from chatproof.data.conversation import Conversation
from chatproof.data.fitting import fitted
from chatproof.data.layouts import conversations_in, unused_columns
from chatproof.masks.masker import Labelled, Masker
from chatproof.masks.unused import lost_in_joining
from chatproof.support.errors import ChatproofError, RequestError, UnapprovedPrompt, some_of

IGNORED = -100
_MESSAGE_KEY = re.compile(r"messages\[(\d+)\]\.(\w+)(.*)", re.DOTALL)
_MEDIA_TYPES = re.compile("image|audio|video|file")


class Remark(NamedTuple):
    """Something about a written row that the report counts. Every Note of a mask is one, and a row adds its own."""

    kind: str
    field: str
    marker: str = ""


@dataclass(slots=True)
class Prepared:
    error: str = ""
    #: (field, marker) for each stray marker.
    findings: list[tuple[str, str]] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    input_ids: "array[int]" = field(default_factory=lambda: array("i"))
    labels: "array[int]" = field(default_factory=lambda: array("i"))
    trained: int = 0


@dataclass(frozen=True)
class Choices:
    max_length: int | None = None
    drop_stray: bool = False
    keep: Sequence[str] = ()


class Preparer:
    def __init__(self, guard: Guard, choices: Choices) -> None:
        self._core = core_of(guard).for_training_data()
        self._masker, self._choices = Masker(self._core), choices

    def __call__(self, row: Any) -> Prepared:
        result, conversation = Prepared(), Conversation()
        try:
            row = filled(row)
            given = conversation = _trainable(row)
            conversation = fitted(given, self._masker.forms(given.tools, given.variables), self._core)
            labelled = self._masker.label(
                conversation.messages,
                conversation.tools,
                frozenset(conversation.skip),
                conversation.variables,
                add_stop=True,
            )
            stray = [(found.field, found.marker) for found in labelled.kept_as_text]
            result.findings = list(dict.fromkeys((conversation.in_row(path), marker) for path, marker in stray))
            self._check(labelled, stray)
        except ChatproofError as error:
            words = f". The template {error.words}" if isinstance(error, UnapprovedPrompt) else ""
            result.error = conversation.in_row(str(error)) + words
            return result
        remarks = [*labelled.notes, *_remarks_on(conversation, labelled)]
        result.remarks = [Remark(kind, conversation.in_row(path), marker) for kind, path, marker in remarks]
        result.remarks += [Remark(kind, given.in_row(path)) for kind, path in _remarks_on_row(given, conversation)]
        for column in unused_columns(row, [conversation]):
            if str(column).lower() not in map(str.lower, self._choices.keep):
                result.remarks.append(Remark("rejected" if column in REJECTED else "unused", str(column)))
        result.input_ids = ids = array("i", labelled.tokens.ids)
        result.labels = array("i", [IGNORED]) * len(ids)
        for start, end in labelled.tokens.trained:
            result.labels[start:end] = ids[start:end]
            result.trained += end - start
        return result

    def _check(self, labelled: Labelled, stray: list[tuple[str, str]]) -> None:
        for note in labelled.notes:
            if note.kind == "emptied":
                raise RequestError(
                    f"{note.field}: the template prints nothing of this reply, so the model would learn to say "
                    "nothing; pass a --template that prints it"
                )
        if not labelled.tokens.trained:
            raise RequestError("the row has no assistant turn to train on")
        stray = stray + [(note.field, note.marker) for note in labelled.notes if note.kind == "split"]
        if stray and self._choices.drop_stray:
            raise RequestError(f"{stray[0][0]} holds the stray marker {stray[0][1]} (--drop-stray)")
        length, limit = len(labelled.tokens.ids), self._choices.max_length
        if limit is not None and length > limit:
            raise RequestError(f"{length:,} tokens, which is over the --max-length of {limit:,}")


def _trainable(row: Row) -> Conversation:
    if not (conversations := conversations_in(row)):
        columns = some_of([str(column)[:40] for column in row]) or "none"
        raise RequestError(
            f"the row is not a conversation with a reply (columns with a value: {columns}); "
            "see docs/training-data.md for the layouts"
        )
    if conversations[0].objection:
        raise RequestError(conversations[0].objection)
    return conversations[0]


def _remarks_on(conversation: Conversation, labelled: Labelled) -> Iterator[Remark]:
    messages, noted = conversation.messages, {note.field for note in labelled.notes}
    has_tools = conversation.tools and any(origin.path[:1] == ("tools",) for _, origin in labelled.rendered.runs)
    if conversation.tools and not has_tools:
        yield Remark("lost", "tools")
    for path in labelled.unused:
        if path not in noted and (kind := _kind_of_unused(path, messages, bool(has_tools))):
            yield Remark(kind, path)
    for found in labelled.kept_as_text:
        match = _MESSAGE_KEY.match(found.field)
        if match and messages[int(match[1])]["role"] == "assistant" and int(match[1]) not in conversation.skip:
            yield Remark("spelled", found.field, found.marker)


def _remarks_on_row(given: Conversation, repaired: Conversation) -> Iterator[tuple[str, str]]:
    """These look at the row before its repairs, which can turn parts and arguments into text."""
    if given.second_reply:
        yield "second_reply", given.second_reply
    if any(isinstance(message.get("content"), list) for message in given.messages):
        yield from (("unused", path) for path in lost_in_joining(given.messages, repaired.messages))
    for index, message in enumerate(given.messages):
        if isinstance(parts := message.get("content"), list) and any(_is_media(part, message) for part in parts):
            yield "media", f"messages[{index}].content"
        for number, call in enumerate(message.get("tool_calls") or ()):
            if index not in given.skip and not isinstance(call.get("function", call).get("arguments", {}), dict):
                yield "arguments", f"messages[{index}].tool_calls[{number}].function.arguments"


def _is_media(part: Any, message: dict[str, Any]) -> bool:
    kind = str(part.get("type")) if isinstance(part, dict) else ""
    # A tool's result can be any list, such as a folder's entries of type "file".
    return bool(_MEDIA_TYPES.search(kind)) and not (message["role"] in TOOL_ROLES and "file" in kind)


def _kind_of_unused(path: str, messages: list[Any], has_tools: bool) -> str | None:
    """None for what is not news, such as the ids and names that only tie a result to its call."""
    if path.startswith("tools["):
        return "unused" if has_tools else None
    if not (match := _MESSAGE_KEY.match(path)):
        return "lost" if path.startswith("documents[") and path.endswith((".text", ".content")) else "unused"
    role, key, rest = messages[int(match[1])]["role"], match[2], match[3]
    if (key == "tool_calls" and re.fullmatch(r"\[\d+\]\.id", rest)) or key == "tool_call_id":
        return None
    if role in TOOL_ROLES and key in ("id", "name"):
        return None
    if key == "tool_calls" and re.fullmatch(r"\[\d+\]\.index", rest):
        return None  # A streamed call's position in its list.
    if key == "content" and role != "assistant" and (not rest or rest.endswith(".text")):
        return "lost" if str(messages[int(match[1])]["content"]).strip() else None
    return "unused"
