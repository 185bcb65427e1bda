"""Finds the markers in each field of a request, and breaks the ones that the policy lets it."""

import json
import re
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate, groupby
from typing import Any, Literal

from chatproof.chat.handover import REASONING_FIELDS
from chatproof.chat.openai import decoded_arguments
from chatproof.chat.paths import KEY, Found, Path
from chatproof.chat.validation import TOOL_ROLES, role_of
from chatproof.chat.walker import rebuild
from chatproof.guard.allowances import Allowances
from chatproof.guard.text.escapes import with_escapes_decoded
from chatproof.model.markers import break_at
from chatproof.support.errors import ForgedTokens

Policy = Literal["strict", "lenient"]
_MOST_REFUSED = 1000


class FieldCheck:
    """Goes through a request's fields, neutralizing what the policy lets it and listing the rest."""

    def __init__(self, messages: list[Mapping[str, Any]], allowances: Allowances, policy: Policy | None = None) -> None:
        self._original, self._allowances, self._policy = messages, allowances, policy
        self._search = allowances.markers.pattern.search
        self.changed: list[Found] = []
        self.refused: list[Found] = []
        #: How many markers were structure that the allowances accept.
        self.accepted = 0
        self.messages: list[dict[str, Any]] = rebuild(messages, ("messages",), self._visit)
        for index, message in enumerate(self.messages):
            if isinstance(message.get("content"), list):
                self._across_parts(message["content"], ("messages", index, "content"))

    def other(self, value: Any, name: str) -> None:
        rebuild(value, (name,), self._visit)

    def _is_result(self, path: Path) -> bool:
        return path[0] == "messages" and path[2] == "content" and role_of(self._original[int(path[1])]) in TOOL_ROLES

    def _may_change(self, path: Path) -> bool:
        if self._policy is None or path[0] != "messages" or path[-1] is KEY:
            return False
        if self._is_result(path):
            return self._policy == "lenient"
        return (
            path[2] == "content" or path[2] in REASONING_FIELDS or (self._policy == "lenient" and "arguments" in path)
        )

    def _visit(self, text: str, path: Path, untrusted: bool) -> str:
        if path[-1] == "arguments" and path[0] == "messages" and path.index("arguments") == len(path) - 1:
            return self._arguments(text, path)
        if self._policy and "\\" in text and self._is_result(path):
            text = self._escaped_in_result(text, path)
        return self._text(text, path, untrusted)

    def _text(self, text: str, path: Path, untrusted: bool = True) -> str:
        if not self._search(text):
            return text
        accepted = set(() if untrusted else self._allowances.spans(text, path, self._original))
        self.accepted += len(accepted)
        matches = [match for match in self._allowances.markers.overlapping(text) if match.span() not in accepted]
        return break_at(text, self._cuts(matches, path))

    def _cuts(self, matches: list[re.Match[str]], path: Path) -> list[int]:
        may_change = self._may_change(path)
        for marker in dict.fromkeys(match[0] for match in matches):
            if may_change and len(marker) > 1:
                self.changed.append(Found.at(path[:3], marker))
            else:
                self.refused.append(Found.at(path, marker))
        if self._policy and len(self.refused) > _MOST_REFUSED:
            raise ForgedTokens(self.refused)
        return [match.start() + 1 for match in matches if may_change]

    def _escaped_in_result(self, text: str, path: Path) -> str:
        """Some servers decode a result that is JSON."""
        decoded = with_escapes_decoded(text)
        accepted = self._allowances.spans(decoded.text, path, self._original)
        hidden = [
            match
            for match in self._allowances.markers.overlapping(decoded.text)
            if not (accepted or text.startswith(match[0], decoded.source_position(match.start())))
        ]
        return break_at(text, list(map(decoded.source_position, self._cuts(hidden, path))))

    def _arguments(self, text: str, path: Path) -> str:
        """A server decodes these, so `\\u003c` is as good as `<`."""
        decoded = decoded_arguments(text, path)
        if decoded is text:
            # Some servers repair broken JSON, so its escapes count too.
            unescaped = re.sub(r"\\u([0-9a-fA-F]{4})|\\(/)", lambda m: m[2] or chr(int(m[1], 16)), text)
            if hidden := set(self._allowances.markers.pattern.findall(unescaped)).difference(
                self._allowances.markers.pattern.findall(text)
            ):
                self.refused += [Found.at(path, marker) for marker in sorted(hidden)]
            return self._text(text, path)
        before = len(self.changed)
        safe = rebuild(decoded, path, lambda value, at, _: self._text(value, at))
        return text if len(self.changed) == before else json.dumps(safe, ensure_ascii=False)

    def _across_parts(self, parts: list[Any], path: Path) -> None:
        """A marker that starts in one text part and ends in a later one."""
        # Servers make a refusal into a text part.
        keys = ["refusal" if isinstance(part, dict) and part.get("type") == "refusal" else "text" for part in parts]
        texts: list[Any] = [part.get(keys[i]) if isinstance(part, dict) else part for i, part in enumerate(parts)]
        places = [index for index, text in enumerate(texts) if isinstance(text, str)]
        bounds = [0, *accumulate(len(texts[index]) for index in places)]
        joined = "".join(texts[index] for index in places)
        matches = self._allowances.markers.overlapping(joined) if len(places) > 1 else ()
        for number, found in groupby(matches, key=lambda match: bisect_right(bounds, match.start()) - 1):
            index, start, end = places[number], *bounds[number : number + 2]
            cuts = self._cuts([match for match in found if match.end() > end], (*path, index))
            text = break_at(texts[index], [cut - start for cut in cuts])
            parts[index] = {**parts[index], keys[index]: text} if isinstance(parts[index], dict) else text
