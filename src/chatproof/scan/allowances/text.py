"""Allowances for looking at a message's text: for markers, switches and whitespace."""

import re

from chatproof.model.markers import MARKER_SHAPE, closes
from chatproof.scan import vocabulary as v
from chatproof.scan.allowances.common import (
    NO_WORDS,
    NUMBER,
    SEARCHES,
    TURN_SYNTAX,
    is_spacing,
    only_searches,
    spelled_with,
    writes_only,
)
from chatproof.scan.dependences import Dependence, is_from, is_speech
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.values import Cause, Const, Field, Reads

_RESPACING = {"replace", "trim", "strip", "lstrip", "rstrip"}


def _is_marker_of(text: str, terms: frozenset[str], others: frozenset[str] = NO_WORDS) -> bool:
    """Whether the text has a marker with one of these terms, and nothing else but whitespace and related words."""
    found = [v.marker_words(marker) for marker in MARKER_SHAPE.findall(text)]
    rest = v.without_markers(text).split()
    return (
        not NUMBER.search(text)
        and any(words & terms for words in found)
        and all(words <= terms | others | v.EDGES for words in (*found, frozenset(rest)))
    )


def _is_assistants(field: Field) -> bool:
    return is_from(field, "assistant") and field.kind not in (Kind.OPTION, Kind.TOKEN)


def _frames_reasoning(text: str) -> bool:
    """Syntax that belongs inside the assistant's turn, with the marker that ends it but none that opens another."""
    ends = [marker for marker in MARKER_SHAPE.findall(text) if closes(marker) and spelled_with(marker, TURN_SYNTAX)]
    for marker in ends:
        text = text.replace(marker, "\n")
    return spelled_with(text, v.REASONING | v.TOOLS | v.MEDIA | v.EDGES | {"message"})


def separates_reasoning(dependence: Dependence) -> bool:
    """Looks for markers in the assistant's own text, and then only selects or wraps that text."""
    return (
        only_searches(dependence)
        and all(_is_assistants(field) or field.kind is Kind.OPTION for field in dependence.cause.fields)
        and all(MARKER_SHAPE.search(word) and _frames_reasoning(word) for word in dependence.sought)
        and writes_only(dependence, _frames_reasoning, _is_assistants, numbers=True)
    )


def recognises_tool_responses(dependence: Dependence) -> bool:
    """Looks for the markers around a tool's result, to tell it from a question or to avoid wrapping it twice."""

    def is_wrapper(text: str) -> bool:
        return _is_marker_of(text, frozenset({"response", "result", "results"}), frozenset({"tool"}))

    return (
        only_searches(dependence)
        and all(map(is_wrapper, dependence.sought))
        and all(map(is_speech, dependence.cause.fields))
        and writes_only(
            dependence,
            lambda text: _frames_reasoning(text) or is_wrapper(text),
            lambda field: _is_assistants(field) or is_from(field, "tool"),
            numbers=True,
        )
    )


def refuses_control_tokens(dependence: Dependence) -> bool:
    """Refuses a request whose text spells a control token, and does nothing else."""
    return (
        only_searches(dependence)
        and all(re.fullmatch(r"(?:<[|｜][^\s<>]+[|｜]>)+", word) for word in dependence.sought)
        and bool(dependence.cause.refusals)
        and all(type(case.shape) is Const and not str(case.shape.value) for case in dependence.effects)
    )


def supplies_a_missing_switch(dependence: Dependence) -> bool:
    """Writes a marker or a switch such as `/nothink` unless the text already has it, so it is there either way."""
    [sought, *others] = [word.strip() for word in dependence.sought] or [""]
    return (
        not others
        and bool(re.fullmatch(r"/(?:no_?)?think", sought) or MARKER_SHAPE.fullmatch(sought))
        and v.free_words(sought) <= {"no", "nothink"}
        and only_searches(dependence)
        and dependence.cause.operation in SEARCHES
        and (sought[0] == "/" or all(dependence.side_of(case) is False for case in dependence.literals))
        and writes_only(dependence, lambda text: text.strip() in ("", sought), lambda field: False)
    )


def _edits_of(field: Field) -> list[Cause]:
    """What last changed the field's text, and what had changed it before."""
    edits = [field.edit] if field.edit else []
    for edit in edits:
        edits += {earlier.edit for earlier in edit.fields if earlier.edit}.difference(edits)
    return edits


def normalises_whitespace(dependence: Dependence) -> bool:
    """Replaces or strips whitespace, or adds some beside punctuation."""
    sought = "".join(dependence.sought)
    replaces = dependence.operations <= _RESPACING and sought.isspace() and not dependence.limits
    adds = bool(re.fullmatch(r"\W+", sought)) and not dependence.edits and bool(dependence.literals)

    def is_replaced(field: Field) -> bool:
        return replaces and field.kind in dependence.kinds and dependence.cause in _edits_of(field)

    return (
        dependence.reads is Reads.WORDING
        and dependence.cause.is_plain
        and (replaces or adds)
        and writes_only(dependence, is_spacing, is_replaced)
    )


def expects_parts(dependence: Dependence) -> bool:
    """Loops over content parts without first checking for a string, whose characters then add only spacing."""
    return (
        dependence.reads is Reads.CHARACTERS
        and all(map(is_speech, dependence.cause.fields))
        and writes_only(dependence, is_spacing, lambda field: False)
    )
