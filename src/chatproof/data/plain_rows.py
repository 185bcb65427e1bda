"""A short cut for the commonest row: turns of plain text, whose roles and columns say all that there is to know."""

import copy
from typing import Any

from chatproof.data.columns import KNOWN, Row
from chatproof.data.layout_cache import MOST_OUTLINES, LayoutCache, Plan
from chatproof.data.remarks import MARKUP
from chatproof.masks.checks import Remark
from chatproof.masks.tokens import Tokens
from chatproof.seal.outline import Outline, Slot
from chatproof.seal.record import Sight

_ROLES = ("system", "user", "assistant")


class PlainRows:
    def __init__(self, layouts: LayoutCache, sight: Sight) -> None:
        self._layouts = layouts
        self._seen = sight.strings
        self._known: dict[Any, tuple[Plan, Outline, list[Remark]]] = {}

    def _key(self, row: Row) -> Any:
        if type(messages := row.get("messages")) is not list:
            return None
        for message in messages:
            if type(message) is not dict or len(message) != 2 or message.get("role") not in _ROLES:
                return None
            if type(text := message.get("content")) is not str or not text or text.strip() != text:
                return None
            if ("<" in text or "[" in text) and MARKUP.search(text):
                return None
        if any(map("\n".join([message["content"] for message in messages]).__contains__, self._seen)):
            return None
        return tuple(row), *[message["role"] for message in messages]

    def labelled(self, row: Row) -> tuple[list[Tokens], list[Remark]] | None:
        if not (known := self._known.get(self._key(row))):
            return None
        plan, outline, remarks = known
        outline = copy.copy(outline)
        outline.slots = [Slot(message["content"], ()) for message in row["messages"]]
        tokens = self._layouts.tokens(plan, outline, row["messages"], None)
        return (tokens, remarks) if tokens else None

    def learn(self, row: Row, messages: list[Any], plan: Plan, outline: Outline, remarks: list[Remark]) -> None:
        """Only if no repair changed the messages, and no other column could matter with another value."""
        if len(self._known) >= MOST_OUTLINES or not (key := self._key(row)) or messages != row["messages"]:
            return
        if all(name == "messages" or str(name).lower() not in KNOWN for name in row):
            self._known[key] = plan, outline, remarks
