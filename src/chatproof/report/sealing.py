"""What a seal approves, in words. Every passage that it holds is shown."""

import string
from collections import defaultdict
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from chatproof.model.markers import MARKER_SHAPE
from chatproof.probe.approval import Approval
from chatproof.probe.authorship import Stretch
from chatproof.report.console import cropped, plural
from chatproof.report.passages import rows
from chatproof.seal import record as r
from chatproof.seal.record import Fact, Seal
from chatproof.seal.vocabulary import NAME
from chatproof.seal.wording import account
from chatproof.support.edits import piece_edits
from chatproof.support.invisible import escaped

TITLE = "What the seal lets the template write"
EXPLANATION = (
    "Under a lock, a prompt may hold the request's own text and what is listed here, and nothing else. "
    "Assume that the template's author can have any of it written at will."
)
# A passage of this many lines is shown as a change to an earlier one, if the two are mostly alike.
_LONG, _MOST_COMPARED, _MOST_TRIMMED = 4, 30, 4


class Passage(NamedTuple):
    text: str
    #: The turns that it can stand in, such as "in a turn of the system".
    where: str
    #: The earlier passage that this one varies, counting from 1, and the lines that it removes and adds.
    like: int = 0
    changes: tuple[tuple[str, str], ...] = ()


def passages(seal: Seal, known: Seal | None = None) -> list[Passage]:
    """The template's own words, longest first. With `known`, only those that it does not have."""
    turns: dict[str, set[str]] = defaultdict(set)
    for _, role, thing, _ in (fact for fact in seal.facts if fact[0] == r.FOLLOWS):
        turns[thing.removeprefix(r.WRITTEN)].update([role] if role else ())
    found: list[Passage] = []
    for text in sorted(
        filter(_has_words, seal.written - (known.written if known else set())), key=lambda t: (-len(t), t)
    ):
        where = f"in a turn of the {' or the '.join(sorted(turns[text]))}" if turns[text] else "outside any named turn"
        found.append(Passage(text, where, *_as_a_change(text, where, found)))
    return found


def _has_words(text: str) -> bool:
    is_role = text.lower() in ("system", "developer", "user", "assistant", "model", "tool", "ipython", "function")
    return any(map(str.isalnum, text)) and not MARKER_SHAPE.fullmatch(text) and not is_role


def _as_a_change(text: str, where: str, earlier: list[Passage]) -> tuple[int, tuple[tuple[str, str], ...]]:
    wholes = [(number, each.text) for number, each in enumerate(earlier, 1) if not each.like and each.where == where][
        -_MOST_COMPARED:
    ]
    new = _bare_lines(text)
    scored = [(SequenceMatcher(None, _bare_lines(old), new).quick_ratio(), -number, old) for number, old in wholes]
    likeness, number, old = max(scored, default=(0, 0, ""))
    if likeness < (0.5 if len(new) >= _LONG else 1):
        return 0, ()
    before, after = old.split("\n"), text.split("\n")
    edits = piece_edits(_bare_lines(old), new)
    return -number, tuple(("\n".join(before[a:b]), "\n".join(after[c:d])) for a, b, c, d in edits)


def _bare_lines(text: str) -> list[str]:
    """Beside a tool's fields, a passage is stored without the punctuation at its ends."""
    bare = text.strip(string.punctuation + " ")
    return (bare if len(text) - len(bare) <= _MOST_TRIMMED else text).split("\n")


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
    yield from _turns_of_fields(new)
    for fact in new:
        if fact[0] in (r.ENCODED, r.LOSES, r.MOVED, r.REPEATS) or (
            fact[0] in (r.APPEARS, r.PRINTED) and fact[2] not in ("0", "piece by piece")
        ):
            yield f"It {account(fact)}."
    if known.facts and (orders := sum(fact[0] == r.FOLLOWS for fact in new)):
        yield f"It has {plural(orders, 'new way')} for one thing to follow another; the lock's diff lists them."


def _turns_of_fields(facts: list[Fact]) -> Iterator[str]:
    turns: dict[str, set[str]] = defaultdict(set)
    for _, role, thing, _ in (fact for fact in facts if fact[0] == r.FOLLOWS):
        if role and thing not in (r.END, NAME.label) and not thing.startswith(r.WRITTEN):
            turns[role].add(thing)
    yield from (f"A turn of the {role} can hold: {', '.join(sorted(kinds))}." for role, kinds in sorted(turns.items()))


def approval_lines(approval: Approval, known: Seal | None = None) -> Iterator[str]:
    if approval.not_rendered:
        yield escaped(f"Nothing, because {approval.not_rendered}. The seal refuses every prompt.")
    for number, (text, where, like, changes) in enumerate(passages(approval.seal, known), 1):
        if not like:
            yield from (f"{number}. {where}:", *rows([Stretch("template", text)]))
        elif changes:
            yield f"{number}. {where}, passage {like} with these changes:"
        for removed, added in changes:  # What is removed has been shown whole.
            yield from [f"   without | {cropped(removed, 56)}"] if removed.strip() else []
            yield from rows([Stretch("template", added)])
    yield from map(escaped, remarks(approval, known))


def approval_document(approval: Approval, known: Seal | None = None) -> dict[str, Any]:
    return {
        "passages": [{"text": passage.text, "where": passage.where} for passage in passages(approval.seal, known)],
        "remarks": list(remarks(approval, known)),
        "not_rendered": approval.not_rendered,
    }
