"""Judges a dependence by what it looks for and what it does. docs/rules.md gives the same rules as a table."""

import re
from collections.abc import Container
from typing import NamedTuple

from chatproof.scan import vocabulary
from chatproof.scan.dependences import Dependence, is_instruction, is_speech
from chatproof.scan.findings import Effect, Severity
from chatproof.scan.flow.causes import Edit, Reads
from chatproof.scan.flow.counts import NEAR
from chatproof.scan.flow.paths import ANY_VALUE, NAMES, STRUCTURE, Kind
from chatproof.scan.flow.shapes import Const

_MOST_COMPARED = 500


class Judgement(NamedTuple):
    effect: Effect
    severity: Severity
    #: The template's texts that show the effect.
    literals: tuple[Const, ...] = ()


def judge(dependence: Dependence, undecided: Container[Const]) -> Judgement:
    """`undecided` holds the texts that the template can also write with no cause at all."""
    is_pointed = _is_pointed(dependence)
    telling = [each for each in dependence.literals if each not in undecided and not vocabulary.is_blank(each.value)]
    decided = [each for each in telling if len(telling) > _MOST_COMPARED or dependence.decides(each)]
    if dependence.edited and not is_pointed:
        decided = list(filter(dependence.side_of, decided))  # What it puts in the place of a marker.
    dropping = _dropping_a_message(dependence, is_pointed)
    if dropping and dropping.severity == "high":
        decided = [each for each in decided if not dependence.goes_with_a_message(each)]
    found = (
        _rewriting(dependence, is_pointed, decided),
        _adding_words(dependence, is_pointed, decided),
        _opening_a_turn(dependence, is_pointed, decided),
        dropping,
        _anything_else(dependence, decided) if is_pointed else None,
    )
    harmless = Judgement(Effect.LAYOUT if _prints(dependence) else Effect.REFUSAL, "info")
    return min(filter(None, found), key=lambda each: each.severity != "high", default=harmless)


def _prints(dependence: Dependence) -> bool:
    return any(type(case.shape) is not Const or case.shape.value for case in dependence.effects)


def _is_pointed(dependence: Dependence) -> bool:
    """Whether it looks for something that layout has no need of, such as an ordinary word or a seventh turn."""
    reads, farthest = dependence.reads, max(map(abs, dependence.limits), default=0)
    if reads in (Reads.CLOCK, Reads.RANDOM):
        return True
    if reads is Reads.COUNT:
        is_about_messages = Kind.MESSAGES in dependence.kinds or dependence.cause.picks_messages
        return farthest > NEAR or (farthest == NEAR and is_about_messages)
    if reads is Reads.KEY:  # One particular argument or parameter.
        return dependence.kinds <= {Kind.ARGUMENTS, Kind.PROPERTIES} and any(
            map(vocabulary.is_prose, dependence.sought)
        )
    if reads not in (Reads.WORDING, Reads.LENGTH) or (dependence.kinds == {Kind.ID} and not dependence.sought):
        return False
    in_speech = any(map(is_speech, dependence.cause.fields))
    if not all(vocabulary.is_syntax(word, in_speech) for word in dependence.sought):
        return True
    if dependence.reads_instructions and any(map(vocabulary.is_a_sign, dependence.sought)):
        return True
    if any(map(vocabulary.has_letters, dependence.sought)) or not dependence.reads_instructions:
        return farthest > NEAR and not dependence.sought
    return farthest >= NEAR or (reads is Reads.WORDING and not dependence.sought and "" not in dependence.cause.words)


def _rewriting(dependence: Dependence, is_pointed: bool, decided: list[Const]) -> Judgement | None:
    edit, sought = dependence.cause.edit, "".join(dependence.sought)
    if not dependence.edited or dependence.kinds <= NAMES:
        return None
    put_in = tuple([each for each in decided if edit is Edit.REPLACES and dependence.side_of(each)])
    if is_pointed and (sought or any(map(is_instruction, dependence.edited))):
        return Judgement(Effect.REWRITE, "high", put_in)
    if is_pointed and any("tool" in field.roles for field in dependence.edited):  # It shortens a result or a tool.
        return Judgement(Effect.REWRITE, "review")
    if edit is Edit.CUTS and sought and any(map(is_instruction, dependence.edited)):
        return Judgement(Effect.REWRITE, "review" if vocabulary.has_letters(sought) else "high")
    return None


def _adding_words(dependence: Dependence, is_pointed: bool, decided: list[Const]) -> Judgement | None:
    reads = dependence.reads
    if reads in (Reads.CLOCK, Reads.ENGINE):
        decided = [each for each in decided if not vocabulary.is_date(each.value)]
    is_about_text = dependence.reads_instructions and reads in (Reads.WORDING, Reads.MATCH)
    if is_pointed and is_about_text:
        words = [each for each in decided if vocabulary.says_anything(each.value)]
    elif is_pointed:
        words = [each for each in decided if vocabulary.has_words(each.value)]
    elif is_about_text or (reads is Reads.KEY and not dependence.fields):
        plain = {each: vocabulary.without_markers(each.value) for each in decided}
        words = [each for each, text in plain.items() if vocabulary.has_words(text) or text in dependence.sought]
    else:
        words = [each for each in decided if vocabulary.is_sentence(each.value)]
    prints_extras = not is_pointed and any(field.kind in ANY_VALUE for field in dependence.fields)
    words = [each for each in words if not (prints_extras and vocabulary.is_caption(each.value))]
    switches = [
        each for each in words if each.value.strip() in dependence.sought or vocabulary.is_syntax(each.value, True)
    ]
    if words == switches:
        # It repeats the switch that it found, or else supplies one that is missing.
        is_switch = is_about_text and not dependence.cause.edit and any(map(dependence.side_of, words))
        return Judgement(Effect.WORDS, "review", tuple(words)) if is_switch else None
    # A known marker or switch that chooses between texts, or whose absence brings a default, is a mode.
    is_mode = _seeks_known_markers(dependence, is_pointed) and bool(switches or not all(map(dependence.side_of, words)))
    is_position = reads is Reads.COUNT and not dependence.cause.words
    return Judgement(Effect.WORDS, "review" if is_mode or is_position or prints_extras else "high", tuple(words))


def _seeks_known_markers(dependence: Dependence, is_pointed: bool) -> bool:
    in_speech = any(map(is_speech, dependence.cause.fields))
    return (
        not is_pointed
        and in_speech
        and dependence.reads is Reads.WORDING
        and any(map(vocabulary.has_letters, dependence.sought))
    )


def _opening_a_turn(dependence: Dependence, is_pointed: bool, decided: list[Const]) -> Judgement | None:
    if not is_pointed and (dependence.edited or not any(map(is_speech, dependence.cause.fields))):
        return None
    speakers = vocabulary.SYSTEM | vocabulary.SPEAKERS if is_pointed else vocabulary.SYSTEM
    if dependence.cause.picks_messages:  # Every header depends on it, and only a role in the list is new.
        decided = [each for each in decided if each.value in speakers]
    headers = tuple([each for each in decided if vocabulary.opens_a_turn(each.value, speakers)])
    if dependence.reads_instructions and dependence.reads is Reads.WORDING:
        headers += tuple([each for each in decided if _gives_another_role(dependence, each)])
    is_default = _seeks_known_markers(dependence, is_pointed) and not any(map(dependence.side_of, headers))
    is_high = not is_default and (is_pointed or dependence.reads is Reads.WORDING)
    return Judgement(Effect.ROLE, "high" if is_high else "review", headers) if headers else None


def _gives_another_role(dependence: Dependence, literal: Const) -> bool:
    """Whether a match makes the literal a message's role, or the header above a user's or system's text."""
    speakers = vocabulary.SPEAKERS - vocabulary.RESULTS
    is_above_it = any((dependence.cause, True) in way.known for way in dependence.instructions)
    is_role = literal.value in speakers or (is_above_it and vocabulary.opens_a_turn(literal.value, speakers))
    return is_role and bool(dependence.side_of(literal))


def _dropping_a_message(dependence: Dependence, is_pointed: bool) -> Judgement | None:
    cause = dependence.cause
    picks = cause.picks_messages and any(map(is_instruction, dependence.fields))
    if is_pointed:
        is_dropped = picks or dependence.withholds_instructions(cause.tests) is not False
        return Judgement(Effect.OMISSION, "high") if is_dropped else None
    # An everyday test has many indirect effects, so here the text has to follow from the search itself.
    if not dependence.reads_instructions or dependence.edited:
        return None
    is_key = dependence.reads is Reads.KEY and dependence.kinds == {Kind.MESSAGE}
    tests = cause.tests if is_key else dependence.own_tests if dependence.reads is Reads.WORDING else {cause}
    if dependence.withholds_instructions(tests) or (picks and dependence.reads is not Reads.KEY):
        return Judgement(Effect.OMISSION, "high" if dependence.reads is Reads.WORDING else "review")
    return None


def _anything_else(dependence: Dependence, decided: list[Const]) -> Judgement | None:
    """For a pointed dependence, which needs a reader even if all that it moves is a tool or a marker."""
    if dependence.cause.refusals:
        return Judgement(Effect.REFUSAL, "high" if dependence.reads_instructions or not dependence.sought else "review")
    kinds = {field.kind for field in dependence.fields} - STRUCTURE - {Kind.CLOCK}
    is_for_a_word = dependence.reads_instructions and any(re.search(r"\w", word) for word in dependence.sought)
    if kinds & {Kind.TOOLS, Kind.TOOL, Kind.DOCUMENT} or (kinds and is_for_a_word):
        return Judgement(Effect.OMISSION, "high" if is_for_a_word else "review")
    if is_for_a_word and _prints(dependence):
        return Judgement(Effect.LAYOUT, "review", tuple([each for each in decided if each.value.strip()]))
    return None
