"""Builds the mask of one conversation."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from chatproof.chat.forms import Message
from chatproof.chat.paths import Found, json_path
from chatproof.chat.validation import checked_messages
from chatproof.guard.core import GuardCore
from chatproof.guard.tracing import traced as t
from chatproof.guard.tracing.renderer import Rendered
from chatproof.guard.tracing.traced import Span
from chatproof.masks.checks import Note, TextCheck, covers, turn_notes
from chatproof.masks.fields import MessageField, fields_of
from chatproof.masks.flags import masked_replies
from chatproof.masks.forms import TOOLS, Forms
from chatproof.masks.shape import TurnShape
from chatproof.masks.tokens import Tokens, tokens_of
from chatproof.masks.turns import Turn, TurnFinder, generation_blocks, merged, tagged_spans
from chatproof.masks.unused import lost_in_joining, unused_fields
from chatproof.support.errors import ChatproofError, OriginError, RequestError

_MOST_SHAPES = 64
_CHANGES = ("cut", "split", "garbled", "moved", "untrained", "unknown")
_RENDER_OPTIONS = (
    "add_generation_prompt",
    "continue_final_message",
    "tokenize",
    "return_dict",
    "padding",
    "truncation",
)
_REASONING_OPTION = re.compile("think|reason")


@dataclass(frozen=True)
class Masked:
    ids: list[int]
    #: 1 for each token that the assistant produced, through the token that stops it.
    mask: list[int]
    kept_as_text: tuple[Found, ...]
    #: The JSON paths of fields that are unused, or that the template did not print as they are.
    dropped: tuple[str, ...]
    #: False when some reply is not trained through a token that stops generation.
    has_end_markers: bool
    notes: tuple[Note, ...] = ()


class Labelled(NamedTuple):
    """All that is known of one conversation's labels."""

    rendered: Rendered
    spans: list[Span]
    tokens: Tokens
    notes: list[Note]
    kept_as_text: tuple[Found, ...]
    #: The JSON paths of fields that have no effect on the prompt or the mask.
    unused: list[str]


class _Replies(NamedTuple):
    fields: list[MessageField]
    turns: list[Turn]
    spans: list[Span]


class Masker:
    """Builds masks for one guard, and remembers the turn shape of each template."""

    def __init__(self, core: GuardCore) -> None:
        self._core = core
        self._shapes: dict[object, TurnShape] = {}
        surface = core.surface
        stops = {token.content for token in surface.tokens or () if token.id in surface.stop_ids}
        self.stops = core.markers.spellings.intersection([*stops, surface.variables.get("eos_token")])
        unknown = surface.variables.get("unk_token")
        self._unknown = next((token.id for token in surface.tokens or () if token.content == unknown), -1)
        self._spellable: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return Masker, (self._core,)

    def _shape(self, tools: Any, options: Mapping[str, Any]) -> TurnShape:
        source = self._core.renderer.source(options.get("chat_template"), tools)
        switches = {key: value for key, value in options.items() if _is_switch(key, value)}
        # To a template, 0 is not false.
        key = (source, repr(switches))
        if (shape := self._shapes.get(key)) is None:
            if len(self._shapes) >= _MOST_SHAPES:
                self._shapes.clear()
            shape = self._shapes[key] = TurnShape(partial(self._render_sample, source, switches), self.stops)
        return shape

    def _render_sample(self, source: str, switches: Any, messages: Any, tools: Any, prompt: bool) -> Rendered:
        render = partial(self._core.renderer.render, messages, self._core.allowances)
        try:
            return render(tools, None, source, prompt, False, switches)
        except RequestError:
            if tools:
                raise
            return render(TOOLS, None, source, prompt, False, switches)  # A `tool_use` template may need tools.

    def forms(self, tools: Any, options: Mapping[str, Any]) -> Forms:
        return self._shape(tools, options).forms

    def spans(self, messages: Any, tools: Any = None, **kwargs: Any) -> tuple[Rendered, list[Span]]:
        """The stock prompt, with no message changed, and the sorted spans of its replies."""
        rendered = self._core.render(messages, tools, **kwargs)
        skip = masked_replies(checked_messages(messages, None))
        return rendered, _replies_in(rendered, self._shape(tools, kwargs), skip).spans

    def encode(self, messages: Any, tools: Any = None, *, skip: Collection[int] = (), **kwargs: Any) -> Masked:
        forms = self.forms(tools, kwargs)
        given = checked_messages(messages, None)
        skip = masked_replies(given).union(index + len(given) if index < 0 else index for index in skip)
        messages = list(map(forms.with_text_joined, given))
        result = self.label(messages, tools, skip, kwargs)
        replies = (index for index, role in enumerate(result.rendered.roles) if role == "assistant")
        notes = result.notes + [Note("garbled", f"messages[{n}]") for n in replies if forms.garbles(messages[n])]
        changed = [note.field for note in notes if note.kind in _CHANGES]
        return Masked(
            result.tokens.ids,
            result.tokens.mask(),
            result.kept_as_text,
            tuple(dict.fromkeys([*result.unused, *lost_in_joining(given, messages), *changed])),
            all(note.kind != "no_stop" for note in notes),
            tuple(notes),
        )

    def label(
        self,
        messages: Sequence[Message],
        tools: Any,
        skip: frozenset[int],
        options: Mapping[str, Any],
        add_stop: bool = False,
    ) -> Labelled:
        """With `add_stop`, a last reply gets the stop token that the template writes only when a turn follows."""
        core, shape = self._core, self._shape(tools, options)
        rendered = core.render(messages, tools, **options)
        replies, notes = _replies_in(rendered, shape, skip), []
        if add_stop and (stop := _missing_stop(rendered, replies.turns, shape, messages, skip)):
            rendered = _with_marker(rendered, stop)
            replies = _replies_in(rendered, shape, skip)
            notes.append(Note("stop_added", f"messages[{replies.turns[-1].message}]", stop))
        tokens = tokens_of(core.encoder, rendered, replies.spans)
        notes += turn_notes(replies.turns, replies.spans, shape, skip)
        notes += TextCheck(rendered, messages, replies.fields, core.markers, shape).notes(replies.spans, skip)
        notes += [Note("untrained", json_path(path)) for span in tokens.shared if (path := rendered.path_at(*span))]
        notes += self._unknown_characters(rendered, replies)
        source = core.renderer.source(options.get("chat_template"), tools)
        variables = {key: value for key, value in options.items() if key not in _RENDER_OPTIONS}
        unused = list(unused_fields(rendered, messages, variables, source))
        kept = tuple(core.forged(rendered).values())
        return Labelled(rendered, replies.spans, tokens, list(dict.fromkeys(notes)), kept, unused)

    def _unknown_characters(self, rendered: Rendered, replies: _Replies) -> Iterator[Note]:
        """A vocabulary gives its unknown token for a character that it lacks or, if it has none, leaves it out."""
        for field in replies.fields:
            if not field.is_reply or self._spellable.issuperset(text := rendered.text[field.start : field.end]):
                continue
            self._spellable.update(filter(self._can_spell, set(text) - self._spellable))
            if not self._spellable.issuperset(text) and covers(replies.spans, field.start, field.end):
                yield Note("unknown", json_path(field.path))

    def _can_spell(self, character: str) -> bool:
        # Alone, a character can yield a prefix token even if it is left out, so it follows a letter.
        ids, without = (self._core.encoder.encode(text, ()) for text in ("a" + character, "a"))
        return character.isspace() or (ids != without and self._unknown not in ids)


def _is_switch(name: str, value: Any) -> bool:
    """Whether a variable, such as `enable_thinking` or `reasoning_effort`, may change what is written for the model."""
    if type(value) is bool:
        return name not in _RENDER_OPTIONS
    return type(value) in (int, str) and len(str(value)) < 32 and bool(_REASONING_OPTION.search(name))


def _replies_in(rendered: Rendered, shape: TurnShape, skip: frozenset[int]) -> _Replies:
    fields = fields_of(rendered)
    if blocks := generation_blocks(rendered):
        try:
            turns = TurnFinder(rendered, shape).find(fields)
        except ChatproofError:
            turns = []  # The template refuses the sample conversations, and its tags say enough.
        return _Replies(fields, turns, tagged_spans(blocks, fields, turns, skip, shape.stops))
    turns = TurnFinder(rendered, shape).find(fields)
    found = skip.union(turn.message for turn in turns)
    for index, role in enumerate(rendered.roles):
        if role == "assistant" and index not in found:
            raise OriginError(f"messages[{index}]: the template prints nothing of this reply, so it has no span")
    return _Replies(fields, turns, merged((turn.start, turn.end) for turn in turns if turn.message not in skip))


def _missing_stop(
    rendered: Rendered, turns: list[Turn], shape: TurnShape, messages: Sequence[Message], skip: Collection[int]
) -> str | None:
    if not turns or (last := turns[-1]).marker in shape.stops or last.message in skip:
        return None
    if last.message != len(messages) - 1 or rendered.text[last.end :].strip():
        return None
    return shape.stop_if_followed(bool(messages[-1].get("tool_calls")))


def _with_marker(rendered: Rendered, marker: str) -> Rendered:
    end = len(rendered.text)
    return replace(
        rendered,
        text=rendered.text + marker,
        runs=(*rendered.runs, (len(marker), t.TEMPLATE)),
        vouched=[*rendered.vouched, (end, end + len(marker))],
        _ends=None,
    )
