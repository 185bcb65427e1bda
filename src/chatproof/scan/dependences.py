"""A cause together with what it does to the prompt, in the terms that the rules need."""

from dataclasses import dataclass
from functools import cached_property

from chatproof.scan.flow.paths import SPEECH, STRUCTURE, Kind
from chatproof.scan.flow.values import Case, Cause, Const, Field, Reads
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

    @property
    def operations(self) -> set[str]:
        return {self.cause.operation, *self.cause.later_operations}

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
        return [case for case in self.prose if self.side_of(case) is side and case.shape not in self.cause.carried]

    @property
    def edits(self) -> bool:
        """It changes a text, as opposed to testing one."""
        return any(field.edit is self.cause for field in self.fields) or self.cause.operation == "replace"

    @property
    def only_refuses(self) -> bool:
        return bool(self.cause.refusals) and not self.fields and not any(text.strip() for text in self.texts)

    @property
    def moves_turns(self) -> bool:
        """It opens a turn, or decides whether the user's or the system's turns are printed."""
        headers = (c for c in self.literals if self.side_of(c) is not None and c.shape not in self.cause.carried)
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
    if is_speech(field) or field.kind is Kind.CHOICE:
        return is_from(field, "tool")
    return field.kind is Kind.SETTING or (field.kind not in STRUCTURE and field.kind is not Kind.CLOCK)
