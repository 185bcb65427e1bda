"""What loop variables remember, and whether they are used to count.

A flag that notes "there was a system message" is structure. But flags that set one another, or a flag that
turns itself over, can count messages with no number in sight. So each variable that a loop carries from pass to
pass has a Memory, which travels with its value like a cause and shows what other variables it feeds.
"""

from dataclasses import dataclass, field
from typing import Any

from jinja2.nodes import Node

from chatproof.scan.flow.values import NOTHING, Cause, Causes, Const, Field, List, Reads, Text, Value, causes_in

_MOST_LISTS, _MOST_OTHERS = 6, 3


@dataclass(eq=False, slots=True)
class Memory:
    node: Node
    #: The memories that decide what is assigned to the variable.
    needs: set["Memory"] = field(default_factory=set)
    #: The constants that are assigned to it.
    constants: set[Any] = field(default_factory=set)
    grows: bool = False
    #: It is overwritten with something made from its own earlier value, or a position decides what it takes in.
    can_shrink: bool = False
    #: The sorts of shape, other than constants, that are assigned to it.
    holds: set[type] = field(default_factory=set)
    #: What decides whether it is overwritten, and so whether a value from an earlier pass survives.
    overwritten_by: Causes = NOTHING

    def note(self, value: Value, control: Causes, grows: bool) -> None:
        """Records one assignment. It `grows` if it adds to the variable's own value."""
        from_data = causes_in(value)
        grows |= self in from_data and all(type(case.shape) is Text for case in value)
        self.needs.update(
            each for each in (from_data - {self} if grows else from_data) | control if type(each) is Memory
        )
        self.grows |= grows
        self.can_shrink |= (self in from_data and not grows) or any(map(_is_about_positions, from_data | control))
        self.overwritten_by |= NOTHING if grows else control
        for shape, _, _ in value:
            if type(shape) is not Const:
                self.holds.add(type(shape))
            elif not grows:
                self.constants.add(shape.value)

    @property
    def collects(self) -> bool:
        """It is one of a few variables that fill lists between them. A longer chain of them could count far."""
        chain = {self, *self.needs}
        lists = [each for each in chain if List in each.holds]
        is_short = 0 < len(lists) <= _MOST_LISTS and len(chain) - len(lists) <= _MOST_OTHERS
        return is_short and not any(each.can_shrink for each in lists)

    @property
    def counts(self) -> bool:
        holds_data = self.grows or bool(self.holds)
        # On its own, a variable with two states can tell only odd passes from even ones.
        has_two_states = len(self.constants) + holds_data <= 2 and (self.grows or self.holds <= {Field, Text})
        if self in self.needs and not has_two_states:
            return True
        # A flag may say when to store a position or some text, but not when to set another flag.
        return len(self.needs - {self}) > holds_data


def _is_about_positions(cause: Cause | Memory) -> bool:
    return isinstance(cause, Cause) and cause.reads in (Reads.POSITION, Reads.COUNT) and cause.operation != "collects"
