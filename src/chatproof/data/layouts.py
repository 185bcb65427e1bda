"""The layouts that datasets come in, as conversations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from chatproof.chat.openai import with_decoded_calls
from chatproof.chat.paths import malformed
from chatproof.chat.validation import checked_variables
from chatproof.support.errors import RequestError
from chatproof.support.files import parse_json

_CHAT_COLUMNS = ("messages", "conversations", "conversation")
_PROMPT_COLUMNS = ("prompt", "instruction", "question")
_REPLY_COLUMNS = ("completion", "response", "output", "answer")
_SPEAKERS = {
    "human": "user",
    "observation": "tool",
    "function_response": "tool",
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "function_call"), "assistant"),
}
_MESSAGE_FIELD = re.compile(r"messages\[(\d+)\](\.content|\.role)?")


@dataclass
class Conversation:
    messages: list[Any] = field(default_factory=list)
    #: For each message: its own path in the row, its content's, and its role's.
    places: list[tuple[str, str, str]] = field(default_factory=list)
    #: Replies that are part of the prompt or have `weight: 0`, and so are not trained on.
    skip: set[int] = field(default_factory=set)
    columns: set[str] = field(default_factory=lambda: {"tools", "documents", "chat_template_kwargs"})
    tools: Any = None
    variables: dict[str, Any] = field(default_factory=dict)

    def add(self, row: Mapping[str, Any], column: str, role: str) -> "Conversation":
        value = row[column]
        self.columns.add(column)
        if isinstance(value, str) and column in _CHAT_COLUMNS:
            value = parse_json(value, column)
        if isinstance(value, str):
            self.messages.append({"role": role, "content": value})
            self.places.append((column,) * 3)
            return self
        if not isinstance(value, list | dict):
            raise malformed((column,), "expected text or a list of messages")
        for index, message in enumerate(with_decoded_calls(value) if isinstance(value, list) else [value]):
            place, keys = f"{column}[{index}]" if isinstance(value, list) else column, ("content", "role")
            if isinstance(message, dict) and message.get("role") is None and isinstance(message.get("from"), str):
                rest = {key: entry for key, entry in message.items() if key not in ("from", "value")}
                speaker, keys = message["from"].lower(), ("value", "from")
                message = {**rest, "role": _SPEAKERS.get(speaker, speaker), "content": message.get("value")}
                if speaker == "function_call":
                    message.update(content="", tool_calls=_calls(message["content"], place))
            if isinstance(message, dict) and message.get("weight") == 0:
                self.skip.add(len(self.messages))
            self.messages.append(message)
            self.places.append((place, f"{place}.{keys[0]}", f"{place}.{keys[1]}"))
        return self

    def in_row(self, text: str) -> str:
        """`text` with each `messages[N]` replaced by the place in the row that the message came from."""

        def place(match: re.Match[str]) -> str:
            index = int(match[1])
            return (
                self.places[index][(None, ".content", ".role").index(match[2])]
                if index < len(self.places)
                else match[0]
            )

        return _MESSAGE_FIELD.sub(place, text)


def _calls(text: Any, place: str) -> list[Any]:
    """ShareGPT holds a call, or a list of them, as JSON text."""
    calls = parse_json(text, place) if isinstance(text, str) else text
    return [{"type": "function", "function": call} for call in (calls if isinstance(calls, list) else [calls])]


def _is_user(message: Any) -> bool:
    return isinstance(message, dict) and (message.get("role") or message.get("from")) in ("user", "human")


def conversations_in(row: Any) -> list[Conversation]:
    """None for plain text. Two for a preference pair, with the chosen one first."""
    if not isinstance(row, Mapping):
        raise RequestError("expected a JSON object for each row")

    def first(columns: tuple[str, ...]) -> str | None:
        return next((column for column in columns if row.get(column) is not None), None)

    chat, prompt = first(_CHAT_COLUMNS), first(_PROMPT_COLUMNS)
    pair = [column for column in ("chosen", "rejected") if row.get(column) is not None]
    if pair and (chat or prompt or not isinstance(row[pair[0]], str)):
        return [_conversation(row, None if _is_whole(row[reply]) else prompt or chat, reply) for reply in pair]
    if chat:
        return [_conversation(row, chat, None)]
    reply = first(_REPLY_COLUMNS)
    return [_conversation(row, prompt, reply)] if prompt and (reply or isinstance(row[prompt], list)) else []


def _is_whole(reply: Any) -> bool:
    """Many preference sets repeat the prompt inside `chosen` and `rejected`."""
    return isinstance(reply, list) and any(map(_is_user, reply))


def _conversation(row: Mapping[str, Any], opening: str | None, reply: str | None) -> Conversation:
    conversation = Conversation()
    messages = conversation.messages
    for column in ("system", "system_prompt"):
        if isinstance(row.get(column), str) and row[column]:
            conversation.add(row, column, "system")
    if opening:
        conversation.add(row, opening, "user")
        for column in ("input", "context") if opening in _PROMPT_COLUMNS and isinstance(row[opening], str) else ():
            if isinstance(row.get(column), str) and row[column]:
                conversation.columns.add(column)
                messages[-1]["content"] += "\n\n" + row[column]
                conversation.places[-1] = (f"{conversation.places[-1][0]}+{column}",) * 3
    if reply:
        prompt_length = len(messages)
        conversation.add(row, reply, "assistant")
        if not opening:
            prompt_length = max((index for index, message in enumerate(messages) if _is_user(message)), default=0)
        conversation.skip.update(range(prompt_length))
    tools, kwargs = (
        parse_json(v, c) if isinstance(v := row.get(c), str) and v else v for c in ("tools", "chat_template_kwargs")
    )
    conversation.tools = tools or None
    documents = {"documents": row["documents"]} if row.get("documents") else {}
    conversation.variables = {**checked_variables(kwargs), **documents}
    return conversation


def unused_columns(row: Mapping[str, Any], conversations: list[Conversation]) -> dict[str, Any]:
    return {
        column: value
        for column, value in row.items()
        if isinstance(value, str | list | dict) and value and not any(column in c.columns for c in conversations)
    }
