"""One pass over a request's strings, which breaks the markers that the policy lets it and lists the rest."""

import re
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, IntEnum, auto
from typing import Any, Literal

from chatproof.chat.paths import Found, Path
from chatproof.chat.walker import Walker
from chatproof.guard.allowances import Allowances
from chatproof.guard.text.breaks import Breaker, Cut, Reason, with_breaks
from chatproof.guard.text.trust import Trust
from chatproof.model.markers import ZERO_WIDTH_SPACE
from chatproof.support.errors import ForgedTokens, RequestError

Policy = Literal["strict", "lenient"]
_SURROGATE = re.compile("[\ud800-\udfff]")
_REPLACEMENT = "\ufffd"
MOST_NOTED = 20
WITHHELD = "(The gateway left this text out, because the model would have read a control token in it.)"


class Place(Enum):
    """What a string is to the conversation, which decides what happens to a marker in it."""

    #: Content and reasoning. A marker is broken.
    CONTENT = auto()
    #: The same, where an assistant's message starts. One block of reasoning there keeps its markers.
    REPLY = auto()
    #: Tools, calls and results. The lenient policy breaks a marker, and the strict one refuses it.
    TOOL = auto()
    #: The result of a tool that the operator trusts. A marker stays.
    TRUSTED = auto()
    #: Template variables, output formats and media. A marker is refused.
    SETTING = auto()


class Caution(IntEnum):
    """What is done to a string that gave a marker after the template or the normalizer had worked on it."""

    USUAL = 0
    EVERY_OPENER = 1
    #: For a template that writes the opener itself, as in `'<' ~ key ~ '>'`.
    ALSO_AT_THE_START = 2
    WITHHOLD = 3


class Screen:
    """`cautions` has the level of each string that was at fault, and `least_caution` is the level of all the others."""

    most_refused: float = 1000

    def __init__(
        self,
        breaker: Breaker,
        allowances: Allowances,
        policy: Policy,
        trusted_tools: Collection[str],
        cautions: Mapping[str, Caution] | None = None,
        least_caution: Caution = Caution.USUAL,
        repeats: bool = False,
    ) -> None:
        self._breaker, self._allowances, self._repeats = breaker, allowances, repeats
        self._cautions, self._least_caution = cautions, least_caution
        self.trust = Trust(trusted_tools)
        #: Whether the render check has sent this request back.
        self.is_repair = bool(cautions or least_caution)
        self.is_lenient = policy == "lenient"
        #: The place of each change, and the marker or the reason for it.
        self.changed: dict[tuple[Path, str], None] = {}
        self.refused: list[Found] = []
        #: Whether the request holds a U+200B that needs another beside it, if the reply is to be restored.
        self.has_repeats = False
        #: What each changed string was before.
        self.originals: dict[str, str] = {}

    def place_of_result(self, call_id: Any, claimed_name: Any = None) -> Place:
        return Place.TRUSTED if self.trust.covers(call_id, claimed_name) else Place.TOOL

    def note(self, path: Path, what: str) -> None:
        if len(self.changed) < MOST_NOTED:
            self.changed[path[:3], what] = None

    def key(self, key: str, path: Path, place: Place) -> str:
        """Some templates and built-in renderers write a key as a tag. The render check does not see them all."""
        is_suspect = self._least_caution or not key.isidentifier()
        if is_suspect and self._may_change(place) and self._breaker.is_tag_of_marker(key):
            return self.text(key, path, place, Caution.ALSO_AT_THE_START)
        return self.text(key, path, place)

    def text(self, text: str, path: Path, place: Place, caution: Caution = Caution.USUAL) -> str:
        """`text` as it goes upstream."""
        if not (caution or self.is_repair) and text.isascii() and self._breaker.is_plain(text):
            return text
        original, caution = text, caution or self._least_caution
        if self._cautions:
            caution = max(caution, self._cautions.get(text, caution))
        if not text.isascii():
            text = self._encodable(text, path, place)
        if caution is Caution.USUAL and place is Place.REPLY:
            text = self.around(reasoning_markers(text, self._allowances), text, path, Place.CONTENT)
        else:
            text = self._broken(text, path, place, caution)
        if text is not original:
            self.originals[text] = original
        return text

    def merged_if_needed(self, parts: list[Any], path: Path, place: Place) -> list[Any]:
        """Parts can cut a JSON escape in two, where no break fits. All their text then goes into the first."""
        places = [index for index, part in enumerate(parts) if type(part) is dict and type(part.get("text")) is str]
        texts = [parts[index]["text"] for index in places]
        if len(texts) < 2 or place is Place.TRUSTED or not self._breaker.hide_a_marker(texts):
            return parts
        self.note(path, "JSON that is cut across parts")
        merged = {**dict.fromkeys(places, ""), places[0]: "".join(texts)}
        return [{**part, "text": merged[index]} if index in merged else part for index, part in enumerate(parts)]

    def _may_change(self, place: Place) -> bool:
        return place is not Place.SETTING and (self.is_lenient or place is not Place.TOOL)

    def _encodable(self, text: str, path: Path, place: Place) -> str:
        """A client that cuts a long result in the middle of an emoji leaves half of a surrogate pair."""
        try:
            return Walker().beyond_ascii(text, path)
        except RequestError:
            if not (self.is_lenient and self._may_change(place)):
                raise
            self.note(path, "a lone surrogate")
            return _SURROGATE.sub(_REPLACEMENT, text)

    def around(self, kept: Sequence[tuple[int, int]], text: str, path: Path, place: Place) -> str:
        """Templates cut a text at the markers that it may keep, so each stretch between them is a text of its own."""
        pieces, position = [], 0
        for start, end in kept:
            pieces += [self._broken(text[position:start], path, place, Caution.USUAL), text[start:end]]
            position = end
        pieces.append(self._broken(text[position:], path, place, Caution.USUAL))
        return "".join(pieces)

    def _cuts(self, text: str, place: Place, caution: Caution) -> list[Cut]:
        return self._breaker.cuts(text, every_opener=caution is not Caution.USUAL)

    def _broken(self, text: str, path: Path, place: Place, caution: Caution) -> str:
        if self._breaker.unbreakable and place is not Place.TRUSTED:
            text = self._breaker.unbreakable.sub(lambda match: self._replace(match[0], path, place), text)
        cuts = self._cuts(text, place, caution)
        if not cuts and caution <= Caution.EVERY_OPENER:
            return text
        if place is Place.TRUSTED:
            cuts = [cut for cut in cuts if cut.reason is Reason.REPEAT]
        self._judge(cuts, path, place)
        text = with_breaks(text, (cut for cut in cuts if self._repeats or cut.reason is not Reason.REPEAT))
        if caution <= Caution.EVERY_OPENER or place is Place.SETTING:
            return text
        self.note(path, "text that the template makes into a marker")
        return WITHHELD if caution is Caution.WITHHOLD else ZERO_WIDTH_SPACE + text

    def _judge(self, cuts: list[Cut], path: Path, place: Place) -> None:
        for reason, spelling in dict.fromkeys(cut[1:] for cut in cuts):
            if reason is Reason.REPEAT:
                self.has_repeats = True
            elif reason is Reason.MARKER and not self._may_change(place):
                self._refuse(path, spelling)
            else:
                self.note(path, spelling)

    def _replace(self, marker: str, path: Path, place: Place) -> str:
        if self.is_lenient and self._may_change(place):
            self.note(path, marker)
        else:
            self._refuse(path, marker)
        return _REPLACEMENT

    def _refuse(self, path: Path, marker: str) -> None:
        self.refused.append(Found.at(path, marker))
        if len(self.refused) > self.most_refused:
            raise ForgedTokens(self.refused)


def reasoning_markers(reply: str, allowances: Allowances) -> list[tuple[int, int]]:
    """Where an assistant's text opens and closes its block of reasoning."""
    if not reply.lstrip().startswith(tuple(allowances.markers.reasoning_pairs)):
        return []
    return allowances.spans(reply, ("messages", 0, "content"), [{"role": "assistant"}])
