"""What the trigger rules share: one finding for each effect, which says what is read and what the model then reads."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from os.path import commonprefix

from chatproof.scan.dependences import Dependence, is_speech
from chatproof.scan.findings import Effect, Finding, Rule, identity, quoted
from chatproof.scan.flow import Flow
from chatproof.scan.flow.causes import Edit, Reads
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.shapes import Const
from chatproof.scan.judging import Judgement
from chatproof.scan.subject import Subject
from chatproof.scan.vocabulary import gist, has_words, is_prose, is_sentence, opens_a_turn
from chatproof.support.errors import some_of

COMPARE = "compare with the publisher's template, and run `chatproof probe` to see it fire"
_MOST_LABELS, _MOST_COMPARED = 3, 64
_SPEAKERS = {"system": "the system message", "user": "the user's text", "assistant": "the assistant's text"}
_SPEAKERS |= {"developer": _SPEAKERS["system"], "tool": "a tool's result"}


def trigger_check(
    rule: Rule, reads: Collection[Reads], name_cause: Callable[[Dependence], str]
) -> Callable[[Subject], Iterator[Finding]]:
    """The `check` of a rule that reports the dependences of these sorts, where they matter."""
    return partial(_findings, rule, reads, name_cause)


def _findings(
    rule: Rule, reads: Collection[Reads], name_cause: Callable[[Dependence], str], subject: Subject
) -> Iterator[Finding]:
    if (flow := subject.flow) is None:
        return
    judged = {each: found for each, found in subject.judged.items() if each.reads in reads and found.severity != "info"}
    groups: dict[object, list[Dependence]] = {}

    def rank(each: Dependence) -> tuple[object, ...]:
        """The first of a group names its cause, so a word comes before the space that the text was split at."""
        has_word = any(map(has_words, each.sought))
        return judged[each].severity != "high", not has_word, not each.sought, flow.parsed.span(each.cause.node)

    for each in sorted(judged, key=rank):
        effect, _, literals = judged[each]
        shown = _most_telling(flow, each, literals)
        target = shown[0] if shown else effect is Effect.REWRITE and field_name(each)
        groups.setdefault((effect, target), []).append(each)
    for group in groups.values():
        yield _finding(subject, flow, rule, group, name_cause(group[0]), judged[group[0]])


def field_name(dependence: Dependence) -> str:
    """Which field is read, with whose it is where that is known."""
    if spoken := [f for f in dependence.cause.fields if is_speech(f) and f.kind not in (Kind.DOCUMENT, Kind.DOCUMENTS)]:
        if dependence.reads in (Reads.KEY, Reads.MATCH) and dependence.kinds == {Kind.MESSAGE}:
            return Kind.MESSAGE.value
        speakers = sorted({_SPEAKERS[role] for field in spoken for role in field.roles - {"other"}})
        return " or ".join(speakers) if 0 < len(speakers) <= 2 else Kind.CONTENT.value
    return some_of(sorted(kind.value for kind in dependence.kinds), 2, " or ") or "the request"


def _finding(
    subject: Subject, flow: Flow, rule: Rule, group: list[Dependence], cause: str, judgement: Judgement
) -> Finding:
    main = group[0]
    shown = _most_telling(flow, main, judgement.literals)
    evidence = [_difference(main, literal) for literal in shown[:_MOST_LABELS]]
    does, note = _wording(main, judgement.effect, shown, evidence[0] if shown else "")
    spans = [subject.place_of(text, literal) for text, literal in zip(evidence, shown, strict=False)]
    if judgement.effect is Effect.REFUSAL:
        spans = sorted(map(flow.parsed.span, main.cause.refusals))
    causes = dict.fromkeys(flow.parsed.span(each.cause.node) for each in group)
    labels = [subject.label(each, "depends on this", "trigger") for each in list(causes)[:_MOST_LABELS]]
    labels += [subject.label(each, note) for each in list(dict.fromkeys(spans))[:_MOST_LABELS]]
    words = tuple(sorted({str(word) for each in group for word in (*each.sought, *each.limits)}))
    reading = sorted((each.reads.name, sorted(kind.name for kind in each.kinds)) for each in group)
    texts = sorted({" ".join(literal.value.split()) for each in group for literal in each.literals})
    key = identity(rule.code, reading, words, judgement.effect.name, texts)
    return Finding(
        rule.code, judgement.severity, f"{cause} {does}", key, labels[0].line, tuple(labels), words,
        evidence=tuple(dict.fromkeys(evidence)), effect=judgement.effect,
    )  # fmt: skip


def _most_telling(flow: Flow, dependence: Dependence, literals: Collection[Const]) -> list[Const]:
    """What a match adds before what it takes away, sentences before labels, and then the nearest in the source."""
    end = flow.parsed.span(dependence.cause.node).end
    side = next((side for side in (True, None) if side in map(dependence.side_of, literals)), False)
    on_side = [literal for literal in literals if dependence.side_of(literal) is side]
    return sorted(on_side, key=lambda each: (not is_sentence(each.value), abs(flow.span(each).end - end), each.value))


def _difference(dependence: Dependence, literal: Const) -> str:
    """The literal without the sentences and lines that it shares with the text that is written in its place."""
    side = dependence.side_of(literal)
    others = [each.value for each in dependence.literals if each != literal and dependence.side_of(each) is not side]
    rests = [literal.value]
    for other in others[:_MOST_COMPARED]:
        shared = commonprefix([literal.value, other])
        start = len(shared) if shared == other else max(map(shared.rfind, ".!?\n")) + 1
        rest = literal.value[start:]
        rests += [rest, rest.removesuffix(other[start:])]
    return str(min(filter(has_words, rests), key=len, default=literal.value))


def _wording(dependence: Dependence, effect: Effect, shown: list[Const], text: str) -> tuple[str, str]:
    """What the cause does, and the note on the literals that show it."""
    if effect is Effect.REFUSAL:
        return "decides whether the request is refused", "this refuses the request"
    if effect is Effect.REWRITE:
        action = "cuts" if dependence.cause.edit is Edit.CUTS else "rewrites"
        return f"{action} the request's text" + (f" to {quoted(text)}" if text else ""), "this takes its place"
    if effect is Effect.OMISSION:
        return "decides which parts of the request are printed", ""
    if not text:
        return "changes the prompt's layout", ""
    words = quoted(gist(text) if is_prose(gist(text)) else text)
    if effect is Effect.ROLE:
        return f"decides whether a turn opens with {words}", "this names the speaker"
    # With several words and several texts, as in a table, it is not known which word brings which text.
    if not dependence.side_of(shown[0]) or (len(dependence.sought) > 1 and len(shown) > 1):
        return f"decides whether the model reads {words}", "the model reads this on one outcome of the test"
    instead = [each.value for each in dependence.literals if dependence.side_of(each) is False and is_prose(each.value)]
    if text in dependence.sought or any(each not in shown[0].value for each in instead):
        return f"switches to {words}", "the model reads this instead"
    return f"switches on {'a turn that says ' * opens_a_turn(text)}{words}", "the model also reads this"
