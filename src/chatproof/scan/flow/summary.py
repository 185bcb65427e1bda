"""Summaries: one value that stands for what a variable holds on every pass of a loop."""

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any

from jinja2 import nodes

from chatproof.scan.flow.causes import NOTHING, Facts, Reads
from chatproof.scan.flow.counts import NEAR
from chatproof.scan.flow.ledger import Ledger
from chatproof.scan.flow.shapes import (
    Case,
    Compound,
    Const,
    Count,
    Field,
    List,
    Loop,
    Map,
    Scope,
    Text,
    Unknown,
    Value,
    causes_in,
)
from chatproof.scan.flow.values import EMPTY, generalised, join, of, under

_DEEPEST, _LONGEST_TUPLE = 5, 4
_LITERALS = (nodes.Const, nodes.TemplateData, nodes.Neg, nodes.Call, type(None))


def signature(value: Value) -> Hashable:
    """Equal for two summaries that say the same."""
    return frozenset([(shape, causes) for shape, _, causes in value])


@lru_cache(maxsize=256)
def _lasting(known: Facts) -> Facts:
    """Facts about one particular field do not hold on another pass. Those that only describe can stay."""
    return frozenset([fact for fact in known if type(fact[1]) is bool])


class Summaries:
    """There are only so many summaries, so a loop that is run on them comes to rest."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._interned: dict[Hashable, Compound] = {}
        #: A message with a lower place than this is the same one on every pass of the innermost loop.
        self.first_place = 0

    def of(self, value: Value, node: nodes.Node, depth: int = 0) -> Value:
        ledger = self._ledger
        ledger.spend(len(value))
        simple: list[Case] = []
        groups: dict[Any, list[Case]] = {}
        for case in value:
            shape, kind = case.shape, type(case.shape)
            if kind is Const and not isinstance(shape.node, _LITERALS):
                shape = self._widened(shape, node)
                case, kind = Case(shape, case.known, case.causes), type(shape)
            if kind in (Scope, Loop):
                continue  # Each pass makes its own.
            if isinstance(shape, Compound):
                groups.setdefault(self._group(shape, depth), []).append(case)
            else:
                simple.append(self._leaf(case))
        tallies = [case for case in simple if type(case.shape) is Count and case.shape.of is None]
        if tallies:
            # A counter is some number that is at least its lowest value.
            tally = Count(None, False, min(0, *[case.shape.offset for case in tallies]))
            simple = [Case(tally, *case[1:]) if case in tallies else case for case in simple]
        return join(tuple(simple), *[self._merged(group, cases, node, depth) for group, cases in groups.items()])

    def _widened(self, computed: Const, node: nodes.Node) -> Any:
        """A loop could go on computing new constants for ever."""
        if type(computed.value) is str:
            return Text([of(computed)])
        if type(computed.value) is int and computed.value >= -NEAR:
            return Count(None, False, min(computed.value - 1, 0))
        return Unknown((), self._ledger.cause(Reads.COUNT, node))

    def _leaf(self, case: Case) -> Case:
        shape = case.shape
        if type(shape) is Field and shape.place is None and shape.message is None:
            return Case(shape, NOTHING, case.causes)
        if type(shape) is Field:
            return Case(generalised(shape, case.known | self._ledger.known, self.first_place), NOTHING, case.causes)
        return Case(shape._replace(place=None) if type(shape) is Count else shape, _lasting(case.known), case.causes)

    def _group(self, shape: Any, depth: int) -> Any:
        """Compound shapes of one group merge into one."""
        if type(shape) is Unknown:
            return Unknown, shape.cause
        if type(shape) is Text:
            return Text, None
        if depth >= _DEEPEST:
            return Unknown, None
        if type(shape) is Map:
            return Map, tuple(shape.entries)
        return List, len(shape.parts) if depth and shape.exact and len(shape.parts) <= _LONGEST_TUPLE else None

    def _merged(self, group: Any, cases: list[Case], node: nodes.Node, depth: int) -> Value:
        (kind, detail), shapes = group, [case.shape for case in cases]
        causes = NOTHING.union(*[case.causes for case in cases])

        def inner(parts_of: Callable[[Any], Iterable[Value]]) -> Value:
            parts = [under(part, case.known, NOTHING) for case in cases for part in parts_of(case.shape)]
            return self.of(tuple([case for part in parts for case in part]), node, depth + 1)

        merged: Any
        if kind is Text:
            # The causes go with the pieces that they decide.
            merged, causes = Text([self._leaves(cases)], True), NOTHING
        elif kind is Unknown:
            detail = detail or self._ledger.cause(Reads.COUNT, node)
            leaves = self._leaves([case for shape in shapes for part in shape.parts for case in part])
            merged = Unknown([leaves] if leaves else (), detail)
        elif kind is Map:
            entries = {key: inner(lambda shape: [shape.entries[key]]) for key in shapes[0].entries}  # noqa: B023
            keys = under(shapes[0].keys, NOTHING, causes_in(*[shape.keys for shape in shapes]))
            merged = Map(entries, keys, inner(lambda shape: [shape.base]))
        else:
            if detail is None:
                columns = [inner(lambda shape: shape.parts)]
            else:
                columns = [inner(lambda shape: [shape.parts[index]]) for index in range(detail)]  # noqa: B023
            kinds = {shape.of for shape in shapes}
            detail = detail is not None, kinds.pop() if len(kinds) == 1 else None, shapes[0].split_by
            merged = List(columns, *detail)
        key = (kind, detail, *map(signature, merged.parts))
        return of(self._interned.setdefault(key, merged), causes)

    def _leaves(self, cases: list[Case]) -> Value:
        leaves = []
        for case in self._ledger.walk(tuple(cases)):
            shape = case.shape
            if type(shape) is Unknown:
                # One with no parts at all would pass for a number.
                parts = (EMPTY,) if shape.parts else ()
                bare = self._interned.setdefault((Unknown, shape.cause, bool(parts)), Unknown(parts, shape.cause))
                leaves.append(Case(bare, NOTHING, case.causes))
            elif not isinstance(shape, Compound):
                leaves.append(self._leaf(case))
            elif case.causes:
                leaves += under(EMPTY, NOTHING, case.causes)
        return join(tuple(leaves))
