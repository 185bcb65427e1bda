"""The Guard: the ids of `apply_chat_template`, except that request text stays text."""

import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from chatproof.chat.forms import Handover
from chatproof.chat.paths import Found, json_path
from chatproof.chat.types import Prompt
from chatproof.chat.validation import ROLES
from chatproof.guard.allowances import Allow
from chatproof.guard.core import GuardCore
from chatproof.guard.loading import Loaded, as_loaded, load_checked, unusable
from chatproof.guard.prompts import safe_prompt, with_breaks
from chatproof.masks.masker import Masked, Masker
from chatproof.model.delimiters import plain_delimiters
from chatproof.model.markers import control_tokens_of
from chatproof.pin.lockfile import Lock
from chatproof.pin.locks import lock_for
from chatproof.pin.verify import checked_lock
from chatproof.support.errors import UnprotectedDelimiters
from chatproof.support.files import StrPath
from chatproof.support.limits import MIB


class EncodedToken(NamedTuple):
    id: int
    #: The stretch of the stock prompt that it covers. A character of several tokens belongs to the first.
    text: str
    #: The JSON path of the field that supplied it, or `template`.
    origin: str
    control: bool
    #: Part of a marker that an unguarded tokenizer would have made a control token.
    forged: bool


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    text: Prompt
    #: Markers in the request that were encoded as text.
    kept_as_text: tuple[Found, ...]
    #: The JSON paths of fields that never reached the prompt.
    dropped: tuple[str, ...]
    tokens: tuple[EncodedToken, ...]


class Guard:
    """Wraps a Transformers tokenizer, which it never changes. Thread-safe and picklable. See docs/guard.md."""

    def __init__(
        self,
        tokenizer: Any,
        *,
        roles: Iterable[str] = (),
        allow: Allow | None = None,
        markers: Iterable[str] = (),
        ordinary: Iterable[str] = (),
        reasoning: bool = True,
        reject: bool = False,
        cache_bytes: int = 64 * MIB,
        fast: bool | None = None,
        lock: StrPath | Lock | None = None,
        seal: bool = True,
    ) -> None:
        if lock is not None and not isinstance(lock, Lock):  # Whoever has read a lock has checked the model against it.
            lock = checked_lock(tokenizer, lock)
        model = tokenizer if isinstance(tokenizer, Loaded) else as_loaded(tokenizer)
        surface = model.surface
        if surface.tokens is None:
            raise unusable(surface, "has no token table; use a tokenizer, a model folder or a GGUF")
        control = frozenset(token.content for token in control_tokens_of(surface))
        control = control.union(_names(markers)).difference(_names(ordinary))
        self._core = GuardCore(
            model,
            control,
            roles=ROLES | _names(roles),
            handover=Handover.of(tokenizer),
            allow=allow,
            reasoning=reasoning,
            reject=reject,
            cache_bytes=cache_bytes,
            fast=fast,
            lock=lock if seal else None,
        )
        self._masker = Masker(self._core)
        for problem in {plain_delimiters(text, control) for text in self._core.renderer.templates.values()} - {None}:
            warnings.warn(f"{surface.source}: {problem}", UnprotectedDelimiters, stacklevel=2)

    @classmethod
    def from_pretrained(cls, source: StrPath, *, lock: StrPath | None = None, **options: Any) -> "Guard":
        """A guard for a folder or `hf://` repository, without Transformers. A GGUF gives text mode only."""
        pinned = None if lock is None else lock_for(source, lock)
        return cls(load_checked(source, pinned, keeps_digests=False), lock=pinned, **options)

    def encode(
        self,
        messages: Any,
        tools: Any = None,
        documents: Any = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        *,
        allow: Allow | None = None,
        **variables: Any,
    ) -> list[Any]:
        """Token ids, or a list of them when `messages` is a list of conversations."""
        arguments = (tools, documents, chat_template, add_generation_prompt, continue_final_message)
        if isinstance(messages, list | tuple) and messages and isinstance(messages[0], list | tuple):
            return [self.encode(each, *arguments, allow=allow, **variables) for each in messages]
        rendered = self._core.render(messages, *arguments, allow=allow, **variables)
        return self._core.encoder.encode(rendered.text, rendered.vouched)

    def render(self, messages: Any, *args: Any, **kwargs: Any) -> Prompt:
        """The prompt as text, with each forged marker broken. Takes the arguments of `encode`."""
        return safe_prompt(self._core, self._core.render(messages, *args, **kwargs))[0]

    def inspect(self, messages: Any, *args: Any, **kwargs: Any) -> Encoded:
        """The ids of `encode` for one conversation, with where each came from."""
        rendered = self._core.render(messages, *args, **kwargs)
        kept = self._core.forged(rendered)
        forged = bytearray(len(rendered.text) + 1)
        for start, end in kept:
            forged[start:end] = b"\1" * (end - start)
        tokens, shown = [], 0
        for index, start, end in self._core.encoder.locate(rendered.text, rendered.vouched):
            path, control = rendered.path_at(start, end), index in self._core.control_ids
            origin = json_path(path) if path else "template"
            text, shown = rendered.text[max(start, shown) : end], max(end, shown)
            tokens.append(EncodedToken(index, text, origin, control, any(forged[start:end])))
        ids = [token.id for token in tokens]
        prompt, _ = with_breaks(self._core, rendered)
        return Encoded(ids, prompt, tuple(kept.values()), rendered.dropped(), tuple(tokens))

    def encode_with_mask(
        self, messages: Any, tools: Any = None, *, skip: Collection[int] = (), **kwargs: Any
    ) -> Masked:
        """The ids of `encode` for one conversation, and which are replies, other than the messages in `skip`."""
        return self._masker.encode(messages, tools, skip=skip, **kwargs)

    def decode(self, ids: Sequence[int]) -> str:
        return self._core.encoder.decode(ids)


def core_of(guard: Guard) -> GuardCore:
    """The way in for chatproof's other parts."""
    return guard._core


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)
