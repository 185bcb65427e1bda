"""The Guard: the ids of `apply_chat_template`, except that request text stays text."""

import copy
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from chatproof.errors import ForgedTokens, InputError, UnprotectedDelimiters
from chatproof.files import StrPath
from chatproof.guard.allowances import Allow, Allowances
from chatproof.guard.encoder import Encoder
from chatproof.guard.masks import TurnShape, assistant_spans, mask_of
from chatproof.guard.renderer import Rendered, Renderer
from chatproof.guard.request import ROLES, Found, json_path
from chatproof.guard.types import Prompt
from chatproof.limits import MIB
from chatproof.markers import Markers, control_tokens_of
from chatproof.pin.compare import raise_on_drift
from chatproof.pin.lockfile import Lock, read_lock
from chatproof.sources import read_tokenizer
from chatproof.sources.loaded import loaded_surface
from chatproof.sources.tokenizer_classes import load_tokenizer
from chatproof.surface import DEFAULT, Surface
from chatproof.template.delimiters import plain_delimiters
from chatproof.template.environment import Handover
from chatproof.verify import against_lock

# Taken as template variables, these would be ignored in silence. Each maps to the value that changes nothing.
_TOKENIZER_OPTIONS = {"tokenize": True, "return_dict": False, "padding": False, "truncation": False}
_TOKENIZER_OPTIONS |= dict.fromkeys(("max_length", "return_tensors", "return_assistant_tokens_mask"), False)
_markers = lru_cache(maxsize=16)(Markers)


class EncodedToken(NamedTuple):
    id: int
    #: The stretch of the prompt that it covers. The tokens of one multi-byte character share theirs.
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


@dataclass(frozen=True)
class Masked:
    ids: list[int]
    #: 1 for each token that the assistant produced, with the marker that ends its turn.
    mask: list[int]
    kept_as_text: tuple[Found, ...]
    dropped: tuple[str, ...]
    #: False when some assistant turn has no marker that ends it.
    has_end_markers: bool


class Loaded(NamedTuple):
    """A model that we read ourselves. The backend is None where there is only a token table."""

    surface: Surface
    backend: Any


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
    ) -> None:
        surface, backend = tokenizer if isinstance(tokenizer, Loaded) else as_loaded(tokenizer)
        if surface.tokens is None:
            raise InputError(f"{surface.source}: has no token table; use a tokenizer, a model folder or a GGUF")
        control = {token.content for token in control_tokens_of(surface)}
        control = control.union(_names(markers)).difference(_names(ordinary))
        self._source, self._reject = surface.source, reject
        self._markers = _markers(frozenset(control))
        self._allowances = Allowances(self._markers, reasoning=reasoning).extended(allow)
        self._renderer = Renderer(
            surface.jinja_templates(), surface.variables, self._markers, ROLES | _names(roles), Handover.of(tokenizer)
        )
        self._encoder = None if backend is None else Encoder(backend, surface.tokens, control, cache_bytes)
        self._control_ids = frozenset(token.id for token in surface.tokens if token.content in control)
        self._turn_shapes: dict[str, TurnShape] = {}
        for problem in {plain_delimiters(text, control) for text in self._renderer.templates.values()} - {None}:
            warnings.warn(f"{surface.source}: {problem}", UnprotectedDelimiters, stacklevel=2)

    @classmethod
    def from_pretrained(cls, source: StrPath, *, lock: StrPath | None = None, **options: Any) -> "Guard":
        """A guard for a folder or `hf://` repository, without Transformers. A GGUF gives text mode only."""
        return cls(load_checked(source, None if lock is None else read_lock(lock)), **options)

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
        rendered = self._render(messages, *arguments, allow=allow, **variables)
        return self._ids.encode(rendered.text, rendered.vouched)

    def render(self, messages: Any, *args: Any, **kwargs: Any) -> Prompt:
        """The stock prompt, as text. Takes the arguments of `encode`. Tokenizing it would not be guarded."""
        return Prompt(self._render(messages, *args, **kwargs).text)

    def inspect(self, messages: Any, *args: Any, **kwargs: Any) -> Encoded:
        """The ids of `encode` for one conversation, with where each came from."""
        rendered = self._render(messages, *args, **kwargs)
        kept = self._forged(rendered)
        forged = bytearray(len(rendered.text) + 1)
        for start, end in kept:
            forged[start:end] = b"\1" * (end - start)
        tokens = []
        for index, start, end in self._ids.locate(rendered.text, rendered.vouched):
            path, control = rendered.path_at(start, end), index in self._control_ids
            origin = json_path(path) if path else "template"
            tokens.append(EncodedToken(index, rendered.text[start:end], origin, control, any(forged[start:end])))
        ids = [token.id for token in tokens]
        return Encoded(ids, Prompt(rendered.text), tuple(kept.values()), _dropped(rendered), tuple(tokens))

    def encode_with_mask(
        self, messages: Any, tools: Any = None, *, skip: Collection[int] = (), **kwargs: Any
    ) -> Masked:
        """The ids of `encode` for one conversation, and which are replies, other than the messages in `skip`."""
        rendered = self._render(messages, tools, **kwargs)
        source = self._renderer.source(kwargs.get("chat_template"), tools)
        if source not in self._turn_shapes:
            self._turn_shapes[source] = TurnShape(self._renderer, self._allowances, source)
        spans, has_ends = assistant_spans(rendered, self._turn_shapes[source], frozenset(skip))
        ids, mask = mask_of(self._ids, rendered, spans)
        return Masked(ids, mask, tuple(self._forged(rendered).values()), _dropped(rendered), has_ends)

    def decode(self, ids: Sequence[int]) -> str:
        return self._ids.decode(ids)

    def _for_training_data(self) -> "Guard":
        """The same guard, accepting the tool calls that datasets write inside the assistant's text."""
        guard = copy.copy(self)
        guard._allowances = replace(self._allowances, tool_calls=True)
        return guard

    @property
    def _matches_by_spelling(self) -> bool:
        return self._encoder is None or self._encoder.matches_by_spelling

    def _markers_in(self, text: str) -> list[str]:
        found = [match[0] for match in self._markers.overlapping(text)]
        return found if self._matches_by_spelling else found + [m for m, _, _ in self._ids.unguarded_controls(text)]

    @property
    def _ids(self) -> Encoder:
        if self._encoder is None:
            raise InputError(f"{self._source}: has no tokenizer.json to make ids with; use the model's folder")
        return self._encoder

    def _render(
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
    ) -> Rendered:
        for name in variables.keys() & _TOKENIZER_OPTIONS.keys():
            if bool(variables.pop(name)) != _TOKENIZER_OPTIONS[name]:
                raise InputError(f"the guard returns a plain list of ids, and has no {name} option; leave it out")
        arguments = (
            tools,
            documents,
            chat_template,
            add_generation_prompt,
            continue_final_message,
            variables,
        )
        rendered = self._renderer.render(messages, self._allowances.extended(allow), *arguments)
        if self._reject and (forged := self._forged(rendered)):
            raise ForgedTokens(forged.values())
        return rendered

    def _forged(self, rendered: Rendered) -> dict[tuple[int, int], Found]:
        """What would be a control token without the guard, though nobody vouched for it."""
        found = {span: rendered.text[slice(*span)] for span in rendered.unvouched(self._markers)}
        if not self._matches_by_spelling:
            spelled = {start for start, _ in (*rendered.vouched, *found)}
            for marker, start, end in self._ids.unguarded_controls(rendered.text):
                if spelled.isdisjoint(range(start, end)):
                    found[start, end] = marker
        return {span: Found.at(rendered.path_at(*span), marker) for span, marker in sorted(found.items())}


def load_checked(source: StrPath, lock: Lock | None) -> Loaded:
    """Reads the files once, so that what is loaded is what was checked."""
    surface, files = read_tokenizer(source)
    if lock is not None:
        comparison = raise_on_drift(against_lock(lock, surface))
        if surface.digests and (lock.only is not None or lock.surface.kind != surface.kind):
            unchecked = "; ".join(comparison.not_compared)
            warnings.warn(f"{source}: the lock does not cover {unchecked}; lock this source itself", stacklevel=3)
        if lock.only is not None:  # The others were not reviewed.
            pinned = replace(surface.copies(lock.only)[0], used_by=())
            surface = replace(surface, templates=(pinned, replace(pinned, name=DEFAULT)))
    return Loaded(*load_tokenizer(surface, files)) if files else Loaded(surface, None)


def as_loaded(tokenizer: Any) -> Loaded:
    is_backend = hasattr(tokenizer, "get_added_tokens_decoder")
    return Loaded(loaded_surface(tokenizer), tokenizer if is_backend else getattr(tokenizer, "backend_tokenizer", None))


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


def _dropped(rendered: Rendered) -> tuple[str, ...]:
    reached: Collection[Any] = {origin.path for _, origin in rendered.runs}
    return tuple(json_path(path) for path in rendered.fields if path not in reached)
