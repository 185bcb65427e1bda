"""The layouts that datasets come in, as conversations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from chatproof.errors import RequestError
from chatproof.files import parse_json
from chatproof.guard.request import malformed, with_decoded_calls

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
    #: Earlier replies are part of the prompt, and are not trained on.
    first_reply: int = 0
    tools: Any = None
    variables: dict[str, Any] = field(default_factory=dict)

    def add(self, row: Mapping[str, Any], column: str, role: str) -> "Conversation":
        value = row[column]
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
    return isinstance(reply, list) and any(isinstance(m, dict) and m.get("role") == "user" for m in reply)


def _conversation(row: Mapping[str, Any], opening: str | None, reply: str | None) -> Conversation:
    conversation = Conversation()
    if isinstance(row.get("system"), str) and row["system"]:
        conversation.add(row, "system", "system")
    if opening:
        conversation.add(row, opening, "user")
    if (
        opening == "instruction"
        and isinstance(row[opening], str)
        and isinstance(row.get("input"), str)
        and row["input"]
    ):
        conversation.messages[-1]["content"] += "\n\n" + row["input"]
        conversation.places[-1] = ("instruction+input",) * 3
    if reply:
        conversation.first_reply = len(conversation.messages) if opening else 0
        conversation.add(row, reply, "assistant")
    tools, kwargs = (
        parse_json(v, c) if isinstance(v := row.get(c), str) and v else v for c in ("tools", "chat_template_kwargs")
    )
    if kwargs and not (
        isinstance(kwargs, dict)
        and {"messages", "tools", "chat_template", "allow", "self", "first_reply"}.isdisjoint(kwargs)
    ):
        raise malformed(("chat_template_kwargs",), "expected an object of template variables")
    conversation.tools = tools or None
    conversation.variables = {
        **(kwargs or {}),
        **({"documents": row["documents"]} if row.get("documents") else {}),
    }
    return conversation
