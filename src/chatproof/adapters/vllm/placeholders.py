"""Tells the media placeholders that vLLM writes into a message from those that the request typed.

For a template that takes content as one string, vLLM joins a message's parts and adds a placeholder for each image or
sound. So every marker in the request is first broken with a random word. Any marker that is whole afterwards is vLLM's.
"""

import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from chatproof.chat.types import WithPlaceholders
from chatproof.chat.walker import rebuild
from chatproof.model.markers import Markers, break_at


class Placeholders:
    """For one request."""

    def __init__(self, markers: Markers) -> None:
        self._markers = markers
        self._word = secrets.token_hex(16)

    def hide_typed(self, messages: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        return [
            {**message, "content": rebuild(message.get("content"), ("messages", index, "content"), self._broken)}
            for index, message in enumerate(messages)
        ]

    def _broken(self, text: str, *_: Any) -> str:
        return break_at(text, [match.start() + 1 for match in self._markers.overlapping(text)], self._word)

    def restore(self, conversation: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        """The conversation as vLLM parsed it, with the request's text whole again and vLLM's markers vouched for."""
        return [
            {**message, "content": self._restored(content)}
            if isinstance(content := message.get("content"), str)
            else message
            for message in conversation
        ]

    def _restored(self, content: str) -> str:
        pieces, spans, position = content.split(self._word), [], 0
        for piece in pieces:
            # A marker of one character cannot be broken, and vLLM's joining could complete one that holds a newline.
            matches = [
                match for match in self._markers.pattern.finditer(piece) if match[0][1:] and "\n" not in match[0]
            ]
            spans += [(position + match.start(), position + match.end()) for match in matches]
            position += len(piece)
        if not spans:
            return "".join(pieces)
        result = WithPlaceholders("".join(pieces))
        result.spans = spans
        return result
