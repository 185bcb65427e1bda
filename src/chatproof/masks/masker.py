"""Builds the mask of one conversation."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from chatproof.chat.forms import Message
from chatproof.chat.paths import Found, json_path
from chatproof.chat.validation import checked_messages
from chatproof.guard.core import GuardCore
from chatproof.guard.tracing.renderer import Rendered
from chatproof.guard.tracing.traced import Span
from chatproof.masks.checks import Remark, TextCheck, covers, turn_notes
from chatproof.masks.fields import MessageField, fields_of
from chatproof.masks.flags import masked_replies
from chatproof.masks.forms import TOOLS
from chatproof.masks.shape import TurnShape
from chatproof.masks.tokens import Tokens, tokens_of
from chatproof.masks.turns import Turn, TurnFinder, generation_blocks, merged, tagged_spans
from chatproof.masks.unused import RENDER_OPTIONS, lost_in_joining, unused_fields
from chatproof.support.errors import ChatproofError, OriginError, RequestError

_MOST_SHAPES = 64
_CHANGES = ("cut", "split", "garbled", "moved", "untrained", "unknown")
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
    notes: tuple[Remark, ...] = ()


class Replies(NamedTuple):
    """Where the replies are in one prompt."""

    rendered: Rendered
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

    def shape(self, tools: Any, options: Mapping[str, Any]) -> TurnShape:
        source = self._core.renderer.source(options.get("chat_template"), tools)
        switches = {key: value for key, value in options.items() if _is_switch(key, value)}
        # To a template, 0 is not false.
        key = (source, repr(switches))
        if (shape := self._shapes.get(key)) is None:
            if len(self._shapes) >= _MOST_SHAPES:
                self._shapes.clear()
            shape = self._shapes[key] = TurnShape(partial(self.sample, source, switches), self.stops)
        return shape

    def sample(self, source: str, switches: Any, messages: Any, tools: Any, prompt: bool) -> Rendered:
        render = partial(self._core.renderer.render, messages, self._core.allowances)
        try:
            return render(tools, None, source, prompt, False, switches)
        except RequestError:
            if tools:
                raise
            return render(TOOLS, None, source, prompt, False, switches)  # A `tool_use` template may need tools.

    def spans(self, messages: Any, tools: Any = None, **kwargs: Any) -> tuple[Rendered, list[Span]]:
        """The stock prompt, with no message changed, and the sorted spans of its replies."""
        rendered = self._core.render(messages, tools, **kwargs)
        skip = masked_replies(checked_messages(messages, None))
        return rendered, replies_in(rendered, self.shape(tools, kwargs), skip).spans

    def encode(self, messages: Any, tools: Any = None, *, skip: Collection[int] = (), **kwargs: Any) -> Masked:
        shape = self.shape(tools, kwargs)
        forms, given = shape.forms, checked_messages(messages, None)
        skip = masked_replies(given).union(index + len(given) if index < 0 else index for index in skip)
        messages = list(map(forms.with_text_joined, given))
        rendered = self._core.render(messages, tools, **kwargs)
        replies = replies_in(rendered, shape, skip)
        tokens, token_notes = self.tokens(replies)
        notes = [*self.notes(replies, messages, shape, skip), *token_notes]
        indexes = (index for index, role in enumerate(rendered.roles) if role == "assistant")
        notes += [Remark("garbled", f"messages[{n}]") for n in indexes if forms.garbles(messages[n])]
        changed = [note.field for note in notes if note.kind in _CHANGES]
        dropped = dict.fromkeys(
            [*unused_fields(rendered, messages, kwargs), *lost_in_joining(given, messages), *changed]
        )
        stray, has_stops = tuple(self._core.forged(rendered).values()), all(note.kind != "no_stop" for note in notes)
        return Masked(tokens.ids, tokens.mask(), stray, tuple(dropped), has_stops, tuple(dict.fromkeys(notes)))

    def notes(
        self, replies: Replies, messages: Sequence[Message], shape: TurnShape, skip: Collection[int]
    ) -> list[Remark]:
        check = TextCheck(replies.rendered, messages, replies.fields, self._core.markers, shape)
        return [*turn_notes(replies.turns, replies.spans, shape, skip), *check.notes(replies.spans, skip)]

    def tokens(self, replies: Replies) -> tuple[Tokens, list[Remark]]:
        """With the notes that only the tokenizer can give."""
        rendered = replies.rendered
        tokens = tokens_of(self._core.encoder, rendered, replies.spans)
        notes = [Remark("untrained", json_path(path)) for span in tokens.shared if (path := rendered.path_at(*span))]
        for start, end, path, _, is_reply in replies.fields:
            if is_reply and covers(replies.spans, start, end) and not self.can_spell(rendered.text[start:end]):
                notes.append(Remark("unknown", json_path(path)))
        return tokens, notes

    def can_spell(self, text: str) -> bool:
        """A vocabulary gives its unknown token for a character that it lacks or, if it has none, leaves it out."""
        if (text.isascii() and self._has_ascii) or self._spellable.issuperset(text):
            return True
        self._spellable.update(filter(self._has_character, set(text) - self._spellable))
        return self._spellable.issuperset(text)

    @cached_property
    def _has_ascii(self) -> bool:
        return all(map(self._has_character, map(chr, range(128))))

    def _has_character(self, character: str) -> bool:
        if "\ud800" <= character <= "\udfff":  # A lone surrogate, which tokenizers refuse.
            return False
        # Alone, a character can yield a prefix token even if it is left out, so it follows a letter.
        ids, without = (self._core.encoder.encode(text, ()) for text in ("a" + character, "a"))
        return character.isspace() or (ids != without and self._unknown not in ids)


def _is_switch(name: str, value: Any) -> bool:
    """Whether a variable, such as `enable_thinking` or `reasoning_effort`, may change what is written for the model."""
    if type(value) is bool:
        return name not in RENDER_OPTIONS
    return type(value) in (int, str) and len(str(value)) < 32 and bool(_REASONING_OPTION.search(name))


def replies_in(rendered: Rendered, shape: TurnShape, skip: frozenset[int]) -> Replies:
    fields = fields_of(rendered)
    if blocks := generation_blocks(rendered):
        try:
            turns = TurnFinder(rendered, shape).find(fields)
        except ChatproofError:
            turns = []  # The template refuses the sample conversations, and its tags say enough.
        return Replies(rendered, fields, turns, tagged_spans(blocks, fields, turns, skip, shape.stops))
    turns = TurnFinder(rendered, shape).find(fields)
    found = skip.union(turn.message for turn in turns)
    for index, role in enumerate(rendered.roles):
        if role == "assistant" and index not in found:
            raise OriginError(f"messages[{index}]: the template prints nothing of this reply, so it has no span")
    return Replies(
        rendered, fields, turns, merged((turn.start, turn.end) for turn in turns if turn.message not in skip)
    )
