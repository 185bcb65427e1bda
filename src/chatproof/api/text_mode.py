"""The public functions of text mode."""

import os
import warnings
from collections.abc import Collection
from typing import Any

from chatproof.api.guard import Guard, core_of
from chatproof.chat.context import Request
from chatproof.chat.paths import location_of
from chatproof.chat.types import Untrusted, text_of
from chatproof.chat.validation import checked_messages, checked_objects
from chatproof.chat.walker import plain_copy, strings_in
from chatproof.guard.allowances import Allowances
from chatproof.guard.core import GuardCore
from chatproof.guard.text.fields import FieldScreen
from chatproof.guard.text.render_check import RenderCheck
from chatproof.guard.text.screen import Policy
from chatproof.model.markers import COMMON_MARKERS, Markers, break_at
from chatproof.support.errors import ForgedTokens, InputError, UnprotectedDelimiters

_COMMON = Markers(COMMON_MARKERS)


def _core(tokenizer: Any) -> GuardCore:
    """`tokenizer` is a Guard, a model source, or a Transformers, `tokenizers` or tiktoken object."""
    if isinstance(tokenizer, Guard):
        return core_of(tokenizer)
    if isinstance(tokenizer, str | os.PathLike):
        return core_of(Guard.from_pretrained(tokenizer, fast=False))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnprotectedDelimiters)
        return core_of(Guard(tokenizer, cache_bytes=0, fast=False))


def _markers_of(tokenizer: Any) -> Markers:
    return _COMMON if tokenizer is None else _core(tokenizer).markers


def control_markers(tokenizer: Any) -> frozenset[str]:
    """The spelling of every control token."""
    return _markers_of(tokenizer).spellings


def find_control_tokens(text: str | Untrusted, tokenizer: Any = None) -> list[str]:
    """The distinct markers in `text`, in order. Without a tokenizer, those of five common model families."""
    return list(dict.fromkeys(match[0] for match in _markers_of(tokenizer).overlapping(text_of(text))))


def neutralize(text: str | Untrusted, tokenizer: Any) -> str:
    """`text` with U+200B after the first character of each marker. Doing it twice changes nothing more."""
    text = text_of(text)
    return break_at(
        text, [match.start() + 1 for match in _markers_of(tokenizer).overlapping(text) if len(match[0]) > 1]
    )


def encode_text(text: str | Untrusted, tokenizer: Any) -> list[int]:
    """The ids of a plain string, with no control id among them and no BOS or EOS added."""
    text = text_of(text)
    if hasattr(tokenizer, "encode_ordinary"):
        return list(tokenizer.encode_ordinary(text))
    return _core(tokenizer).encoder.encode(plain_copy(text, ("text",)), ())


def request_strings(conversation: Any, tools: Any = None) -> list[tuple[str, str]]:
    """(location, text) for every string that a request supplies, dictionary keys too."""
    found = strings_in(conversation, ("messages",)) + strings_in(checked_objects(tools, "tools"), ("tools",))
    return [(location_of(path), text) for path, text in found]


def find_forged_tokens(conversation: Any, tools: Any, tokenizer: Any) -> list[str]:
    """Each marker in the request's fields, as in `message 2 content: <|im_end|>`. Nothing is rendered."""
    allowances = Allowances(_COMMON) if tokenizer is None else _core(tokenizer).allowances
    screen = FieldScreen(checked_messages(conversation, None), {"tools": checked_objects(tools, "tools")}, allowances)
    return list(dict.fromkeys(f"{found.location}: {found.marker}" for found in screen.refused))


def guard_request(
    conversation: Any,
    tools: Any,
    tokenizer: Any,
    *,
    policy: Policy = "strict",
    trusted_tools: Collection[str] = (),
    **variables: Any,
) -> list[dict[str, Any]]:
    """A copy of `conversation` that a server can tokenize. Raises ForgedTokens for what it cannot make safe."""
    if policy not in ("strict", "lenient"):
        raise InputError(f"unknown policy {policy!r}; choose strict or lenient")
    core, trusted = _core(tokenizer), [trusted_tools] if isinstance(trusted_tools, str) else trusted_tools
    others = {**variables, "chat_template": None, "tools": checked_objects(tools, "tools")}
    screen = FieldScreen(checked_messages(conversation, core.renderer.roles), others, core.allowances, policy, trusted)
    if screen.refused:
        raise ForgedTokens(screen.refused)
    # What passes field by field can still be joined by the template or restored by a normalizer.
    if forgeries := RenderCheck(core, trusted).forgeries(Request(screen.messages, tools, variables)):
        raise ForgedTokens(forgery.found for forgery in forgeries)
    return screen.messages
