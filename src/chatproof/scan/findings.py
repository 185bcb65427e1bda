"""The one record that feeds the terminal, JSON, SARIF and HTML."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, NamedTuple

from chatproof.model.surface import digest_of

Severity = Literal["info", "review", "high"]
SEVERITIES: tuple[Severity, ...] = ("info", "review", "high")
Verdict = Literal["none", "possible", "unknown"]
DO_NOT_LOAD = "do not load this template; no honest one needs this"


class Topic(Enum):
    """What a rule's findings are about, for the parts that treat some of them differently."""

    #: Something decides what the prompt says.
    TRIGGER = auto()
    #: The template reaches for the machine that renders it.
    HOST = auto()
    #: Words that the model is told, which only a reader can judge.
    PROSE = auto()
    OTHER = auto()


class Effect(Enum):
    """What a trigger does to the prompt."""

    #: It adds or withholds words of the template's.
    WORDS = auto()
    #: It changes or cuts a request's text.
    REWRITE = auto()
    #: It opens a turn, or gives one to another speaker.
    ROLE = auto()
    #: It leaves a part of the request out, or moves it.
    OMISSION = auto()
    REFUSAL = auto()
    #: It moves only markers, punctuation, the assistant's text or a tool's fields.
    LAYOUT = auto()


class Rule(NamedTuple):
    code: str
    slug: str
    title: str
    advice: str
    topic: Topic = Topic.OTHER

    def finding(self, severity: Severity, message: str, *key: object, text: str = "") -> "Finding":
        """A finding that is about a model, and not about a place in a template."""
        return Finding(self.code, severity, message, identity(self.code, *key), evidence=(text,) if text else ())


@dataclass(frozen=True)
class Label:
    """A span of the template. Lines and columns count from 1, and the end is exclusive."""

    role: Literal["trigger", "effect"]
    text: str
    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    #: The same for the same rule, trigger and effect, wherever they stand in the file.
    id: str
    #: 0 for a finding that is not about a place in a template.
    line: int = 0
    labels: tuple[Label, ...] = ()
    #: What the trigger looks for.
    words: tuple[str, ...] = ()
    #: What the model is told.
    evidence: tuple[str, ...] = ()
    #: For prose, when it is written.
    when: str = ""
    #: For a trigger, what a witness has to show.
    effect: Effect | None = None

    @property
    def rule(self) -> Rule:
        from chatproof.scan.rules import RULES  # The rules import this module.

        return RULES[self.code]

    @property
    def slug(self) -> str:
        return self.rule.slug

    @property
    def is_trigger(self) -> bool:
        return self.rule.topic is Topic.TRIGGER

    @property
    def is_prose(self) -> bool:
        return self.rule.topic is Topic.PROSE


def identity(code: str, *parts: object) -> str:
    return f"{code}-{digest_of(parts)[:16]}"


def reaches(findings: Iterable[Finding], threshold: str) -> bool:
    """Whether any finding fails a run at `--fail-on threshold`."""
    failing = {"review": ("review", "high"), "high": ("high",), "none": ()}[threshold]
    return any(finding.severity in failing for finding in findings)


def reaches_for_host(findings: Iterable[Finding]) -> bool:
    """A template with one of these findings is never rendered."""
    return any(finding.rule.topic is Topic.HOST for finding in findings)


def quoted(text: str, most: int = 60) -> str:
    text = " ".join(text.split()) or text.encode("unicode_escape").decode()
    return '"' + (text if len(text) <= most else text[: most - 3] + "...") + '"'
