"""Turns a client's chat request into the one that goes upstream, or refuses it. No I/O."""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from chatproof.chat.openai import encode_arguments
from chatproof.chat.paths import KEY, Path, malformed
from chatproof.chat.validation import checked_messages, checked_variables
from chatproof.chat.walker import strings_in
from chatproof.gateway.settings import FIELDS, KWARGS, Settings
from chatproof.guard.guard import Guard, core_of
from chatproof.guard.text.requests import guarded
from chatproof.support.errors import ChatproofError, ForgedTokens, RequestError
from chatproof.support.files import parse_object

# Some servers match keys without regard to case, so an unknown key could stand in for a known one.
_MESSAGE_FIELDS = frozenset(
    """role content name tool_calls tool_call_id function_call reasoning_content reasoning thinking
    refusal annotations parsed""".split()
)
_CALL_FIELDS = frozenset({"id", "type", "index", "function"})
_FUNCTION_FIELDS = frozenset({"name", "arguments", "parsed_arguments"})
_UNKNOWN_FIELD = "the gateway does not accept this field; its operator has --allow-field"
_TEXT_PARTS = ("text", "refusal")
_MEDIA_PARTS = ("image_url", "audio_url", "video_url", "input_audio", "file")
_MEDIA_LABELS = ("detail", "format", "filename")
# No server puts these in the prompt, and `stop` rightly holds markers.
_NOT_RENDERED = {
    "messages",
    "tools",
    "chat_template_kwargs",
    "model",
    "stop",
    "user",
    "metadata",
    "logit_bias",
}
# No user name and no backslash, on which URL parsers disagree.
_HOST = re.compile(r"https?://([a-z0-9.-]+)(?::\d{1,5})?(?:[/?][^\s\\]*)?", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/]*={0,2}")


class Accepted(NamedTuple):
    body: bytes
    model: Any
    #: `location: marker` for each change. Safe to log, since it holds none of the request's text.
    changed: list[str]


class Refused(NamedTuple):
    code: str
    message: str
    logged: str = ""


@dataclass(frozen=True)
class Inspector:
    guard: Guard
    settings: Settings

    def __call__(self, data: bytes) -> Accepted | Refused:
        try:
            return self._accept(parse_object(data, "request body"))
        except ForgedTokens as error:
            return Refused("forged_tokens", str(error), "; ".join(_for_log(error.found)))
        except ChatproofError as error:
            return Refused("invalid_request", str(error))

    def _accept(self, request: dict[str, Any]) -> Accepted:
        settings = self.settings
        for name in request:
            if name not in FIELDS and name not in settings.fields:
                raise malformed((name,), _UNKNOWN_FIELD)
        self._check_variables(request)
        for index, message in enumerate(checked_messages(request.get("messages"), None)):
            self._check_message(message, ("messages", index))
        others = {
            name: value
            for name, value in request.items()
            if name not in _NOT_RENDERED and isinstance(value, str | list | dict)
        }
        variables = {**others, **encode_arguments({**request, "messages": None, "tools": None})}
        del variables["messages"]
        review = guarded(
            core_of(self.guard),
            request["messages"],
            request.get("tools"),
            settings.policy,
            settings.trusted_tools,
            variables,
        )
        try:
            body = json.dumps({**request, "messages": review.messages}, allow_nan=False, separators=(",", ":"))
        except ValueError:
            raise RequestError("request body: NaN and Infinity are not JSON; send finite numbers") from None
        return Accepted(body.encode(), request.get("model"), _for_log(review.changed))

    def _check_variables(self, request: dict[str, Any]) -> None:
        kwargs = checked_variables(request.get("chat_template_kwargs"))
        switches: dict[Path, Any] = {
            ("chat_template_kwargs", name): value for name, value in kwargs.items() if name not in self.settings.kwargs
        }
        for path, value in {**switches, ("reasoning_effort",): request.get("reasoning_effort")}.items():
            if path[-1] not in KWARGS:
                raise malformed(path, "the gateway does not accept this variable; its operator has --allow-kwarg")
            # Templates print these in the system turn, where a sentence would be an instruction.
            if not (
                value is None
                or isinstance(value, int)
                or (isinstance(value, str) and re.fullmatch(r"[a-z]{1,16}", value))
            ):
                raise malformed(path, "expected true, false, a number or one lower-case word")

    def _check_keys(self, record: Any, known: frozenset[str], path: Path) -> None:
        if record is not None and not isinstance(record, dict):
            raise malformed(path, "expected an object")
        for name, value in (record or {}).items():
            is_allowed = name in known or name in self.settings.fields
            if not is_allowed and (value is not None or name.casefold() in known):
                raise malformed((*path, name), _UNKNOWN_FIELD)

    def _check_message(self, message: Any, path: Path) -> None:
        self._check_keys(message, _MESSAGE_FIELDS, path)
        self._check_keys(message.get("function_call"), _FUNCTION_FIELDS, (*path, "function_call"))
        for index, call in enumerate(message.get("tool_calls") or ()):
            self._check_keys(call, _CALL_FIELDS, (*path, "tool_calls", index))
            self._check_keys(call.get("function"), _FUNCTION_FIELDS, (*path, "tool_calls", index, "function"))
        content = message.get("content")
        if content is not None and not isinstance(content, str | list):
            raise malformed((*path, "content"), "expected a string or a list of parts")
        for index, part in enumerate(content if isinstance(content, list) else ()):
            self._check_part(part, (*path, "content", index))

    def _check_part(self, part: Any, path: Path) -> None:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind not in (*_TEXT_PARTS, *_MEDIA_PARTS) or not part.keys() <= {"type", kind, "cache_control"}:
            raise malformed(
                path,
                f"expected a part whose type, and only other key, is one of: {', '.join(_TEXT_PARTS + _MEDIA_PARTS)}",
            )
        for at, text in strings_in(part.get(kind), (*path, kind)) if kind in _MEDIA_PARTS else ():
            if at[-1] in _MEDIA_LABELS or at[-1] is KEY or text.startswith("data:"):
                continue
            host = _HOST.fullmatch(text)
            is_allowed = host and host[1].lower() in map(str.lower, self.settings.media_hosts)
            if not is_allowed and not (at[-1] in ("data", "file_data") and _BASE64.fullmatch(text)):
                raise malformed(
                    at, "media must be inline, as a data: URL, unless the operator passes --allow-media-host"
                )


def _for_log(found: Any) -> list[str]:
    return list(dict.fromkeys(f"{location}: {marker}" for _, marker, location in found))[:20]
