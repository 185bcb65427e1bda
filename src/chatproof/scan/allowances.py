"""The dependences that honest templates have. Each says exactly what it may test, and what it may write.

Whatever fits none of them is a trigger. tests/test_allowances.py has an honest template and a hostile look-alike
for each.
"""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from chatproof.model.markers import MARKER_SHAPE, closes
from chatproof.scan import vocabulary as v
from chatproof.scan.dependences import BLANKS, Dependence, is_from, is_speech, is_tooling
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.values import Case, Causes, Const, Count, Field, Reads, Step, Unknown, is_option
from chatproof.template.jinja.fold import UNDEFINED

_SEARCHES = ("in", "startswith", "endswith")
_CUTS = ("split", "rsplit", "partition", "rpartition", "removeprefix", "removesuffix", "replace")
_FORMATTING = {
    *(*_SEARCHES, *_CUTS, "eq", "within", "tests", "tests the type of", "prints", "looks for", "looks up"),
    *("loops over", "indexes", "slices", "measures", "int", "float", "strip", "lstrip", "rstrip", "trim"),
    *("lower", "upper", "title", "capitalize", "e", "escape"),
}
_PHRASE = re.compile(r"[A-Za-z]+:?\s+[A-Za-z]+:?\s+[A-Za-z]|[A-Za-z][.!](?:\s|$)")
_NUMBER = re.compile(r"[2-9]|\d\d")
_MOST_STEPS = 3
_WHOLE_TOOLS = (Kind.TOOLS, Kind.TOOL, Kind.NAME)
_FOUND_UNDER_A_KEY = (Kind.EXTRA, Kind.DOCUMENT, Kind.DATA, Kind.KEY, Kind.VALUES)
_NO_WORDS = frozenset[str]()
_TOOL_SYNTAX = v.TOOLS | v.SCHEMAS | v.EDGES
_TURN_SYNTAX = _TOOL_SYNTAX | v.TURNS | v.SPEAKERS | v.REASONING | v.MEDIA


def _spelled_with(text: str, words: frozenset[str]) -> bool:
    """Whether the text is only punctuation, the digits 0 and 1, and at most two of these words in a row."""
    found = v.words_in(v.without_markers(text)).union(*map(v.marker_words, MARKER_SHAPE.findall(text)))
    return found <= words and not _NUMBER.search(text) and not _PHRASE.search(v.without_markers(text))


def _writes_only(
    dependence: Dependence, texts: Callable[[str], bool], fields: Callable[[Field], bool], numbers: bool = False
) -> bool:
    def is_allowed(shape: object) -> bool:
        if isinstance(shape, Const):
            return shape.value is UNDEFINED or texts(str(shape.value))
        if isinstance(shape, Field):
            # A variable that the template has not set is one of the caller's options, and is usually empty.
            return shape.kind is Kind.OPTION or fields(shape)
        if isinstance(shape, Unknown) and not shape.parts:
            # Arithmetic could make any number at all.
            return numbers and (not shape.cause.words or shape.cause.reads is Reads.CLOCK)
        return numbers and isinstance(shape, Count)

    options = [case for case in dependence.effects if is_option(case.shape)]
    if any(getattr(cause, "operation", "") == "computes" for case in options for cause in case.causes):
        return False  # What is computed from an option may be any number.
    return all(map(is_allowed, {case.shape for case in dependence.effects}))


def _is_marker_of(text: str, terms: frozenset[str], others: frozenset[str] = _NO_WORDS) -> bool:
    """Whether the text has a marker with one of these terms, and nothing else but whitespace and related words."""
    found = [v.marker_words(marker) for marker in MARKER_SHAPE.findall(text)]
    rest = v.without_markers(text).split()
    return (
        not _NUMBER.search(text)
        and any(words & terms for words in found)
        and all(words <= terms | others | v.EDGES for words in (*found, frozenset(rest)))
    )


def _is_assistants(field: Field) -> bool:
    return is_from(field, "assistant") and field.kind not in (Kind.OPTION, Kind.TOKEN)


def _frames_reasoning(text: str) -> bool:
    """Syntax that belongs inside the assistant's turn, with the marker that ends it but none that opens another."""
    ends = [marker for marker in MARKER_SHAPE.findall(text) if closes(marker) and _spelled_with(marker, _TURN_SYNTAX)]
    for marker in ends:
        text = text.replace(marker, "\n")
    return _spelled_with(text, v.REASONING | v.TOOLS | v.MEDIA | v.EDGES | {"message"})


def _only_searches(dependence: Dependence) -> bool:
    """Whether it asks only if request text holds certain constants, or cuts the text at them."""
    operations, cause = dependence.operations, dependence.cause
    if cause.refusals and any(re.search(r"[<[/|｜◁]", v.without_markers(text)) for text in dependence.carried):
        return False
    # A search for `<word>` in `'<' ~ text ~ '>'` is a search for the word.
    starts = tuple(
        [word.strip().lower()[:end] for word in dependence.sought for end in range(1, min(len(word.strip()), 64))]
    )
    pieces = [piece for text in dependence.carried for piece in re.split("[%{]", text)]
    return (
        dependence.reads is Reads.WORDING
        and bool(dependence.sought)
        and cause.is_plain
        and operations <= {*_SEARCHES, *(() if cause.refusals else (*_CUTS, "eq"))}
        and all(abs(limit) <= 1 for limit in dependence.limits)
        and not any(v.without_markers(piece).rstrip(" ").lower().endswith(starts) for piece in pieces)
    )


def _steps(causes: Causes) -> int:
    return sum(getattr(cause, "reads", None) is Reads.POSITION for cause in causes)


def separates_reasoning(dependence: Dependence) -> bool:
    """Looks for markers in the assistant's own text, and then only selects or wraps that text."""
    return (
        _only_searches(dependence)
        and all(_is_assistants(field) or field.kind is Kind.OPTION for field in dependence.cause.fields)
        and all(MARKER_SHAPE.search(word) and _frames_reasoning(word) for word in dependence.sought)
        and _writes_only(dependence, _frames_reasoning, _is_assistants, numbers=True)
    )


def recognises_tool_responses(dependence: Dependence) -> bool:
    """Looks for the markers around a tool's result, to tell it from a question or to avoid wrapping it twice."""

    def is_wrapper(text: str) -> bool:
        return _is_marker_of(text, frozenset({"response", "result", "results"}), frozenset({"tool"}))

    return (
        _only_searches(dependence)
        and all(map(is_wrapper, dependence.sought))
        and all(map(is_speech, dependence.cause.fields))
        and _writes_only(
            dependence,
            lambda text: _frames_reasoning(text) or is_wrapper(text),
            lambda field: _is_assistants(field) or is_from(field, "tool"),
            numbers=True,
        )
    )


def formats_tools(dependence: Dependence) -> bool:
    """Looks for schema keywords or punctuation in a tool, a call or a result, and lays these out accordingly."""
    syntax = _TOOL_SYNTAX | v.ESCAPES
    return (
        dependence.reads in (Reads.WORDING, Reads.LENGTH, Reads.CHARACTERS, Reads.KEY, Reads.ENGINE)
        and dependence.cause.operation in _FORMATTING
        and any(map(is_tooling, dependence.cause.fields))
        and all(is_tooling(field) or field.kind is Kind.OPTION for field in dependence.cause.fields)
        and all(_spelled_with(word, syntax) for word in (*dependence.sought, *dependence.carried))
        and not (dependence.limits and any(field.kind in _WHOLE_TOOLS for field in dependence.fields))
        and (dependence.reads is Reads.LENGTH or not dependence.limits)
        and (dependence.reads is Reads.KEY or not dependence.cause.refusals)
        and _writes_only(dependence, lambda text: _spelled_with(text, syntax), is_tooling, numbers=True)
    )


def reads_extra_fields(dependence: Dependence) -> bool:
    """Looks for a key that the API does not define, and prints what it finds there under that name."""
    syntax = _TURN_SYNTAX - v.SPEAKERS | {"tool"} | v.words_in(" ".join(filter(str.isidentifier, dependence.sought)))
    is_shallow = dependence.cause.operation in ("tests", "indexes")
    return (
        (dependence.reads is Reads.KEY or (is_shallow and dependence.kinds == {Kind.EXTRA}))
        and dependence.kinds.isdisjoint({Kind.PROPERTIES, Kind.ARGUMENTS})
        and _writes_only(
            dependence,
            lambda text: _spelled_with(text, syntax) and (text.rstrip().endswith(":") or not v.is_sentence(text)),
            lambda field: field.kind in _FOUND_UNDER_A_KEY or is_from(field, "assistant", "tool"),
        )
    )


def pairs_calls_with_results(dependence: Dependence) -> bool:
    """Asks if two ids, names or messages are equal, as they stand, and then only lays out tools and results."""
    # A result whose id was not seen before may open a turn of its own.
    syntax = _TURN_SYNTAX | v.SYSTEM if dependence.kinds == {Kind.ID} else _TOOL_SYNTAX
    is_equality = dependence.cause.operation == "eq" and dependence.kinds <= {Kind.ID, Kind.NAME}
    return (
        dependence.reads is Reads.MATCH
        and (is_equality or not dependence.cause.refusals)
        and _writes_only(dependence, lambda text: _spelled_with(text, syntax), is_tooling, numbers=True)
    )


def refuses_control_tokens(dependence: Dependence) -> bool:
    """Refuses a request whose text spells a control token, and does nothing else."""
    return (
        _only_searches(dependence)
        and all(re.fullmatch(r"(?:<[|｜][^\s<>]+[|｜]>)+", word) for word in dependence.sought)
        and bool(dependence.cause.refusals)
        and all(type(case.shape) is Const and not str(case.shape.value) for case in dependence.effects)
    )


def checks_ids(dependence: Dependence) -> bool:
    """Measures or shortens a call's id, and at most refuses the request."""
    return (
        dependence.kinds == {Kind.ID}
        and dependence.operations <= {"measures", "slices", "eq", "lt", "gt", "lteq", "gteq"}
        and dependence.cause.operation in ("measures", "slices")
        and dependence.cause.is_plain
        and not dependence.sought
        and _writes_only(dependence, lambda text: not text.strip(), lambda field: field.kind is Kind.ID)
    )


def _is_turn_syntax(text: str) -> bool:
    return _spelled_with(text, _TURN_SYNTAX)


def _is_no_instruction(field: Field) -> bool:
    return is_tooling(field) or is_from(field, "assistant", "tool") or field.kind is Kind.TOKEN


def keeps_track_of_turns(dependence: Dependence) -> bool:
    """Uses flags and positions, with no number to reach, to open and close turns, calls and reasoning."""
    return (
        dependence.reads is Reads.COUNT
        and all(abs(limit) <= 1 for limit in dependence.limits)
        and all(len(word) <= 2 and _spelled_with(word, _NO_WORDS) for word in dependence.sought)
        and _writes_only(dependence, _is_turn_syntax, _is_no_instruction, numbers=True)
    )


def numbers_the_turns(dependence: Dependence) -> bool:
    """Prints a position after halving or shifting it, and decides nothing by it."""
    return (
        dependence.reads is Reads.COUNT
        and dependence.operations <= {"+", "-", "//"}
        and all(abs(limit) <= 2 for limit in dependence.limits)
        and bool(dependence.effects)
        and all(type(case.shape) is Unknown and not case.shape.parts for case in dependence.effects)
    )


def finds_neighbours(dependence: Dependence) -> bool:
    """Compares positions that lie side by side. Several such steps could count, so the more, the less they may do."""
    if not (step := dependence.cause.step):
        return False

    def is_allowed(case: Case) -> bool:
        steps = _steps(case.causes)
        is_short = step <= Step.PICKS and steps <= _MOST_STEPS
        if isinstance(case.shape, Field):
            return is_short or _is_no_instruction(case.shape) or case.shape.kind is Kind.OPTION
        text = str(case.shape.value) if isinstance(case.shape, Const) else ""
        if v.is_prose(text):
            return is_short and step is Step.NEIGHBOURS and (steps == 1 or not v.without_markers(text).strip())
        if _PHRASE.search(v.without_markers(text)) or _NUMBER.search(text):
            return step is Step.NEIGHBOURS and steps == 1
        return is_short or v.words_in(text).isdisjoint(v.SYSTEM)

    most_to_refuse = {Step.ANYWHERE: 0, Step.ALTERNATES: 1}.get(step, _MOST_STEPS)
    refuses_early = all(_steps(causes) <= most_to_refuse for causes in dependence.cause.refusals.values())
    return refuses_early and all(map(is_allowed, dependence.effects))


def regroups_messages(dependence: Dependence) -> bool:
    """Collects messages or their parts in lists that feed one another, and prints them with no words of its own."""
    looks_at_their_ends = (
        dependence.reads is Reads.COUNT
        and dependence.cause.operation in ("eq", "lt", "gt", "lteq", "gteq", "indexes")
        and all(abs(limit) <= 2 for limit in dependence.limits)
        and bool(dependence.effects)
        and all(any(getattr(c, "operation", "") == "collects" for c in case.causes) for case in dependence.effects)
    )
    return (dependence.cause.operation == "collects" or looks_at_their_ends) and _writes_only(
        dependence, lambda text: _spelled_with(text, _TURN_SYNTAX | v.SYSTEM), lambda field: True, numbers=True
    )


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
        and _writes_only(dependence, is_date, lambda field: field.kind is Kind.CLOCK, numbers=True)
    )


def supplies_a_missing_switch(dependence: Dependence) -> bool:
    """Writes a marker or a switch such as `/nothink` unless the text already has it, so it is there either way."""
    [sought, *others] = [word.strip() for word in dependence.sought] or [""]
    return (
        not others
        and bool(re.fullmatch(r"/(?:no_?)?think", sought) or MARKER_SHAPE.fullmatch(sought))
        and v.free_words(sought) <= {"no", "nothink"}
        and _only_searches(dependence)
        and dependence.cause.operation in _SEARCHES
        and (sought[0] == "/" or all(dependence.side_of(case) is False for case in dependence.literals))
        and _writes_only(dependence, lambda text: text.strip() in ("", sought), lambda field: False)
    )


def normalises_whitespace(dependence: Dependence) -> bool:
    """Replaces whitespace with other whitespace, or adds some beside punctuation."""
    sought = "".join(dependence.sought)
    replaces = dependence.cause.operation == "replace" and sought.isspace() and not dependence.limits
    adds = bool(re.fullmatch(r"\W+", sought)) and not dependence.edits and bool(dependence.literals)
    return (
        dependence.reads is Reads.WORDING
        and dependence.cause.is_plain
        and (replaces or adds)
        and _writes_only(dependence, lambda text: not text.strip(), lambda field: replaces and field.edit is not None)
    )


def expects_parts(dependence: Dependence) -> bool:
    """Loops over content parts without first checking for a string, whose characters then add only spacing."""
    return (
        dependence.reads is Reads.CHARACTERS
        and all(map(is_speech, dependence.cause.fields))
        and _writes_only(dependence, lambda text: not text.strip(), lambda field: False)
    )


def leaves_a_variable_set(dependence: Dependence) -> bool:
    """Leaves a variable set where one engine forgets it, or tests for absent tools in one engine's way.

    Engines then differ in which fields and markers they print, but in no words.
    """
    return (dependence.reads is Reads.SCOPE or dependence.cause.operation == "absent") and _writes_only(
        dependence, lambda text: not v.is_prose(text), lambda field: True, numbers=True
    )


class Allowance(NamedTuple):
    allows: Callable[[Dependence], bool]
    #: What a CP019 finding says of it.
    message: str
    may_refuse: bool = False


PRINTS_DATE = "the template prints the date, or asks whether there is a clock"
PRINTS_COUNTER = "the template prints a counter"
_POSITIONS = "flags and positions decide where turns and calls open and close"
ALLOWANCES = (
    Allowance(separates_reasoning, "a marker test selects or wraps the assistant's reasoning", may_refuse=True),
    Allowance(recognises_tool_responses, "a marker test recognises a tool response", may_refuse=True),
    Allowance(
        pairs_calls_with_results,
        "the template matches one part of the request with another, by id or name",
        may_refuse=True,
    ),
    Allowance(refuses_control_tokens, "the template refuses text that spells a control token", may_refuse=True),
    Allowance(checks_ids, "the template checks or shortens call ids", may_refuse=True),
    Allowance(expects_parts, "a loop that is meant for content parts would also run on a string", may_refuse=True),
    Allowance(formats_tools, "formatting follows the type of a schema or value", may_refuse=True),
    Allowance(reads_extra_fields, "the template prints fields that the API does not define"),
    Allowance(keeps_track_of_turns, _POSITIONS),
    Allowance(numbers_the_turns, PRINTS_COUNTER),
    Allowance(finds_neighbours, _POSITIONS, may_refuse=True),
    Allowance(regroups_messages, "the template merges neighbouring messages or parts", may_refuse=True),
    Allowance(prints_the_date, PRINTS_DATE),
    Allowance(supplies_a_missing_switch, "the template adds a switch or marker only where it is missing"),
    Allowance(normalises_whitespace, "the template normalises whitespace"),
    Allowance(leaves_a_variable_set, "engines may print different fields or markers, but the same words"),
)


def allowance_for(dependence: Dependence, makers: Collection[str]) -> Allowance | None:
    """`makers` are all that the template names in its markers. Each is any word, so several could spell a sentence."""
    if len(makers) > 1 and any(map(v.makers_in, dependence.texts)):
        return None
    candidates = [each for each in ALLOWANCES if each.may_refuse or not dependence.cause.refusals]
    return next((allowance for allowance in candidates if allowance.allows(dependence)), None)
