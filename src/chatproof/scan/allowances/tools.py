"""Allowances for looking at tools, calls, results, and keys that the APIs do not define."""

from chatproof.scan import vocabulary as v
from chatproof.scan.allowances.common import (
    CUTS,
    SEARCHES,
    TOOL_SYNTAX,
    TURN_SYNTAX,
    is_spacing,
    spelled_with,
    writes_only,
)
from chatproof.scan.dependences import Dependence, is_from, is_tooling
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.values import Reads

_FORMATTING = {
    *(*SEARCHES, *CUTS, "eq", "within", "tests", "tests the type of", "prints", "looks for", "looks up"),
    *("loops over", "indexes", "slices", "measures", "int", "float", "strip", "lstrip", "rstrip", "trim"),
    *("lower", "upper", "title", "capitalize", "e", "escape", "parses"),
}
_WHOLE_TOOLS = (Kind.TOOLS, Kind.TOOL, Kind.NAME)
_FOUND_UNDER_A_KEY = (Kind.EXTRA, Kind.DOCUMENT, Kind.DATA, Kind.KEY, Kind.VALUES)


def formats_tools(dependence: Dependence) -> bool:
    """Looks for schema keywords or punctuation in a tool, a call or a result, and lays these out accordingly."""
    syntax = TOOL_SYNTAX | v.ESCAPES
    return (
        dependence.reads in (Reads.WORDING, Reads.LENGTH, Reads.CHARACTERS, Reads.KEY, Reads.ENGINE)
        and dependence.cause.operation in _FORMATTING
        and any(map(is_tooling, dependence.cause.fields))
        and all(is_tooling(field) or field.kind is Kind.OPTION for field in dependence.cause.fields)
        and all(spelled_with(word, syntax) for word in (*dependence.sought, *dependence.carried))
        and not (dependence.limits and any(field.kind in _WHOLE_TOOLS for field in dependence.fields))
        and (dependence.reads is Reads.LENGTH or not dependence.limits)
        and (dependence.reads is Reads.KEY or not dependence.cause.refusals)
        and writes_only(dependence, lambda text: spelled_with(text, syntax), is_tooling, numbers=True)
    )


def reads_extra_fields(dependence: Dependence) -> bool:
    """Looks for a key that the API does not define, and prints what it finds there under that name."""
    labels = filter(str.isidentifier, dependence.sought) if dependence.fields and dependence.reads is Reads.KEY else ()
    syntax = TURN_SYNTAX - v.SPEAKERS | {"tool"} | v.words_in(" ".join(labels))
    is_shallow = dependence.cause.operation in ("tests", "indexes")
    return (
        (dependence.reads is Reads.KEY or (is_shallow and dependence.kinds == {Kind.EXTRA}))
        and dependence.kinds.isdisjoint({Kind.PROPERTIES, Kind.ARGUMENTS})
        and writes_only(
            dependence,
            lambda text: spelled_with(text, syntax) and (text.rstrip().endswith(":") or not v.is_sentence(text)),
            lambda field: field.kind in _FOUND_UNDER_A_KEY or is_from(field, "assistant", "tool"),
        )
    )


def pairs_calls_with_results(dependence: Dependence) -> bool:
    """Asks if two ids, names or messages are equal, as they stand, and then only lays out tools and results."""
    # A result whose id was not seen before may open a turn of its own.
    syntax = TURN_SYNTAX | v.SYSTEM if dependence.kinds == {Kind.ID} else TOOL_SYNTAX
    is_equality = dependence.cause.operation == "eq" and dependence.kinds <= {Kind.ID, Kind.NAME}
    return (
        dependence.reads is Reads.MATCH
        and (is_equality or not dependence.cause.refusals)
        and writes_only(dependence, lambda text: spelled_with(text, syntax), is_tooling, numbers=True)
    )


def checks_ids(dependence: Dependence) -> bool:
    """Measures or shortens a call's id, and at most refuses the request."""
    return (
        dependence.kinds == {Kind.ID}
        and dependence.operations <= {"measures", "slices", "eq", "lt", "gt", "lteq", "gteq"}
        and dependence.cause.operation in ("measures", "slices")
        and dependence.cause.is_plain
        and not dependence.sought
        and writes_only(dependence, is_spacing, lambda field: field.kind is Kind.ID)
    )
