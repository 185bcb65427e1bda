"""Causes, which say what a value depends on, and facts, which say what holds when it is that value."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from jinja2.nodes import Node

if TYPE_CHECKING:
    from chatproof.scan.flow.shapes import Const, Field


class Reads(Enum):
    """What a cause looks at."""

    #: Only roles, types, options and constants. Such a cause is never reported.
    STRUCTURE = auto()
    WORDING = auto()
    LENGTH = auto()
    #: Whether there is a key that the APIs do not define.
    KEY = auto()
    #: Whether two parts of the request are equal.
    MATCH = auto()
    COUNT = auto()
    CLOCK = auto()
    RANDOM = auto()
    ENGINE = auto()


class Edit(Enum):
    """How an operation changes a text."""

    #: It keeps only a piece.
    CUTS = auto()
    #: It takes out or replaces what it looks for, and keeps the rest.
    REPLACES = auto()
    #: It changes the letters' case, or does something that is not modelled.
    RECODES = auto()


@dataclass(eq=False, slots=True)
class Cause:
    """One place where a template looks at something other than the request's structure."""

    reads: Reads
    node: Node
    #: The request fields that it looks at, and the constants that it looks for.
    fields: set[Field] = field(default_factory=set)
    words: set[Any] = field(default_factory=set)
    #: The template's own text that was mixed into what it looks at.
    carried: set[Const] = field(default_factory=set)
    edit: Edit | None = None
    #: The tests whose outcome depends on it, each with the facts that one outcome or the other teaches.
    tests: dict[Node, Facts] = field(default_factory=dict)
    #: The calls to raise_exception that it controls.
    refusals: set[Node] = field(default_factory=set)
    #: It decides which messages a loop runs over.
    picks_messages: bool = False


#: A fact is a pair. (place, "string") says that the field at that place is *not* a string, and (message, "user")
#: that the message's role is *not* user. So a union of facts is their conjunction, and an intersection is what
#: holds either way. (test node, outcome) says how a test came out, and (cause, True) that a search found its word.
Facts = frozenset[tuple[Any, Any]]
Causes = frozenset[Cause]
NOTHING: frozenset[Any] = frozenset()


def causes_of(cause: Cause) -> Causes:
    return NOTHING if cause.reads is Reads.STRUCTURE else frozenset([cause])


@lru_cache(maxsize=256)
def looks_at_text(causes: Causes) -> bool:
    return any(cause.reads in (Reads.WORDING, Reads.LENGTH, Reads.CLOCK) for cause in causes)
