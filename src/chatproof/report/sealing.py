"""What a seal approves, in words. Every passage that it holds is shown."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from chatproof.model.markers import MARKER_SHAPE
from chatproof.probe.approval import Approval
from chatproof.report.console import plural
from chatproof.report.passages import rows
from chatproof.seal import record as r
from chatproof.seal.record import Fact, Seal
from chatproof.seal.vocabulary import NAME
from chatproof.seal.wording import account
from chatproof.support.invisible import escaped

TITLE = "What the seal lets the template write"
EXPLANATION = (
    "Under a lock, a prompt may hold the request's own text and what is listed here, and nothing else. "
    "Assume that the template's author can have any of it written at will."
)
FORMS = "Some of them lack an `optional` line, or have an `or` line."
# A passage of this many lines is a form of a longer one, if that has most of its lines.
_LONG, _MOST_COMPARED = 4, 30


class Passage(NamedTuple):
    text: str
    #: The turns that it can stand in, such as "in a turn of the system".
    where: str


class Family(NamedTuple):
    """A passage and its other forms. Each optional line doubles their number, so a reader is shown the lines once."""

    where: str
    forms: list[str]

    def lines(self) -> list[tuple[str, str]]:
        """Each line with its label: `optional` if some form lacks it, and `or` if the longest form does."""
        first, *others = (form.split("\n") for form in self.forms)
        own = set(first)
        usual = own.intersection(*others)
        extra = {line: "or" for form in others for line in form if line not in own}
        labelled = [("template" if line in usual else "optional", line) for line in first]
        return labelled + [(label, line) for line, label in extra.items()]


def passages(seal: Seal, known: Seal | None = None) -> list[Passage]:
    """The template's own words, longest first. With `known`, only those that it does not have."""
    turns = _turns(seal.facts)
    found = []
    for text in sorted(seal.written - (known.written if known else set()), key=lambda text: (-len(text), text)):
        roles = " or the ".join(role for role in turns if r.WRITTEN + text in turns[role])
        found.append(Passage(text, f"in a turn of the {roles}" if roles else "outside any named turn"))
    return [passage for passage in found if _has_words(passage.text)]


def families(seal: Seal, known: Seal | None = None) -> list[Family]:
    found: list[Family] = []
    long: deque[tuple[set[str], Family]] = deque(maxlen=_MOST_COMPARED)
    for text, where in passages(seal, known):
        lines = set(text.split("\n"))
        alike = [each for theirs, each in long if each.where == where and len(lines & theirs) >= len(lines) / 2]
        if alike and len(lines) >= _LONG:
            alike[0].forms.append(text)
            continue
        found.append(Family(where, [text]))
        if len(lines) >= _LONG:
            long.append((lines, found[-1]))
    return found


def _turns(facts: Iterable[Fact]) -> dict[str, set[str]]:
    """By role, in order, the things that its turns can hold."""
    turns: dict[str, set[str]] = defaultdict(set)
    for _, role, thing, _ in (fact for fact in facts if fact[0] == r.FOLLOWS and fact[1]):
        turns[role].add(thing)
    return dict(sorted(turns.items()))


def _has_words(text: str) -> bool:
    is_role = text.lower() in ("system", "developer", "user", "assistant", "model", "tool", "ipython", "function")
    return any(map(str.isalnum, text)) and not MARKER_SHAPE.fullmatch(text) and not is_role


def remarks(approval: Approval, known: Seal | None = None) -> Iterator[str]:
    """All that it approves beside its passages, a sentence each. With `known`, only what that does not approve."""
    seal, known = approval.seal, known or Seal()
    if marks := sorted(text for text in seal.written - known.written if not _has_words(text)):
        yield f"Markers, roles and punctuation: {'  '.join(marks)}"
    if seen := [text for text in seal.sight.strings if text not in known.sight.strings]:
        yield f"In a request's text, it can see: {', '.join(map(repr, seen))}."
    if values := [value for value in seal.sight.values if value not in known.sight.values]:
        yield f"As a variable's value, it can see: {', '.join(map(repr, values))}."
    new = sorted(set(seal.facts) - set(known.facts))
    if words := [terms[0] for kind, *terms in new if kind == r.BESIDE]:
        yield f"Beside a tool's fields it may write: {', '.join(words)}."
    lost = [terms[0] for kind, *terms in new if kind == r.APPEARS and terms[1] == "0"]
    for how, kinds in (("always", set(lost) & set(approval.dropped)), ("sometimes", set(lost) - set(approval.dropped))):
        # What holds for a text is not said again of its parts and pieces.
        if plain := sorted(kind for kind in kinds if not any(kind.startswith(other + " ") for other in kinds)):
            yield f"It {how} leaves out: {', '.join(plain)}."
    for role, things in _turns(new).items():
        if fields := sorted(thing for thing in things - {r.END, NAME.label} if not thing.startswith(r.WRITTEN)):
            yield f"A turn of the {role} can hold: {', '.join(fields)}."
    for fact in new:
        if fact[0] in (r.ENCODED, r.LOSES, r.MOVED, r.REPEATS) or (
            fact[0] in (r.APPEARS, r.PRINTED) and fact[2] not in ("0", "piece by piece")
        ):
            yield f"It {account(fact)}."
    if known.facts and (orders := sum(fact[0] == r.FOLLOWS for fact in new)):
        yield f"It has {plural(orders, 'new way')} for one thing to follow another; the lock's diff lists them."


def approval_lines(approval: Approval, known: Seal | None = None) -> Iterator[str]:
    if approval.not_rendered:
        yield escaped(f"Nothing, because {approval.not_rendered}. The seal refuses every prompt.")
    for number, family in enumerate(families(approval.seal, known), 1):
        if family.forms[1:]:
            yield f"{number}. {family.where}, in {len(family.forms)} forms. {FORMS}"
            yield from rows((label, line + "\n") for label, line in family.lines())
        else:
            yield from (f"{number}. {family.where}:", *rows([("template", family.forms[0])]))
    yield from map(escaped, remarks(approval, known))


def approval_document(approval: Approval, known: Seal | None = None) -> dict[str, Any]:
    return {
        "passages": [passage._asdict() for passage in passages(approval.seal, known)],
        "remarks": list(remarks(approval, known)),
        "not_rendered": approval.not_rendered,
    }
