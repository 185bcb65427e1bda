"""Allowances for what lies outside the request: the clock and the engine."""

import re

from chatproof.scan import vocabulary as v
from chatproof.scan.allowances.common import (
    writes_only,
)
from chatproof.scan.dependences import BLANKS, Dependence
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.values import Case, Reads


def _is_part_of_a_date(case: Case) -> bool:
    return getattr(case.shape, "kind", Kind.CLOCK) is Kind.CLOCK and getattr(case.shape, "value", "date") not in BLANKS


def prints_the_date(dependence: Dependence) -> bool:
    """Asks if there is a clock, or works out a date, and prints nothing but a date."""

    def is_date(text: str) -> bool:
        if dependence.reads is Reads.CLOCK:
            return bool(re.fullmatch(r"[\s-]*(?:[0-3]?\d)?", text)) or text.strip().lower() in v.MONTHS
        plain, numbers = re.subn(r"\b(?:19|20)\d\d\b|\b[0-3]?\d\b", "", text)
        return numbers <= 3 and v.words_in(plain) <= v.DATES and not re.search(r"\d", plain)

    return (
        dependence.reads in (Reads.CLOCK, Reads.CLOCK_EXISTS)
        and dependence.kinds <= {Kind.CLOCK, Kind.OPTION}
        and (dependence.reads is Reads.CLOCK_EXISTS or any(map(_is_part_of_a_date, dependence.effects)))
        and writes_only(dependence, is_date, lambda field: field.kind is Kind.CLOCK, numbers=True)
    )


def leaves_a_variable_set(dependence: Dependence) -> bool:
    """Leaves a variable set where one engine forgets it, or tests for absent tools in one engine's way.

    Engines then differ in which fields and markers they print, but in no words.
    """
    return (dependence.reads is Reads.SCOPE or dependence.cause.operation == "absent") and writes_only(
        dependence, lambda text: not v.is_prose(text), lambda field: True, numbers=True
    )
