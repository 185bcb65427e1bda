"""A cause together with the part of the prompt that it decides."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property
from string import punctuation, whitespace

from chatproof.scan.flow.causes import Cause, Edit, Reads
from chatproof.scan.flow.paths import SPEECH, Kind
from chatproof.scan.flow.shapes import Case, Const, Field
from chatproof.template.spans import walk

_INSTRUCTORS = ("system", "developer", "user")
_MOST_LINES = 40


@dataclass(eq=False)
class Dependence:
    cause: Cause
    #: The literals, fields and numbers whose place in the prompt the cause decides.
    effects: list[Case]

    @property
    def reads(self) -> Reads:
        return self.cause.reads

    @cached_property
    def kinds(self) -> set[Kind]:
        """The kinds of field that it reads."""
        return {field.kind for field in self.cause.fields}

    @cached_property
    def sought(self) -> list[str]:
        return sorted(word for word in self.cause.words if isinstance(word, str) and word)

    @cached_property
    def limits(self) -> list[int | float]:
        return sorted(word for word in self.cause.words if type(word) in (int, float))

    @cached_property
    def literals(self) -> dict[Const, list[Case]]:
        """The template's texts, other than those that the cause reads, each with the ways in which it is written."""
        found: dict[Const, list[Case]] = {}
        for case in self.effects:
            shape = case.shape
            if type(shape) is Const and type(shape.value) is str and shape not in self.cause.carried:
                found.setdefault(shape, []).append(case)
        return found

    @cached_property
    def fields(self) -> set[Field]:
        """The request fields that it prints, drops or changes."""
        return {case.shape for case in self.effects if type(case.shape) is Field}

    @cached_property
    def edited(self) -> set[Field]:
        """The request fields that reach the prompt as the cause changed them, or as a later edit left that."""
        return {field for field in self.fields if self.cause in _edits_of(field)}

    @property
    def reads_instructions(self) -> bool:
        return any(map(is_instruction, self.cause.fields))

    @cached_property
    def own_tests(self) -> set[object]:
        """The search, and the tests that it is written in, as opposed to later tests of what it decided."""
        found: set[object] = {self.cause}
        for test, facts in self.cause.tests.items():
            # One that goes on to ask for the assistant's role has only one outcome for anyone else's text.
            is_for_others = {ruled_out for _, ruled_out in facts}.issuperset(_INSTRUCTORS)
            if not is_for_others and any(part is self.cause.node for part in walk(test)):
                found.add(test)
        return found

    def side_of(self, literal: Const) -> bool | None:
        """Whether the search has to find its word for the literal to be written. None if that is unclear."""
        sides = {
            side for side in (True, False) if all((self.cause, side) in way.known for way in self.literals[literal])
        }
        return sides.pop() if len(sides) == 1 else None

    def _is_one_sided(self, ways: Iterable[Case], tests: Container[object]) -> bool | None:
        """Whether all these ways need the same outcome of one of the tests. None if they need none of the tests."""
        outcomes = [{fact for fact in way.known if fact[0] in tests} for way in ways]
        return bool(set.intersection(*outcomes)) if any(outcomes) else None

    def decides(self, literal: Const) -> bool:
        """False if each of its lines is also written on the other outcome, alone or as part of a longer text."""
        if literal.value in self.sought and self.side_of(literal):
            return True
        lines = {line.strip(whitespace + punctuation) for line in literal.value.split("\n", _MOST_LINES)}
        return any(map(self._decides_words, lines - {""}))

    def _decides_words(self, words: str) -> bool:
        same = [way for other, ways in self.literals.items() if words in other.value for way in ways]
        is_one_sided = self._is_one_sided(same, self.cause.tests)
        # All that a loop writes depends on which messages it runs over, so there a test has to tie the two together.
        return not self.cause.picks_messages if is_one_sided is None else is_one_sided

    def goes_with_a_message(self, literal: Const) -> bool:
        """Whether it is only the framing of a message that the cause drops, and so says little of the effect."""
        if self.side_of(literal):
            return False
        needed = frozenset.intersection(*(way.known for way in self.literals[literal]))
        outcomes = {fact for fact in needed if fact[0] in self.own_tests}
        return bool(outcomes and self.instructions) and all(outcomes <= way.known for way in self.instructions)

    @cached_property
    def instructions(self) -> list[Case]:
        """The ways in which it has a user's or system's text printed."""
        return [case for case in self.effects if type(case.shape) is Field and is_instruction(case.shape)]

    def withholds_instructions(self, tests: Container[object]) -> bool | None:
        """Whether a user's or system's text is printed on only one outcome. None if it needs none of the tests."""
        ways = self.instructions
        if all(way.shape.edit and way.shape.edit.edit is Edit.CUTS for way in ways):
            return False  # These are only pieces of a text, such as its reasoning.
        by_role = ([way for way in ways if role in way.shape.roles] for role in _INSTRUCTORS)
        found = {self._is_one_sided(each, tests) for each in by_role if each}
        return True in found or (None if None in found else False)


def _edits_of(field: Field) -> list[Cause]:
    edits = [field.edit] if field.edit else []
    for edit in edits:
        edits += {earlier.edit for earlier in edit.fields if earlier.edit}.difference(edits)
    return edits


def is_speech(field: Field) -> bool:
    """What someone said, as opposed to a field that the APIs do not define."""
    return field.kind in SPEECH and field.kind is not Kind.EXTRA


def is_instruction(field: Field) -> bool:
    return is_speech(field) and not field.roles.isdisjoint(_INSTRUCTORS)
