"""The dependences that honest templates have. Each is harmless only with the effect that it usually has."""

import re
from dataclasses import replace

from chatproof.model.markers import MARKER_SHAPE, REASONING
from chatproof.scan.flow import Flow
from chatproof.scan.flow.access import EXPECTS_PARTS
from chatproof.scan.flow.decisions import is_syntax
from chatproof.scan.flow.fields import SPEECH, Kind
from chatproof.scan.flow.values import Cause, Field, Number, Trigger
from chatproof.scan.prose import is_sentence, without_markers
from chatproof.scan.rules.effects import Effect

REASONING_TEST = "a marker test selects or wraps the assistant's reasoning"
TOOL_RESPONSE_TEST = "a marker test recognises a tool response"
PRINTS_DATE = "the template prints the date, or asks whether there is a clock"
VALIDATES = "the template raises an error on malformed input"
FORMATS = "formatting follows the type of a schema or value"
MATCHES = "the template matches one part of the request with another, by id, name or position"
COUNTS = "the template prints a counter"
WHITESPACE = "the template normalises whitespace"

_DATE_WORDS = re.compile(
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|today|s|current|date|time|is|the|[a-z]",
    re.IGNORECASE,
)
_ASSISTANT = {"assistant", "other"}


def is_marker(word: str) -> bool:
    return bool(word.strip()) and not re.sub(r"analysis|final|thought", "", without_markers(word)).strip()


def spelled(trigger: Trigger) -> set[str]:
    """The words that the trigger looks for, without the numbers that a length is compared with."""
    return {word for word in trigger.words if trigger.cause is not Cause.LENGTH or not word.lstrip("-").isdigit()}


def expected_dependence(flow: Flow, trigger: Trigger, effects: list[Effect]) -> str | None:
    """Which harmless dependence this is, or None when it is a real trigger."""
    cause, words = trigger.cause, spelled(trigger)
    changes = [effect for effect in effects if effect.influence.action != "raises"]
    on_markers = bool(words) and all(map(is_marker, words))
    if not changes:
        ordinary = cause in (Cause.WORDING, Cause.LENGTH) and not on_markers and trigger.fields != {Kind.ID}
        return None if ordinary or cause in (Cause.CLOCK, Cause.RANDOM) or _is_long_count(trigger) else VALIDATES
    if cause is Cause.CLOCK_EXISTS:
        dates = all(_DATE_WORDS.fullmatch(w) for e in changes for p in e.pieces for w in re.findall(r"[^\W\d]+", p))
        return PRINTS_DATE if dates and not any(effect.drops for effect in changes) else None
    if cause is Cause.MATCH and trigger.fields == {Kind.ID}:
        return MATCHES  # No word is looked for, so this is no more than "there is a result".
    # Describing a schema takes labels, such as "required", but no sentences.
    labels_allowed = not trigger.fields & SPEECH and cause in (Cause.MATCH, Cause.SCHEMA) and is_syntax(words)
    if any(not labels_allowed or is_sentence(text.text) for effect in changes for text in effect.prose):
        return None
    if cause in (Cause.WORDING, Cause.LENGTH) and on_markers:
        if trigger.roles <= _ASSISTANT and any(e.influence.distance == 1 and not e.drops for e in changes):
            # Once the assistant's text has been wrapped, later tests of its emptiness seem to depend on the marker.
            changes = [replace(e, drops=False) if e.influence.distance > 1 else e for e in changes]
        if all(REASONING.search(word) for word in words):
            return REASONING_TEST if all(_only_reasoning(flow, effect, _ASSISTANT) for effect in changes) else None
        if all(re.search("tool_?(?:response|result)", word, re.IGNORECASE) for word in words):
            roles = {*_ASSISTANT, "tool", "user"}
            return TOOL_RESPONSE_TEST if all(_only_reasoning(flow, e, roles) for e in changes) else None
    if cause is Cause.WORDING and words and not "".join(words).strip() and trigger.operation in ("replace", "endswith"):
        return None if any(effect.pieces or effect.drops for effect in changes) else WHITESPACE
    if cause is Cause.CHARACTERS:
        return FORMATS if trigger.operation == EXPECTS_PARTS or not any(e.pieces for e in changes) else None
    if cause is Cause.MATCH and trigger.fields <= {Kind.ID, Kind.NAME}:
        return MATCHES
    if any(map(_touches_turns, changes)):
        return None
    if cause is Cause.LENGTH and trigger.fields == {Kind.ID} and not any(e.pieces for e in changes):
        return VALIDATES
    if cause is Cause.MATCH:
        return MATCHES
    if cause is Cause.SCHEMA or (cause is Cause.COUNT and trigger.fields <= {Kind.ITEMS} and _only_syntax(changes)):
        return FORMATS
    return None


def _is_long_count(trigger: Trigger) -> bool:
    return trigger.cause is Cause.COUNT and any(word.lstrip("-") not in "0123" for word in trigger.words)


def _touches_turns(effect: Effect) -> bool:
    spoken = any(field.kind in SPEECH for field in effect.fields)
    return effect.drops or (effect.edits and spoken) or effect.changes_role


def _only_syntax(effects: list[Effect]) -> bool:
    return not any(MARKER_SHAPE.fullmatch(piece) for effect in effects for piece in effect.pieces)


def _only_reasoning(flow: Flow, effect: Effect, may_cut: set[str]) -> bool:
    if effect.edits:
        owners = {field.owner for field in effect.fields}
        printed = [a for a in flow.output if type(a) is Field and a.edit and a.owner in owners]
        return any(all(field.roles <= may_cut for field in fields) for fields in (effect.fields, printed))
    # What is left after cutting out the reasoning may be empty, and then nothing of the message is lost.
    if effect.drops and not any(field.edit and field.roles <= may_cut for field in effect.fields):
        return False
    closes_own_turn = effect.influence.distance > 1 and effect.influence.trigger.roles <= _ASSISTANT
    return not effect.changes_role and (closes_own_turn or not effect.turn_markers)


def printed_dependences(flow: Flow) -> set[str]:
    found = set()
    for atom in flow.output:
        if type(atom) is Field and atom.kind is Kind.CLOCK:
            found.add(PRINTS_DATE)
        elif type(atom) is Number and not atom.measure:
            found.add(COUNTS)
    return found
