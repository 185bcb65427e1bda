"""The guard's internal interface, which text mode, data jobs, golden cases and the adapters build on.

`Guard` is the public face of one GuardCore. Nothing here is public, so it can change between releases.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

from chatproof.chat.forms import Handover
from chatproof.chat.paths import Found
from chatproof.guard.allowances import Allow, Allowances
from chatproof.guard.ids.encoder import Encoder
from chatproof.guard.loading import Loaded, unusable
from chatproof.guard.sealing import Seals, untraced_prompt
from chatproof.guard.tracing.compiler import compile_traced
from chatproof.guard.tracing.renderer import Rendered, Renderer
from chatproof.guard.tracing.traced import Span
from chatproof.model.markers import Markers
from chatproof.pin.lockfile import Lock
from chatproof.support.errors import ChatproofError, ForgedTokens, InputError

# Transformers takes these as options. Here they would become template variables and be ignored in silence,
# so each is accepted only with the value that changes nothing.
TOKENIZER_OPTIONS = {"tokenize": True, "return_dict": False, "padding": False, "truncation": False}
TOKENIZER_OPTIONS |= dict.fromkeys(("max_length", "return_tensors", "return_assistant_tokens_mask"), False)
_markers = lru_cache(maxsize=16)(Markers)


class GuardCore:
    def __init__(
        self,
        model: Loaded,
        control: frozenset[str],
        *,
        roles: frozenset[str],
        handover: Handover,
        allow: Allow | None,
        reasoning: bool,
        reject: bool,
        cache_bytes: int,
        fast: bool | None = None,
        lock: Lock | None = None,
    ) -> None:
        surface, tokens = model.surface, model.surface.tokens or ()
        self.surface = surface
        self.markers = _markers(control)
        self.control_ids = frozenset(token.id for token in tokens if token.content in control)
        self.renderer = Renderer(surface.jinja_templates(), surface.variables, self.markers, roles, handover)
        self.allowances = Allowances(self.markers, reasoning=reasoning).extended(self._checked(allow))
        if model.backend is not None:
            with suppress(ChatproofError):  # The first request would otherwise wait for this. It reports any fault.
                compile_traced(self.renderer.source(None, None))
        self._encoder = None if model.backend is None else Encoder(model.backend, tokens, control, cache_bytes, fast)
        self._reject, self._handover = reject, handover
        self._seals = Seals(lock, surface.variables, handover) if lock and lock.seals else None

    @property
    def encoder(self) -> Encoder:
        if self._encoder is None:
            raise unusable(self.surface, "has no tokenizer.json to make ids with; use the model's folder")
        return self._encoder

    @property
    def matches_by_spelling(self) -> bool:
        """Whether a control id can come only from its exact spelling, so that searching the text finds them all."""
        return self._encoder is None or self._encoder.matches_by_spelling

    def for_training_data(self) -> "GuardCore":
        """A copy that also accepts the tool calls which datasets write inside the assistant's text."""
        core = copy.copy(self)
        core.allowances = replace(self.allowances, tool_calls=True)
        return core

    def markers_in(self, text: str) -> list[str]:
        """The control tokens that the stock tokenizer would make of `text`."""
        found = [match[0] for match in self.markers.overlapping(text)]
        if not self.matches_by_spelling:
            found += [marker for marker, _, _ in self.encoder.unguarded_controls(text)]
        return found

    def render(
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
        """The stock prompt, with the origin of each character."""
        for name in variables.keys() & TOKENIZER_OPTIONS.keys():
            if bool(variables.pop(name)) != TOKENIZER_OPTIONS[name]:
                raise InputError(f"the guard returns a plain list of ids, and has no {name} option; leave it out")
        arguments = (tools, documents, chat_template, add_generation_prompt, continue_final_message, variables)
        allowances = self.allowances.extended(self._checked(allow)) if allow else self.allowances
        now = datetime.now() if self._seals else None  # Both renders have to see one time.
        rendered = self.renderer.render(messages, allowances, *arguments, now)
        if self._seals and now:
            continued = (
                partial(self._continued, rendered.source, continue_final_message, now)
                if continue_final_message
                else None
            )
            self._seals.check(rendered.source, rendered.request or {}, rendered.text, now, continued)
        if self._reject and (forged := self.forged(rendered)):
            raise ForgedTokens(forged.values())
        return rendered

    def _checked(self, allow: Allow | None) -> Allow | None:
        renderer = self.renderer
        for key in allow or ():
            if isinstance(key, int) or key in renderer.roles:
                continue
            if not any(key in renderer.roles_for(source) for source in renderer.templates.values()):
                raise InputError(
                    f"cannot allow markers in {key!r}: allow takes a role or a message's index, and markers in tools, "
                    "documents and variables always stay text. If it is a role, add it to roles"
                )
        return allow

    def untraced(self, request: Mapping[str, Any]) -> str:
        """The prompt without origins, which is several times quicker. It is sealed, but `request` is not validated."""
        source, now = self.renderer.source(None, request["tools"]), datetime.now()
        text = untraced_prompt(self.surface.variables, self._handover, source, now, request)
        if self._seals:
            self._seals.check(source, request, text, now)
        return text

    def _continued(self, source: str, field: bool | str, now: datetime, request: dict[str, Any]) -> str:
        variables = dict(request)
        messages, tools, documents, _ = map(variables.pop, ("messages", "tools", "documents", "add_generation_prompt"))
        return self.renderer.render(
            messages, self.allowances, tools, documents, source, False, field, variables, now
        ).text

    def forged(self, rendered: Rendered) -> dict[Span, Found]:
        """Each forged marker's place in the prompt, and the request field that it came from."""
        found = self.unvouched(rendered.text, rendered.vouched)
        return {span: Found.at(rendered.path_at(*span), marker) for span, marker in sorted(found.items())}

    def unvouched(self, text: str, vouched: Sequence[Span]) -> dict[Span, str]:
        """The markers that nobody vouched for, and that would be control tokens without the guard."""
        found = {(start, end): text[start:end] for start, end in _other_markers(self.markers, text, vouched)}
        if not self.matches_by_spelling:
            spelled = {start for start, _ in (*vouched, *found)}
            for marker, start, end in self.encoder.unguarded_controls(text):
                if spelled.isdisjoint(range(start, end)):
                    found[start, end] = marker
        return found


def _other_markers(markers: Markers, text: str, vouched: Sequence[Span]) -> Iterator[Span]:
    remaining = iter(vouched)
    start = end = -1
    for match in markers.pattern.finditer(text):
        while end <= match.start():
            start, end = next(remaining, (len(text) + 1,) * 2)
        if not (start <= match.start() and match.end() <= end):
            yield match.span()
