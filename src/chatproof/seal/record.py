"""What a lock stores about one template's behaviour."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

#: A passage or a marker starts with this, so that no text of the template's can pass for the name of a field.
WRITTEN = "="
START, END = "start", "end"

# The kinds of fact, each with the meaning of its terms.
FOLLOWS = "follows"  # the role of the turn, a thing, and the thing before it
REPEATS = "repeats"  # a passage that one prompt holds several times
BESIDE = "beside tools"  # a type's name or a keyword, which the request does not have
ENCODED = "encoded"  # a kind of field, and its encoding
PRINTED = "printed"  # a kind of structured data, and how, if not as one whole object
APPEARS = "appears"  # a kind of field, and how many times, if not once
MOVED = "moved"  # a kind of field that is printed after a later one
LOSES = "loses"  # a kind of field, and which of the strings that the template may see go missing from it
UNDER = "under"  # a kind of field, and the role of the turn that holds it

Fact = tuple[str, ...]


class Sight(NamedTuple):
    """What an outline keeps of a request's text, beside its structure."""

    #: Kept wherever a text holds them, such as `</think>`.
    strings: tuple[str, ...] = ()
    #: Kept where they are a variable's whole value, such as `high`.
    values: tuple[str | int, ...] = ()
    #: Whether names have to keep their order, because the template may sort them.
    sorts: bool = False


@dataclass(frozen=True)
class Seal:
    #: Sorted, so that equal seals are stored and pickled alike.
    facts: tuple[Fact, ...] = ()
    sight: Sight = field(default_factory=Sight)
    #: The formats in which the template may print the date.
    dates: tuple[str, ...] = ()
    #: The `bos_token` and `eos_token` that the samples had. A bare template has only stand-ins for them.
    tokens: Mapping[str, str] = field(default_factory=dict)

    @property
    def written(self) -> set[str]:
        """Every passage and marker that the template may write."""
        things = (thing for kind, *terms in self.facts if kind == FOLLOWS for thing in terms[1:])
        return {thing.removeprefix(WRITTEN) for thing in things if thing.startswith(WRITTEN)}
