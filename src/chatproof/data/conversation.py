"""A row's messages, with the place in the row that each came from."""

import re
from dataclasses import dataclass, field
from typing import Any

from chatproof.chat.paths import malformed
from chatproof.data.messages import RowPlace, as_text, decoded, is_call_turn, messages_of

_PART_TYPES = ("text", "image", "image_url", "thinking")
_MESSAGE_FIELD = re.compile(r"messages\[(\d+)\](\.content|\.role|\.tool_calls\[0\]\.function)?")


@dataclass
class Conversation:
    messages: list[Any] = field(default_factory=list)
    places: list[RowPlace] = field(default_factory=list)
    #: Replies that are part of the prompt, and so are not trained on.
    skip: set[int] = field(default_factory=set)
    columns: set[str] = field(default_factory=set)
    tools: Any = None
    variables: dict[str, Any] = field(default_factory=dict)
    #: Why it must not be trained on. It can still be audited.
    objection: str = ""
    #: The column of a reply whose prompt already ends with one.
    second_reply: str = ""

    def say(self, role: str, text: str, place: str) -> None:
        self.messages.append({"role": role, "content": text})
        self.places.append(RowPlace.column(place))

    def add(self, value: Any, column: str, role: str) -> None:
        """`value` is the text of one message with this role, or messages that have their own."""
        if (text := as_text(value)) is not None:
            self.say(role, text, column)
        elif isinstance(value, dict):
            self._add_message(value, column)
        elif not isinstance(value, list):
            raise malformed((column,), "expected UTF-8 text or a list of messages")
        elif value and all(isinstance(part, dict) and part.get("type") in _PART_TYPES for part in value):
            self._add_message({"role": role, "content": value}, column)
        else:
            for index, message in enumerate(decoded(value, column)):
                self._add_message(message, f"{column}[{index}]", can_join=index > 0)

    def _add_message(self, given: Any, path: str, can_join: bool = False) -> None:
        for message, place in messages_of(given, path):
            if can_join and is_call_turn(given) and self._takes_calls(message):
                # Apart, the model would learn to stop between its words and the call that they announce.
                previous = self.messages[-1]
                if "tool_calls" not in previous:
                    self.places[-1] = self.places[-1]._replace(function=place.function)
                self.messages[-1] = {
                    **previous,
                    "tool_calls": [*previous.get("tool_calls", ()), *message["tool_calls"]],
                }
            else:
                self.messages.append(message)
                self.places.append(place)

    def _takes_calls(self, message: dict[str, Any]) -> bool:
        """Whether the last message is a reply that differs from this one only in its text and calls."""
        previous, blank = self.messages[-1], {"content": "", "tool_calls": []}
        if not isinstance(previous, dict) or not isinstance(previous.get("tool_calls", []), list) or message["content"]:
            return False
        return bool(previous | blank == message | blank)

    def in_row(self, text: str) -> str:
        """`text` with each `messages[N]` replaced by the place in the row that the message came from."""

        def in_place(match: re.Match[str]) -> str:
            if int(match[1]) >= len(self.places):
                return match[0]
            place, rest = self.places[int(match[1])], match[2] or ""
            known = {".content": place.content, ".role": place.role, ".tool_calls[0].function": place.function}
            return known.get(rest) or place.message + rest

        return _MESSAGE_FIELD.sub(in_place, text)
