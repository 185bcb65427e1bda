"""Screens a request that a Python caller gave. Nothing will undo the breaks, so only whole markers get one."""

import json
import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import Any

from chatproof.chat.arguments import decoded_arguments
from chatproof.chat.forms import REASONING_FIELDS, Json, Message
from chatproof.chat.paths import KEY, Path
from chatproof.chat.validation import TOOL_ROLES, role_of
from chatproof.chat.walker import rebuild
from chatproof.guard.allowances import Allowances
from chatproof.guard.text.breaks import Cut, Reason, breaker_for, with_breaks
from chatproof.guard.text.escapes import with_escapes_decoded
from chatproof.guard.text.screen import Caution, Place, Policy, Screen
from chatproof.guard.text.trust import trusted_results


class FieldScreen(Screen):
    """With no policy, it lists every marker that is spelled out as `refused`."""

    def __init__(
        self,
        messages: Sequence[Message],
        others: Mapping[str, Any],
        allowances: Allowances,
        policy: Policy | None = None,
        trusted_tools: Collection[str] = (),
    ) -> None:
        super().__init__(breaker_for(allowances.markers.spellings), allowances, policy or "strict", trusted_tools)
        self._trusted = set(trusted_results(messages, trusted_tools))
        self._original, self._only_lists = messages, policy is None
        if self._only_lists:
            self.most_refused = math.inf
        #: How many markers were structure that the allowances accept.
        self.accepted = 0
        screened = rebuild(messages, ("messages",), self._visit)
        for index, message in enumerate(screened):
            if isinstance(message.get("content"), list):
                self._across_parts(message["content"], ("messages", index, "content"))
        for name, value in others.items():
            rebuild(value, (name,), self._visit)
        self.messages: list[Json] = screened

    def _place(self, path: Path) -> Place:
        if self._only_lists or path[0] != "messages" or path[-1] is KEY:
            return Place.SETTING
        if path[2] == "content":
            return Place.TOOL if role_of(self._original[int(path[1])]) in TOOL_ROLES else Place.CONTENT
        if path[2] in REASONING_FIELDS:
            return Place.CONTENT
        return Place.TOOL if "arguments" in path else Place.SETTING

    def _visit(self, text: str, path: Path, untrusted: bool) -> str:
        if path[-1] == "arguments" and path[0] == "messages" and path.index("arguments") == len(path) - 1:
            return self._arguments(text, path)
        if self._breaker.is_plain(text):
            return text
        is_trusted = path[0] == "messages" and path[1] in self._trusted and path[-1] is not KEY
        if is_trusted and not untrusted:
            return text
        kept = () if untrusted else self._allowances.spans(text, path, self._original)
        self.accepted += len(kept)
        return self.around(kept, text, path, self._place(path))

    def _arguments(self, text: str, path: Path) -> str:
        """A server decodes these, so `\\u003c` is as good as `<`."""
        decoded = decoded_arguments(text, path)
        if decoded is not text:
            safe = rebuild(decoded, path, lambda value, at, _: self.text(value, at, self._place(at)))
            return text if safe == decoded else json.dumps(safe, ensure_ascii=False)
        # Some servers repair broken JSON, and there is no telling whether a hidden marker would then be in a key.
        findall = self._allowances.markers.pattern.findall
        for marker in sorted(set(findall(with_escapes_decoded(text).text)).difference(findall(text))):
            self._refuse(path, marker)
        return self.text(text, path, self._place(path))

    def _across_parts(self, parts: list[Any], path: Path) -> None:
        """A marker that starts in one text part and ends in a later one."""
        # Servers make a refusal into a text part.
        keys = ["refusal" if isinstance(part, dict) and part.get("type") == "refusal" else "text" for part in parts]
        found = [part.get(key) if isinstance(part, dict) else part for part, key in zip(parts, keys, strict=True)]
        texts = [text if isinstance(text, str) else "" for text in found]
        ends = list(accumulate(map(len, texts)))
        by_part = defaultdict(list)
        for cut in self._breaker.whole_markers("".join(texts)):
            index = bisect_left(ends, cut.position)
            if cut.reason is Reason.MARKER and cut.position - 1 + len(cut.spelling) > ends[index]:
                by_part[index].append(cut._replace(position=cut.position - ends[index] + len(texts[index])))
        for index, cuts in sorted(by_part.items()):
            self._judge(cuts, (*path, index), self._place(path))
            text = with_breaks(texts[index], cuts)
            parts[index] = {**parts[index], keys[index]: text} if isinstance(parts[index], dict) else text

    def _cuts(self, text: str, place: Place, caution: Caution) -> list[Cut]:
        # Servers decode only a call's arguments and a tool's result.
        cuts = self._breaker.cuts(text) if place is Place.TOOL else self._breaker.whole_markers(text)
        return sorted((cut for cut in cuts if cut.reason is Reason.MARKER), key=lambda cut: cut.position)

    def _replace(self, marker: str, path: Path, place: Place) -> str:
        self._refuse(path, marker)
        return marker
