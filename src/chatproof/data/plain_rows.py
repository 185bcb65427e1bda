"""A short cut for the commonest row: turns of plain text, whose speakers and columns say all that there is to know."""

import copy
from typing import Any

from chatproof.chat.forms import REASONING_FIELDS
from chatproof.data.columns import CHAT, KNOWN, Row, first_of
from chatproof.data.layout_cache import MOST_OUTLINES, LayoutCache, Plan
from chatproof.data.remarks import MARKUP
from chatproof.guard.core import GuardCore
from chatproof.masks.checks import Remark
from chatproof.masks.tokens import Tokens
from chatproof.seal.outline import Outline, Slot
from chatproof.seal.record import Sight

_SPEAKER_KEYS = ("role", "from")
_KEYS = frozenset({*_SPEAKER_KEYS, "content", "value", *REASONING_FIELDS})
#: With another value in one of these, a row could be read in another way. Beside a chat, `prompt` is never read.
_DECIDING = KNOWN - {"prompt", *CHAT}


class PlainRows:
    def __init__(self, core: GuardCore, layouts: LayoutCache, sight: Sight) -> None:
        self._layouts, self._seen = layouts, sight.strings
        self._swallows_space = any(token.lstrip for token in core.surface.tokens or ())
        self._known: dict[Any, tuple[Plan, Outline, list[Remark]]] = {}

    def _split(self, row: Row) -> tuple[Any, list[str]]:
        """All of the row but its texts, and those texts. The first is None unless the row is plain."""
        if type(messages := row.get(first_of(row, CHAT) or "")) is not list:
            return None, []
        form: list[Any] = [*row]
        texts: list[str] = []
        for message in messages:
            if type(message) is not dict:
                return None, []
            form.append(tuple(message))
            for name, value in message.items():
                if type(value) is not str or name not in _KEYS:
                    return None, []
                (form if name in _SPEAKER_KEYS else texts).append(value)
        return (tuple(form), texts) if self._are_plain(texts) else (None, [])

    def _are_plain(self, texts: list[str]) -> bool:
        """A text may end in white space. If the template trims that, the row's render shows it."""
        for text in texts:
            if not text or text[0].isspace() or (self._swallows_space and text[-1].isspace()):
                return False
            if ("<" in text or "[" in text) and MARKUP.search(text):
                return False
        return not any(map("\n".join(texts).__contains__, self._seen))

    def labelled(self, row: Row) -> tuple[list[Tokens], list[Remark]] | None:
        form, texts = self._split(row)
        if form not in self._known:
            return None
        plan, outline, remarks = self._known[form]
        outline, left = copy.copy(outline), iter(texts)
        outline.slots = [Slot(text, ()) for text in texts]
        messages = [
            {name: value if name == "role" else next(left) for name, value in message.items()}
            for message in outline.request["messages"] or ()
        ]
        tokens = self._layouts.tokens(plan, outline, messages, None)
        return (tokens, remarks) if tokens else None

    def learn(self, row: Row, messages: list[Any], plan: Plan, outline: Outline, remarks: list[Remark]) -> None:
        """Only from a row whose texts all differ, and became the fields of its `messages` in their order."""
        if len(self._known) >= MOST_OUTLINES or not _DECIDING.isdisjoint(str(name).lower() for name in row):
            return
        form, texts = self._split(row)
        fields = [value for message in messages for name, value in message.items() if name != "role"]
        has_results = any(message["role"] == "tool" for message in messages)  # A repair may unwrap another row's.
        is_unchanged = texts == fields == [slot.value for slot in outline.slots]
        if form and is_unchanged and len(set(texts)) == len(texts) and not has_results:
            self._known[form] = plan, outline, remarks
