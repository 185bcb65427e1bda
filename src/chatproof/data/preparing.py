"""Turns one row into sequences of ids and labels, or says why it is left out."""

from array import array
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from chatproof.api.guard import Guard, core_of
from chatproof.chat.walker import strings_in
from chatproof.data.columns import PROMPT, REJECTED, Row, filled
from chatproof.data.conversation import Conversation
from chatproof.data.fitting import fitted
from chatproof.data.kinds import FAULTS, TURNS, wording
from chatproof.data.layout_cache import LayoutCache
from chatproof.data.layouts import conversations_in, unused_columns
from chatproof.data.paths import HELD_OUT
from chatproof.data.plain_rows import PlainRows
from chatproof.data.remarks import MEDIA_KEY, remarks_on_row
from chatproof.data.sequences import Draft, Sequencer
from chatproof.data.switches import Switches
from chatproof.guard.core import GuardCore
from chatproof.masks.checks import Remark
from chatproof.masks.flags import FLAGS
from chatproof.masks.masker import Masker
from chatproof.masks.tokens import Tokens
from chatproof.model.markers import MARKER_SHAPE
from chatproof.model.surface import Template
from chatproof.probe.spelled import Spelled
from chatproof.seal.record import Sight
from chatproof.support.errors import ChatproofError, InputError, RequestError, UnapprovedPrompt, some_of

IGNORED = -100
#: Columns that hold some of the question. A layout reads only the first prompt column that it finds.
_ASKING = (*PROMPT, "choices", "options")


@dataclass(slots=True)
class Prepared:
    error: str = ""
    #: (field, marker) for each stray marker.
    findings: list[tuple[str, str]] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    #: The ids and the labels of each sequence.
    sequences: "list[tuple[array[int], array[int]]]" = field(default_factory=list)
    trained: int = 0


@dataclass(frozen=True)
class Choices:
    max_length: int | None = None
    drop_stray: bool = False
    keep: Sequence[str] = ()
    turns: str = "each"
    allow: Collection[str] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, given, known in (("turns", [self.turns], TURNS), ("allow", self.allow, FAULTS)):
            if unknown := [each for each in given if each not in known]:
                raise InputError(f"{name}: {unknown[0]!r} is not one of {', '.join(known)}")


class Preparer:
    def __init__(self, core: GuardCore, choices: Choices) -> None:
        self._core = core = core.for_training_data()
        self._masker, self.choices = Masker(core), choices
        spelled = {text: Spelled(Template(name, text, name)) for name, text in core.renderer.templates.items()}
        self._switches = {source: Switches(self._masker, source, each) for source, each in spelled.items()}
        self._own_markup = core.markers.spellings.union(*map(MARKER_SHAPE.findall, spelled))
        # An outline keeps the words that the template looks for. Keeping punctuation would make every outline unique.
        seen = {text for each in spelled.values() for text in each.sight(()).strings if text.lower().islower()}
        sight = Sight(
            tuple(sorted(seen.union(("<think>", "</think>"), *core.markers.reasoning_pairs.items()))), (), False
        )
        self._layouts = LayoutCache(core, self._masker, sight, self._label)
        self._plain = PlainRows(core, self._layouts, sight)

    def __reduce__(self) -> tuple[Any, ...]:
        return Preparer, (self._core, self.choices)

    def __call__(self, row: Any) -> Prepared:
        try:
            row = filled(row)
            sequences, remarks = self._plain.labelled(row) or self._labelled(row)
        except ChatproofError as error:
            return Prepared(str(error))
        result = Prepared(findings=[(path, marker) for kind, path, marker in remarks if kind == "stray"])
        result.error = self._objection(sequences, remarks)
        if result.error:
            return result
        result.remarks = [remark for remark in remarks if remark.kind != "stray"]
        for tokens in sequences:
            ids, labels = array("i", tokens.ids), array("i", [IGNORED]) * len(tokens.ids)
            for start, end in tokens.trained:
                labels[start:end] = ids[start:end]
                result.trained += end - start
            result.sequences.append((ids, labels))
        return result

    def _labelled(self, row: Row) -> tuple[list[Tokens], list[Remark]]:
        given = conversation = _trainable(row)
        given.variables = {**self.choices.variables, **given.variables}
        try:
            shape = self._masker.shape(given.tools, given.variables)
            conversation = fitted(given, shape, self._core)
            plan, outline = self._layouts.plan_for(conversation)
            if plan and (sequences := self._layouts.tokens(plan, outline, conversation.messages, conversation.tools)):
                remarks = plan.remarks
            else:
                drafts, remarks = self._label(conversation)
                plan, sequences = None, [tokens for _, tokens in drafts]
        except ChatproofError as error:
            words = f". The template {error.words}" if isinstance(error, UnapprovedPrompt) else ""
            raise RequestError(conversation.in_row(str(error)) + words) from None
        own = remarks_on_row(given, conversation, shape, self._own_markup)
        remarks = [each._replace(field=conversation.in_row(each.field)) for each in remarks]
        remarks += [each._replace(field=given.in_row(each.field)) for each in own]
        remarks = list(dict.fromkeys([*remarks, *self._remarks_on_columns(row, given)]))
        if plan:
            self._plain.learn(row, conversation.messages, plan, outline, remarks)
        return sequences, remarks

    def _label(self, conversation: Conversation) -> tuple[list[tuple[Draft, Tokens]], list[Remark]]:
        switches = self._switches[self._core.renderer.source(None, conversation.tools)]
        return Sequencer(self._core, self._masker, switches, conversation).sequences(self.choices.turns)

    def _remarks_on_columns(self, row: Row, conversation: Conversation) -> Iterator[Remark]:
        for column, value in unused_columns(row, [conversation]).items():
            name = str(column)
            if MEDIA_KEY.fullmatch(name):
                yield Remark("media", name)
            elif name in FLAGS:
                yield Remark("weight", name)
            elif name.lower() == "split" and HELD_OUT.search(str(value)):
                yield Remark("held_out", name)
            elif name.lower() not in map(str.lower, self.choices.keep):
                is_lost = name.lower() in _ASKING and _is_missing(value, conversation)
                yield Remark("lost" if is_lost else "rejected" if column in REJECTED else "unused", name)

    def _objection(self, sequences: list[Tokens], remarks: list[Remark]) -> str:
        faults = [each for each in remarks if each.kind in FAULTS and each.kind not in self.choices.allow]
        if faults:
            kinds = [kind for kind in FAULTS if any(each.kind == kind for each in faults)]
            first = next(each for each in faults if each.kind == kinds[0])
            return f"{wording(*first)} (--allow {' --allow '.join(kinds)} writes it anyway)"
        if not all(tokens.trained for tokens in sequences):
            return "the row has no assistant turn to train on"
        if self.choices.drop_stray and (stray := [each for each in remarks if each.kind in ("stray", "split")]):
            return f"{stray[0].field} holds the stray marker {stray[0].marker} (--drop-stray)"
        length, limit = max(len(tokens.ids) for tokens in sequences), self.choices.max_length
        if limit is not None and length > limit:
            return f"{length:,} tokens, which is over the --max-length of {limit:,}"
        return ""


_preparers: WeakKeyDictionary[Guard, Preparer] = WeakKeyDictionary()


def preparer_for(guard: Guard, choices: Choices) -> Preparer:
    """Learning a template's ways takes longer than a small batch does, so each guard keeps its last preparer."""
    if (preparer := _preparers.get(guard)) is None or preparer.choices != choices:
        preparer = _preparers[guard] = Preparer(core_of(guard), choices)
    return preparer


def _is_missing(value: Any, conversation: Conversation) -> bool:
    """Whether a row whose prompt is a column of text says something in `value` that its messages do not."""
    if not any(
        place.content == place.role and place.content.partition("+")[0] in PROMPT for place in conversation.places
    ):
        return False
    said = "\n".join([text for _, text in strings_in(conversation.messages, ("messages",))])
    return any(text.strip() not in said for _, text in strings_in(value, ("column",)))


def _trainable(row: Row) -> Conversation:
    if not (conversations := conversations_in(row)):
        columns = some_of([str(column)[:40] for column in row]) or "none"
        raise RequestError(
            f"the row is not a conversation with a reply (columns with a value: {columns}); "
            "see docs/training-data.md for the layouts"
        )
    if conversations[0].objection:
        raise RequestError(conversations[0].objection)
    return conversations[0]
