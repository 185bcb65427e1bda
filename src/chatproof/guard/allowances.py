"""Which markers in a message are structure that the caller accepts, and not forgery."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from chatproof.chat.paths import KEY, Path
from chatproof.chat.validation import role_of
from chatproof.model.markers import TOOL_CALL, Markers
from chatproof.support.errors import InputError

#: A role, or a message's index, to the markers that its text may hold.
Allow = Mapping[str | int, Collection[str]] | Mapping[str, Collection[str]] | Mapping[int, Collection[str]]


@dataclass(frozen=True)
class Allowances:
    markers: Markers
    named: Mapping[str | int, frozenset[str]] = field(default_factory=dict)
    reasoning: bool = True
    tool_calls: bool = False

    def extended(self, allow: Allow | None) -> "Allowances":
        if not allow:
            return self
        named = dict(self.named)
        for key, given in allow.items():
            names = frozenset([given] if isinstance(given, str) else given)
            if names is not self.markers.spellings and (unknown := names - self.markers.spellings):
                raise InputError(f"cannot allow {min(unknown)!r}, which is not a control token; see `chatproof tokens`")
            named[key] = named[key] | names if key in named else names
        return replace(self, named=named)

    def spans(self, text: str, path: Path, messages: Sequence[Mapping[str, Any]]) -> list[tuple[int, int]]:
        """Where `text`, found at `path`, holds accepted markers."""
        if path[0] != "messages" or path[-1] is KEY:
            return []
        index = int(path[1])
        role = role_of(messages[index])
        keys = (role, index, index - len(messages))
        allowed = [self.named[key] for key in keys if key in self.named]
        is_reply = role == "assistant" and path[2] == "content"
        if not (allowed or is_reply) or not self.markers.pattern.search(text):
            return []
        matches = self.markers.pattern.finditer
        accepted = [match for match in matches(text) if any(match[0] in names for names in allowed)] if allowed else []
        if is_reply and self.reasoning and path[3:] in ((), (0,), (0, "text")):
            accepted += self._reasoning_block(text, matches(text))
        if is_reply and self.tool_calls:
            accepted += self._tool_calls(text, [match for match in matches(text) if TOOL_CALL.search(match[0])])
        return sorted({match.span() for match in accepted})

    def _reasoning_block(self, text: str, matches: Iterator[re.Match[str]]) -> Iterable[re.Match[str]]:
        opener = next(matches)
        closer = self.markers.reasoning_pairs.get(opener[0])
        if closer is None or text[: opener.start()].strip():
            return ()
        following = next((match for match in matches if match[0] in (opener[0], closer)), None)
        return (opener, following) if following and following[0] == closer else ()

    def _tool_calls(self, text: str, matches: list[re.Match[str]]) -> Iterable[re.Match[str]]:
        """Balanced blocks, or a reply that opens with a marker that has no closer, such as `[TOOL_CALLS]`."""
        pairs, indent = self.markers.tool_call_pairs, len(text) - len(text.lstrip())
        accepted: list[re.Match[str]] = []
        pending: list[re.Match[str]] = []
        expected: list[str] = []
        for match in matches:
            if match[0] in pairs:
                if pairs[match[0]] in expected[-1:]:  # Opened again before it closed.
                    pending, expected = [], []
                expected.append(pairs[match[0]])
            elif match[0] in expected[-1:]:
                expected.pop()
            elif match[0] in pairs.values() or not (expected or accepted or match.start() == indent):
                pending, expected = [], []
                continue
            pending.append(match)
            if not expected:
                accepted += pending
                pending = []
        return accepted
