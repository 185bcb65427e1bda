"""One pass over a request's strings, which breaks the markers that the policy lets it and lists the rest."""

import re
from collections.abc import Mapping
from enum import Enum, IntEnum, auto
from typing import Any

from chatproof.chat.paths import Found, Path, json_path, location_of, malformed
from chatproof.gateway.settings import Settings
from chatproof.guard.allowances import Allowances
from chatproof.guard.text.breaks import Breaker, Reason, with_breaks
from chatproof.model.markers import ZERO_WIDTH_SPACE
from chatproof.support.errors import ForgedTokens

_SURROGATE = re.compile("[\ud800-\udfff]")
_REPLACEMENT = "\ufffd"
_MOST_REFUSED = 1000
_MOST_LOGGED = 20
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


class Screening:
    def __init__(
        self,
        breaker: Breaker,
        allowances: Allowances,
        settings: Settings,
        roles: frozenset[str],
        cautions: Mapping[str, Caution],
        least_caution: Caution,
        repeats: bool,
    ) -> None:
        self._breaker, self._allowances, self._repeats = breaker, allowances, repeats
        self._cautions, self._least_caution = cautions, least_caution
        self.settings, self.roles = settings, roles
        #: Whether the render check has sent this request back.
        self.is_repair = bool(cautions or least_caution)
        self.is_lenient = settings.policy == "lenient"
        #: `location: marker` for each change. Safe to log, since it holds none of the request's text.
        self.changed: dict[str, None] = {}
        self.refused: list[Found] = []
        #: Whether the request holds a U+200B that needs another beside it, if the reply is to be restored.
        self.has_repeats = False
        self.kept_reasoning = False
        #: What each changed string was before.
        self.originals: dict[str, str] = {}
        self._tool_names: dict[str, Any] = {}
        self._unanswered: set[str] = set()

    def saw_call(self, call_id: Any, name: Any) -> None:
        if isinstance(call_id, str):
            # Some models write the ids. If two open calls share one, neither's result is known to be a trusted tool's.
            is_shared = call_id in self._unanswered and self._tool_names[call_id] != name
            self._tool_names[call_id] = None if is_shared else name
            self._unanswered.add(call_id)

    def place_of_result(self, call_id: Any, claimed_name: Any = None) -> Place:
        """A call's id outranks the name that a result claims."""
        name = claimed_name
        if isinstance(call_id, str):
            name = self._tool_names.get(call_id, claimed_name)
            self._unanswered.discard(call_id)
        return Place.TRUSTED if name in self.settings.trusted_tools else Place.TOOL

    def note(self, path: Path, what: str) -> None:
        if len(self.changed) < _MOST_LOGGED:
            self.changed[f"{_location(path)}: {what}"] = None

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
            text = self._around_reasoning(text, path)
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

    def media(self, text: str, path: Path) -> str:
        """A URL or base64, which a break would spoil."""
        if not text.isascii():
            self._encodable(text, path, Place.SETTING)
        if any(len(cut.spelling) > 1 for cut in self._breaker.cuts(text)):
            raise malformed(path, "this media spells a control token, or part of one; encode it as base64")
        return text

    def _may_change(self, place: Place) -> bool:
        return place is not Place.SETTING and (self.is_lenient or place is not Place.TOOL)

    def _encodable(self, text: str, path: Path, place: Place) -> str:
        """A client that cuts a long result in the middle of an emoji leaves half of a surrogate pair."""
        try:
            text.encode()
        except UnicodeEncodeError:
            if not (self.is_lenient and self._may_change(place)):
                raise malformed(path, "holds a lone surrogate, which is not valid text; remove it") from None
            self.note(path, "a lone surrogate")
            return _SURROGATE.sub(_REPLACEMENT, text)
        return text

    def _around_reasoning(self, text: str, path: Path) -> str:
        """Templates cut a reply at its reasoning markers, so each stretch between them is a text of its own."""
        pieces, position = [], 0
        for start, end in reasoning_markers(text, self._allowances):
            pieces += [self._broken(text[position:start], path, Place.CONTENT, Caution.USUAL), text[start:end]]
            position, self.kept_reasoning = end, True
        pieces.append(self._broken(text[position:], path, Place.CONTENT, Caution.USUAL))
        return "".join(pieces)

    def _broken(self, text: str, path: Path, place: Place, caution: Caution) -> str:
        if self._breaker.unbreakable and place is not Place.TRUSTED:
            text = self._breaker.unbreakable.sub(lambda match: self._replace(match[0], path, place), text)
        cuts = self._breaker.cuts(text, every_opener=caution is not Caution.USUAL)
        if not cuts and caution <= Caution.EVERY_OPENER:
            return text
        if place is Place.TRUSTED:
            cuts = [cut for cut in cuts if cut.reason is Reason.REPEAT]
        for reason, spelling in dict.fromkeys(cut[1:] for cut in cuts):
            if reason is Reason.REPEAT:
                self.has_repeats = True
            elif reason is Reason.MARKER and not self._may_change(place):
                self._refuse(path, spelling)
            else:
                self.note(path, spelling)
        text = with_breaks(text, (cut for cut in cuts if self._repeats or cut.reason is not Reason.REPEAT))
        if caution <= Caution.EVERY_OPENER or place is Place.SETTING:
            return text
        self.note(path, "text that the template makes into a marker")
        return WITHHELD if caution is Caution.WITHHOLD else ZERO_WIDTH_SPACE + text

    def _replace(self, marker: str, path: Path, place: Place) -> str:
        if self.is_lenient and self._may_change(place):
            self.note(path, marker)
        else:
            self._refuse(path, marker)
        return _REPLACEMENT

    def _refuse(self, path: Path, marker: str) -> None:
        self.refused.append(Found(json_path(path), marker, _location(path)))
        if len(self.refused) > _MOST_REFUSED:
            raise ForgedTokens(self.refused)


def reasoning_markers(reply: str, allowances: Allowances) -> list[tuple[int, int]]:
    """Where an assistant's text opens and closes its block of reasoning."""
    if not reply.lstrip().startswith(tuple(allowances.markers.reasoning_pairs)):
        return []
    return allowances.spans(reply, ("messages", 0, "content"), [{"role": "assistant"}])


def _location(path: Path) -> str:
    if path[0] == "input":
        return " ".join(map(str, path[:3]))
    return str(path[0]) if path[0] in ("system", "instructions", "prompt", "suffix") else location_of(path)
