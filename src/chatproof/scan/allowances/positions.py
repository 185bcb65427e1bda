"""Allowances for flags, counters and positions."""

from functools import lru_cache

from chatproof.scan import vocabulary as v
from chatproof.scan.allowances.common import NO_WORDS, NUMBER, PHRASE, TURN_SYNTAX, spelled_with, writes_only
from chatproof.scan.dependences import Dependence, is_from, is_tooling
from chatproof.scan.flow.memory import Memory
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.values import Case, Causes, Const, Field, List, Reads, Step, Unknown, is_option

_MOST_STEPS, _MOST_FLAGS = 3, 3


@lru_cache(maxsize=256)
def _steps(causes: Causes) -> int:
    return sum(getattr(cause, "reads", None) is Reads.POSITION for cause in causes)


@lru_cache(maxsize=256)
def _flags(causes: Causes) -> int:
    """A pair of them can count a few messages, and a step can start the next pair where the first left off."""
    return sum(type(cause) is Memory and not cause.grows and List not in cause.holds for cause in causes)


def _is_turn_syntax(text: str) -> bool:
    return spelled_with(text, TURN_SYNTAX)


def _is_no_instruction(field: Field) -> bool:
    return is_tooling(field) or is_from(field, "assistant", "tool") or field.kind is Kind.TOKEN


def keeps_track_of_turns(dependence: Dependence) -> bool:
    """Uses flags and positions, with no number to reach, to open and close turns, calls and reasoning."""
    return (
        dependence.reads is Reads.COUNT
        and all(abs(limit) <= 1 for limit in dependence.limits)
        and all(len(word) <= 2 and spelled_with(word, NO_WORDS) for word in dependence.sought)
        and writes_only(dependence, _is_turn_syntax, _is_no_instruction, numbers=True)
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
        is_short = step <= Step.PICKS and steps <= _MOST_STEPS and _flags(case.causes) <= _MOST_FLAGS
        if isinstance(case.shape, Field):
            return is_short or _is_no_instruction(case.shape) or (is_option(case.shape) and not case.shape.is_computed)
        text = str(case.shape.value) if isinstance(case.shape, Const) else ""
        if isinstance(case.shape, Unknown) and case.shape.parts:
            return is_short and step is Step.NEIGHBOURS and steps == 1  # It may be any text.
        if v.is_prose(text):
            return is_short and step is Step.NEIGHBOURS and (steps == 1 or not v.without_markers(text).strip())
        if PHRASE.search(v.without_markers(text)) or NUMBER.search(text):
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
    return (dependence.cause.operation == "collects" or looks_at_their_ends) and writes_only(
        dependence, lambda text: spelled_with(text, TURN_SYNTAX | v.SYSTEM), lambda field: True, numbers=True
    )
