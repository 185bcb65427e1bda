"""Which results come from a tool that the operator trusts."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from chatproof.chat.forms import Message
from chatproof.chat.validation import TOOL_ROLES
from chatproof.chat.walker import plain_copy


class Trust:
    """Follows the calls and results of one conversation, in order."""

    def __init__(self, tools: Collection[str]) -> None:
        self._tools = tools
        self._names: dict[str, Any] = {}
        self._unanswered: set[str] = set()

    def saw_call(self, call_id: Any, name: Any) -> None:
        if call_id is not None:
            key = str(call_id)
            # Some models write the ids. If two open calls share one, neither's result is known to be a trusted tool's.
            is_shared = key in self._unanswered and self._names[key] != name
            self._names[key] = None if is_shared else name
            self._unanswered.add(key)

    def covers(self, call_id: Any, claimed_name: Any) -> bool:
        """A call's id outranks the name that a result claims."""
        name = claimed_name
        if call_id is not None:
            name = self._names.get(str(call_id), claimed_name)
            self._unanswered.discard(str(call_id))
        return isinstance(name, str) and name in self._tools


def trusted_results(messages: Sequence[Message], tools: Collection[str]) -> Iterator[int]:
    """The indexes of the messages that hold these tools' results."""
    trust = Trust(tools)
    for index, message in enumerate(plain_copy(messages, ("messages",)) if tools else ()):
        for call in message.get("tool_calls") or ():
            function = call.get("function")
            trust.saw_call(call.get("id"), (function if isinstance(function, dict) else call).get("name"))
        if message["role"] in TOOL_ROLES and trust.covers(message.get("tool_call_id"), message.get("name")):
            yield index
