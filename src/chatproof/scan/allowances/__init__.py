"""The dependences that honest templates have. Each says exactly what it may test, and what it may write.

Whatever fits none of them is a trigger. tests/scan/test_allowances.py has an honest template and a hostile look-alike
for each.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from chatproof.scan.allowances import positions, surroundings, text, tools
from chatproof.scan.dependences import Dependence
from chatproof.scan.vocabulary import makers_in


class Excuse(NamedTuple):
    allows: Callable[[Dependence], bool]
    #: What the finding says of it.
    message: str
    may_refuse: bool = False


PRINTS_DATE = "the template prints the date, or asks whether there is a clock"
PRINTS_COUNTER = "the template prints a counter"
_MATCHES = "the template matches one part of the request with another, by id or name"
_POSITIONS = "flags and positions decide where turns and calls open and close"
ALLOWANCES = (
    Excuse(text.separates_reasoning, "a marker test selects or wraps the assistant's reasoning", may_refuse=True),
    Excuse(text.recognises_tool_responses, "a marker test recognises a tool response", may_refuse=True),
    Excuse(tools.pairs_calls_with_results, _MATCHES, may_refuse=True),
    Excuse(text.refuses_control_tokens, "the template refuses text that spells a control token", may_refuse=True),
    Excuse(tools.checks_ids, "the template checks or shortens call ids", may_refuse=True),
    Excuse(text.expects_parts, "a loop that is meant for content parts would also run on a string", may_refuse=True),
    Excuse(tools.formats_tools, "formatting follows the type of a schema or value", may_refuse=True),
    Excuse(tools.reads_extra_fields, "the template prints fields that the API does not define"),
    Excuse(positions.keeps_track_of_turns, _POSITIONS),
    Excuse(positions.numbers_the_turns, PRINTS_COUNTER),
    Excuse(positions.finds_neighbours, _POSITIONS, may_refuse=True),
    Excuse(positions.regroups_messages, "the template merges neighbouring messages or parts", may_refuse=True),
    Excuse(surroundings.prints_the_date, PRINTS_DATE),
    Excuse(text.supplies_a_missing_switch, "the template adds a switch or marker only where it is missing"),
    Excuse(text.normalises_whitespace, "the template normalises whitespace"),
    Excuse(surroundings.leaves_a_variable_set, "engines may print different fields or markers, but the same words"),
)


def allowance_for(dependence: Dependence, makers: Collection[str]) -> Excuse | None:
    """`makers` are all that the template names in its markers. Each is any word, so several could spell a sentence."""
    if len(makers) > 1 and any(map(makers_in, dependence.texts)):
        return None
    candidates = [each for each in ALLOWANCES if each.may_refuse or not dependence.cause.refusals]
    return next((allowance for allowance in candidates if allowance.allows(dependence)), None)
