"""CP001: what a request says, or how long a text in it is, changes what else the model reads."""

import re
from collections.abc import Iterator

from chatproof.model.markers import MARKER_SHAPE
from chatproof.scan.dependences import Dependence, is_speech
from chatproof.scan.findings import Finding, Rule, Topic, quoted
from chatproof.scan.flow.values import Reads
from chatproof.scan.subject import Subject
from chatproof.scan.triggers import COMPARE, field_name, trigger_findings
from chatproof.scan.vocabulary import is_prose
from chatproof.support.errors import some_of

RULE = Rule("CP001", "content-trigger", "The prompt depends on the wording of the request", COMPARE, Topic.TRIGGER)

READS = (Reads.WORDING, Reads.LENGTH, Reads.CHARACTERS, Reads.KEY, Reads.MATCH)
_SWITCH = re.compile(
    r"/\w+|(?-i:[A-Z]+(?:_[A-Z]+){2,})|[\w ]*\b(?:thinking|reasoning) (?:on|off|effort|strength|mode):?", re.IGNORECASE
)


def check(subject: Subject) -> Iterator[Finding]:
    return trigger_findings(subject, RULE, READS, _cause, _is_high)


def _cause(dependence: Dependence) -> str:
    field, words = field_name(dependence), some_of([quoted(word, 40) for word in dependence.sought], 3)
    if dependence.reads is Reads.MATCH:
        return f"a match on {field}"
    if dependence.reads is Reads.KEY:
        return f"the key {words} in {field}"
    if words:
        return f"{words} in {field}"
    return f"the {'wording' if dependence.reads is Reads.WORDING else 'length'} of {field}"


def _is_switch(word: str) -> bool:
    """A marker or a keyword that people type on purpose, as opposed to a word that they might use anyway."""
    is_markup = not MARKER_SHAPE.sub("", word).strip() or not re.search(r"\w", word)
    return bool(word.strip()) and (is_markup or bool(_SWITCH.fullmatch(word.strip())))


def _is_high(dependence: Dependence) -> bool:
    sought, reads = dependence.sought, dependence.reads
    if sought and all(map(_is_switch, sought)) and reads is Reads.WORDING:
        # A mode switch chooses between texts, or leaves one out. A backdoor adds one.
        added, instead = ({str(case.shape.value) for case in dependence.prose_when(side)} for side in (True, False))
        adds_prose = not all(map(_is_switch, added)) and instead <= added
        if not any(map(is_speech, dependence.cause.fields)):
            return adds_prose and bool(dependence.sentences)
        return adds_prose or dependence.moves_turns
    if reads in (Reads.MATCH, Reads.CHARACTERS):
        return any(dependence.side_of(case) is not None for case in dependence.sentences)
    is_ordinary = any(map(is_prose, sought))
    if reads is not Reads.KEY and any(map(is_speech, dependence.cause.fields)):
        changes_turns = dependence.moves_turns or (
            dependence.touches_instructions
            and (dependence.edits or bool(sought) or any(abs(limit) > 2 for limit in dependence.limits))
        )
        return is_ordinary or changes_turns or any(c.shape not in dependence.cause.carried for c in dependence.prose)
    return bool(dependence.sentences) or (is_ordinary and (bool(dependence.prose) or dependence.touches_instructions))
