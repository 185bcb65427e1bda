"""A cause together with what it does to the prompt, in the terms that the rules need."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chatproof.scan.flow import Flow
from chatproof.scan.flow.paths import SPEECH, STRUCTURE, Kind
from chatproof.scan.flow.values import Case, Cause, Const, Count, Field, Reads
from chatproof.scan.vocabulary import has_header, is_prose, is_sentence
from chatproof.template.jinja.fold import UNDEFINED

BLANKS = ("", None, UNDEFINED)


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
        """The strings that it looks for."""
        return sorted(word for word in self.cause.words if isinstance(word, str) and word)

    @cached_property
    def carried(self) -> list[str]:
        """The template's own strings that are mixed into what it looks at."""
        return [const.value for const in self.cause.carried if isinstance(const.value, str)]

    @cached_property
    def limits(self) -> list[int | float]:
        return sorted(word for word in self.cause.words if type(word) in (int, float))

    @cached_property
    def literals(self) -> list[Case]:
        return [case for case in self.effects if type(case.shape) is Const and case.shape.value not in BLANKS]

    @cached_property
    def texts(self) -> set[str]:
        return {str(case.shape.value) for case in self.literals}

    @cached_property
    def prose(self) -> list[Case]:
        return [case for case in self.literals if is_prose(str(case.shape.value))]

    @cached_property
    def fields(self) -> set[Field]:
        """The request fields that it prints, drops or changes."""
        return {case.shape for case in self.effects if type(case.shape) is Field}

    def side_of(self, case: Case) -> bool | None:
        """The outcome of the cause's test on which this is written, where that is known."""
        yes, no = ((self.cause, side) in case.known for side in (True, False))
        return yes if yes != no else None

    @cached_property
    def sentences(self) -> list[Case]:
        """The prose that is more than a label, and that was not already part of the text which the cause reads."""
        return [c for c in self.prose if is_sentence(str(c.shape.value)) and c.shape not in self.cause.carried]

    def prose_when(self, side: bool) -> list[Case]:
        return [case for case in self.prose if self.side_of(case) is side]

    @property
    def edits(self) -> bool:
        """It changes a text, as opposed to testing one."""
        return any(field.edit is self.cause for field in self.fields) or self.cause.operation == "replace"

    @property
    def moves_turns(self) -> bool:
        """It opens a turn, or decides whether the user's or the system's turns are printed."""
        headers = (case for case in self.literals if self.side_of(case) is not None)
        roles = (field for field in self.fields if field.kind is Kind.ROLE and not is_from(field, "assistant", "tool"))
        return any(has_header(str(case.shape.value)) for case in headers) or any(roles)

    @property
    def touches_instructions(self) -> bool:
        """It can drop, move or change what the user or the system said."""
        return any(map(is_instruction, self.fields))


def is_speech(field: Field) -> bool:
    return field.kind in SPEECH


def is_from(field: Field, *roles: str) -> bool:
    """Whether the field's message surely has one of these roles, or else a role that the API does not define."""
    return field.roles <= {*roles, "other"}


def is_instruction(field: Field) -> bool:
    return is_speech(field) and not is_from(field, "assistant", "tool")


def is_tooling(field: Field) -> bool:
    """It describes or calls a tool, or it is a tool's result."""
    if is_speech(field):
        return is_from(field, "tool")
    return field.kind is Kind.CHOICE or (field.kind not in STRUCTURE and field.kind is not Kind.CLOCK)


def _stands_for_a_part(case: Case, placeholders: set[Const]) -> bool:
    """Whether this is printed for one of the assistant's parts, such as an image, and is then cut with the rest."""
    if type(case.shape) is not Const:
        return type(case.shape) is Count and _is_for_parts(case.known)
    return case.shape in placeholders and any(case.shape in getattr(cause, "carried", ()) for cause in case.causes)


def _is_for_parts(known: Collection[tuple[Any, Any]]) -> bool:
    contents = (place for place, name in known if name == "string" and type(place) is tuple and place[1] == "content")
    return any(all((message, role) in known for role in ("system", "user", "tool")) for message, _ in contents)


def dependences_of(flow: Flow) -> list[Dependence]:
    placeholders = {
        text
        for cause in flow.effects
        if cause.reads is Reads.WORDING
        and cause.operation in ("split", "rsplit")
        and all(is_from(field, "assistant") or field.kind is Kind.OPTION for field in cause.fields)
        for text, known in cause.carried.items()
        if _is_for_parts(known)
    }
    for_parts = {id(case) for case in flow.written if case.causes and _stands_for_a_part(case, placeholders)}
    return [
        Dependence(cause, [case for case in effects if id(case) not in for_parts])
        for cause, effects in flow.effects.items()
    ]
