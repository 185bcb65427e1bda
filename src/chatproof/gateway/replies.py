"""Takes the gateway's breaks out of a reply, so that text which the model copied reaches the client as it was."""

import contextlib
import json
import re
from collections.abc import Callable, Hashable
from typing import Any

from chatproof.chat.forms import Json
from chatproof.gateway.dialects.base import Dialect
from chatproof.guard.text.breaks import Pieces, Restorer

#: Changes a whole reply. It gives None if the model that was asked about is not there.
Rewrite = Callable[[Json], Json | None]
_EVENT_END = re.compile(rb"\r?\n\r?\n")
_LINE_END = re.compile(rb"\n")
_DATA = re.compile(rb"^data: ?([^\r\n]*)", re.MULTILINE)
# Where a reply or an event has the model's text, or repeats the client's. Debugging fields show the real prompt.
_TEXT_KEYS = frozenset(
    """choices content content_block delta message response thinking output output_text item part text refusal
    name arguments input instructions tools""".split()
)


def restored_reply(reply: Json, restorer: Restorer) -> Json:
    texts = {key: value for key, value in reply.items() if key in _TEXT_KEYS}
    return {**reply, **_restored(texts, restorer, restorer.text)}


def _restored(value: Any, restorer: Restorer, restore: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return restore(value)
    if isinstance(value, list):
        return [_restored(item, restorer, restore) for item in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for key, item in value.items():
        # Arguments that come as an object have been decoded, so an escape in them is the model's own text.
        is_decoded = key in ("arguments", "input") and isinstance(item, dict)
        result[restorer.decoded(key)] = _restored(item, restorer, restorer.decoded if is_decoded else restore)
    return result


def rewritten(body: bytes, rewrite: Rewrite) -> bytes | None:
    """A body that is not a JSON object, or that needs no change, stays as it came."""
    try:
        reply = json.loads(body.decode(errors="replace"))
        result = rewrite(reply) if isinstance(reply, dict) else reply
    except (ValueError, RecursionError):
        return body
    if result == reply:
        return body
    return None if result is None else json.dumps(result).encode()


class EventStream:
    """Passes on server-sent events, or lines of JSON, each once it is whole. One with no break stays as it came."""

    def __init__(self, dialect: Dialect, restorer: Restorer | None) -> None:
        self._dialect, self._restorer = dialect, restorer
        self._is_lines, self._buffer = dialect.streams_lines, bytearray()
        #: Each text that is being restored, with the last event that had a piece of it.
        self._channels: dict[Hashable, tuple[Pieces, Json]] = {}

    def feed(self, chunk: bytes) -> bytes:
        searched = max(0, len(self._buffer) - 3)
        self._buffer += chunk
        ends = [match.end() for match in (_LINE_END if self._is_lines else _EVENT_END).finditer(self._buffer, searched)]
        events = [bytes(self._buffer[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        del self._buffer[: ends[-1] if ends else 0]
        return b"".join(map(self._event, events))

    def is_in_mid_event(self) -> bool:
        """A server may leave the line ends off its last event. One that died can look as if it had finished."""
        rest = bytes(self._buffer).strip()
        data = rest if self._is_lines else b"".join(_DATA.findall(rest))
        with contextlib.suppress(ValueError, RecursionError):
            return bool(rest) and data != b"[DONE]" and not isinstance(json.loads(data), dict)
        return True

    def finish(self, *, is_cut_short: bool = False) -> bytes:
        """Whatever is still held. Half of an event is of no use to a client, so a cut stream loses it."""
        rest = b"" if is_cut_short else self._event(bytes(self._buffer))
        held = self._release(None)
        return rest + (b"\n" if self._is_lines else b"\n\n") + held if rest and held else rest + held

    def _event(self, raw: bytes) -> bytes:
        if not self._restorer:
            return raw
        lines = [] if self._is_lines else list(_DATA.finditer(raw))
        data = raw if self._is_lines else b"\n".join(line[1] for line in lines)
        try:
            event = json.loads(data)
            if not isinstance(event, dict):
                return raw
            restored = self._restore(event, self._restorer)
        except (ValueError, TypeError, RecursionError):
            return self._release(None) + raw if data.strip() == b"[DONE]" else raw
        if restored != event:
            text = json.dumps(restored, separators=(",", ":")).encode()
            before, after = (raw[: lines[0].start(1)], raw[lines[-1].end(1) :]) if lines else (b"", b"\n")
            raw = before + text + after
        return self._release(event) + raw

    def _restore(self, event: Json, restorer: Restorer) -> Json:
        restored = restored_reply(event, restorer)
        # A piece depends on the one before it, so it is restored again from the original.
        for source, target in zip(self._dialect.deltas(event), self._dialect.deltas(restored), strict=True):
            known = self._channels.get(source.channel)
            pieces = known[0] if known else Pieces(restorer)
            self._channels[source.channel] = (pieces, restored)
            is_last = self._dialect.ends(event, source.channel)
            target.holder[target.key] = pieces.feed(source.holder[source.key], last=is_last)
        return restored

    def _release(self, ending: Json | None) -> bytes:
        """Events for what was held back from the texts that end here. None ends them all."""
        events = []
        for channel, (pieces, last) in list(self._channels.items()):
            if ending is None or self._dialect.ends(ending, channel):
                del self._channels[channel]
                if pieces.held:
                    events.append(self._dialect.event(self._dialect.carrier(last, channel, pieces.held)))
        return b"".join(events)
