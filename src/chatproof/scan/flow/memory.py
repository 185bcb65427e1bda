"""What loop variables remember, and whether they are used to count.

A flag that notes "there was a system message" is structure. But flags that set one another, or a flag that
turns itself over, can count messages with no number in sight. So each variable that a loop carries from pass to
pass has a Memory, which travels with its value like a cause and shows what other variables it feeds.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

from jinja2.nodes import Node

from chatproof.scan.flow.paths import NAMES, STRINGS_OR_PARTS, Kind
from chatproof.scan.flow.values import (
    NOTHING,
    Case,
    Cause,
    Causes,
    Const,
    Count,
    Field,
    List,
    Reads,
    Text,
    Unknown,
    Value,
    causes_in,
    is_string,
)

_MOST_LISTS, _MOST_OTHERS = 6, 3
_FEW_VALUES = {Kind.MESSAGE, Kind.ROLE, Kind.PART, Kind.CHOICE}
_ANYTHING = "any number of states"


@dataclass(eq=False, slots=True)
class Memory:
    node: Node
    #: The memories that decide what is assigned to the variable.
    needs: set["Memory"] = field(default_factory=set)
    #: What is assigned to it, as far as tests on structure could tell these apart.
    states: set[Hashable] = field(default_factory=set)
    #: The sorts of shape, other than constants, that are assigned to it.
    holds: set[type] = field(default_factory=set)
    grows: bool = False
    #: As a list, it does more than collect: it is remade from itself, positions thin it out, or it holds constants.
    can_count: bool = False
    #: What decides whether it is overwritten, and so whether a value from an earlier pass survives.
    overwritten_by: Causes = NOTHING

    def note(self, value: Value, control: Causes, assignment: Hashable, grows: bool, is_nested: bool) -> None:
        """Records one assignment. It `grows` if it adds to the variable's own value.

        It `is_nested` in a second loop, where it may pick any item, and not just the item of the pass.
        """
        from_data = causes_in(value)
        deciding = (from_data - {self} if grows else from_data) | control
        self.needs.update(each for each in deciding if type(each) is Memory)
        self.grows |= grows
        self.can_count |= (self in from_data and not grows) or any(map(_is_about_positions, deciding))
        self.can_count |= any(type(item.shape) in (Const, Count) for item in _items(value))
        self.overwritten_by |= NOTHING if grows else control
        self.holds.update(type(case.shape) for case in value if type(case.shape) is not Const)
        # Growing is no state of its own, since without a cause a test can tell only whether a text is empty.
        self.states.update(
            self._state(c, assignment, grows, is_nested) for c in value if not (grows and is_string(c.shape))
        )

    def note_read(self) -> None:
        """A variable that the loop both reads and appends to may decide what is appended. A counter only adds up."""
        if self.grows and not self.holds <= {Count, Unknown}:
            self.needs.add(self)

    def _state(self, case: Case, assignment: Hashable, grows: bool, is_nested: bool) -> Hashable:
        match shape := case.shape:
            case Const():
                return repr(shape.value)
            case List() if grows and all(getattr(item.shape, "kind", None) in NAMES for item in _items((case,))):
                return List
            case _ if self in causes_in((case,)):
                return _ANYTHING
            case Field() if _is_fixed(shape.place) and not shape.edit:
                return shape.place
            case Field() if shape.kind in _FEW_VALUES and not (shape.edit or is_nested):
                return assignment
            case Field() if shape.kind in STRINGS_OR_PARTS | NAMES:
                return assignment
            case Text():
                return assignment
        return _ANYTHING

    @property
    def turns_over(self) -> bool:
        """It decides which of several states it goes to next."""
        return self in self.needs and (len(self.states) > 1 or self.grows)

    @property
    def collects(self) -> bool:
        """It is one of a few variables that fill lists between them. A longer chain of them could count far."""
        chain = {self, *self.needs}
        lists = [each for each in chain if List in each.holds]
        is_short = 0 < len(lists) <= _MOST_LISTS and len(chain) - len(lists) <= _MOST_OTHERS
        has_many_states = any(each.turns_over and len(each.states) > 2 for each in chain.difference(lists))
        return is_short and not has_many_states and not any(each.can_count for each in lists)

    @property
    def counts(self) -> bool:
        # On its own, a variable with two states can tell only odd passes from even ones.
        if self in self.needs and (len(self.states) > 2 or _ANYTHING in self.states):
            return True
        if self.turns_over and any(other.turns_over for other in self.needs - {self}):
            return True  # Two of them together are the digits of a counter.
        # A flag may say when to store a position or some text, but not when to set another flag.
        return len(self.needs - {self}) > (self.grows or bool(self.holds))


def _is_about_positions(cause: Cause | Memory) -> bool:
    return isinstance(cause, Cause) and cause.reads in (Reads.POSITION, Reads.COUNT) and cause.operation != "collects"


def _items(value: Value) -> list[Case]:
    return [item for shape, _, _ in value if type(shape) is List for part in shape.parts for item in part]


def _is_fixed(place: Hashable) -> bool:
    return _is_fixed(place[0]) if isinstance(place, tuple) else isinstance(place, str)
