"""Labels a row with the layout and the checks of its outline, which many rows share."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from itertools import groupby, islice
from typing import Any, NamedTuple

from chatproof.data.conversation import Conversation
from chatproof.data.sequences import Draft
from chatproof.guard.core import GuardCore
from chatproof.masks.checks import Remark
from chatproof.masks.masker import Masker
from chatproof.masks.tokens import Tokens
from chatproof.seal.layout import Layout
from chatproof.seal.outline import Outline
from chatproof.seal.record import Sight
from chatproof.support.errors import ChatproofError

Label = Callable[[Conversation], tuple[list[tuple[Draft, Tokens]], list[Remark]]]
MOST_OUTLINES = 512
#: The remarks that do not depend on a row's words.
_SHARED_KINDS = ("stop_added", "switched", "rewritten", "unused", "no_stop")


class _Run(NamedTuple):
    """The text between two markers that holds a field. Without a `layout`, tokens that are the same in every row."""

    layout: Layout | None
    #: Those tokens, or the header that the text's ids have to start with.
    ids: Sequence[int]
    #: The first token that is trained, if any is.
    trained_from: int | None


class Plan(NamedTuple):
    sequences: list[list[_Run]]
    remarks: list[Remark]
    #: Each request that a sequence was made from, with the layout of its prompt.
    renders: list[tuple[dict[str, Any], Layout]]


class LayoutCache:
    def __init__(self, core: GuardCore, masker: Masker, sight: Sight, label: Label) -> None:
        self._core, self._masker, self._sight, self._label = core, masker, sight, label
        #: True for an outline that has been seen only once, and False for one that cannot be shared.
        self._plans: dict[bytes, Plan | bool] = {}

    def plan_for(self, conversation: Conversation) -> tuple[Plan | None, Outline]:
        outline = Outline({"messages": conversation.messages, "tools": conversation.tools}, self._sight)
        described = ascii((outline.request, conversation.skip, conversation.variables, date.today()))
        plan = self._plans.get(key := hashlib.sha256(described.encode()).digest())
        if plan is None:
            if len(self._plans) >= MOST_OUTLINES:
                self._plans.clear()
            self._plans[key] = True
        elif plan is True:
            plan = self._plans[key] = self._plan(outline, conversation)
        return plan if isinstance(plan, Plan) else None, outline

    def tokens(self, plan: Plan, outline: Outline, messages: list[Any], tools: Any) -> list[Tokens] | None:
        """None for a row that has to be labelled on its own."""
        if not self._masker.can_spell("".join([str(slot.value) for slot in outline.slots])):
            return None
        # The real row is always rendered, since a template can react to its words. That also holds it to the seal.
        for request, layout in plan.renders:
            real = {"messages": messages[: len(request["messages"])], "tools": tools}
            try:
                if self._core.untraced(request | real) != layout.with_texts(outline):
                    return None
            except ChatproofError:
                return None  # The row is refused again on its own, with the full reason.
        filled = [tokens for runs in plan.sequences if (tokens := self._filled(runs, outline))]
        return filled if len(filled) == len(plan.sequences) else None

    def _filled(self, runs: list[_Run], outline: Outline) -> Tokens | None:
        ids, trained, _ = tokens = Tokens([], [], [])
        for layout, run, trained_from in runs:
            if layout:
                header, text = run, layout.with_texts(outline)
                run = self._core.encoder.encode(text, ())
                if run[: len(header)] != header or self._core.markers.pattern.search(text):
                    return None
            if trained_from is not None:
                trained.append((len(ids) + trained_from, len(ids) + len(run)))
            ids += run
        return tokens

    def _plan(self, outline: Outline, conversation: Conversation) -> Plan | bool:
        try:
            sequences, remarks = self._label(
                replace(conversation, messages=outline.request["messages"] or [], tools=outline.request["tools"])
            )
            requests = [request for draft, _ in sequences for request in draft.requests]
            renders = [(request, Layout(outline, self._core.untraced(request))) for request in requests]
        except ChatproofError:
            return False
        if any(kind not in _SHARED_KINDS or "zq" in field for kind, field, _ in remarks):
            return False
        plan = Plan([list(self._runs(outline, *each)) for each in sequences], remarks, renders)
        # The stand-ins, put through the plan, have to give the labels that they were given on their own.
        stand_ins = Outline(outline.request, self._sight)
        for runs, (_, tokens) in zip(plan.sequences, sequences, strict=True):
            again = self._filled(runs, stand_ins)
            if not again or (again.ids, again.mask()) != (tokens.ids, tokens.mask()):
                return False
        return plan if self._core.matches_by_spelling else False

    def _runs(self, outline: Outline, draft: Draft, tokens: Tokens) -> Iterator[_Run]:
        rendered, encoder = draft.replies.rendered, self._core.encoder
        flagged = iter(zip(tokens.ids, tokens.mask(), strict=True))
        fixed: list[tuple[int, int]] = []
        for start, end, ids, _ in encoder.runs(rendered.text, rendered.vouched, ()):
            own = list(islice(flagged, len(ids)))
            if not (layout := Layout(outline, rendered.text[start:end])).fields:
                fixed += own
                continue
            yield from _fixed_runs(fixed)
            cut = next((max(a, start) for a, b in draft.replies.spans if a < end <= b), None)
            fixed, header = [], encoder.encode(rendered.text[start : cut or start], ())
            yield _Run(layout, header, None if cut is None else len(header))
        yield from _fixed_runs(fixed)


def _fixed_runs(flagged: list[tuple[int, int]]) -> Iterator[_Run]:
    for is_trained, group in groupby(flagged, key=lambda pair: pair[1]):
        yield _Run(None, [index for index, _ in group], 0 if is_trained else None)
