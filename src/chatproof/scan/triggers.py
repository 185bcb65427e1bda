"""What the trigger rules share: one finding for each cause, which says what is read and what the model then reads."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from chatproof.scan.allowances.common import SEARCHES
from chatproof.scan.dependences import Dependence, is_speech
from chatproof.scan.findings import Finding, Refusal, Rule, identity, quoted
from chatproof.scan.flow import Flow
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.values import Case, Cause, Reads
from chatproof.scan.subject import Subject
from chatproof.scan.vocabulary import gist, has_header, is_prose
from chatproof.support.errors import some_of
from chatproof.template.spans import Span

COMPARE = "compare with the publisher's template, and run `chatproof probe` to see it fire"
_MOST_LABELS, _MOST_FINDINGS = 3, 3
_MATCHES = {"eq", "within", *SEARCHES}
_SPEAKERS = {"system": "the system message", "user": "the user's text", "assistant": "the assistant's text"}
_SPEAKERS |= {"developer": _SPEAKERS["system"], "tool": "a tool's result"}


def trigger_findings(
    subject: Subject,
    rule: Rule,
    reads: Collection[Reads],
    name_cause: Callable[[Dependence], str],
    is_high: Callable[[Dependence], bool],
) -> Iterator[Finding]:
    """The findings for the dependences of these sorts that no allowance admits."""
    flow, groups = subject.flow, dict[object, list[Dependence]]()
    if flow is None:
        return
    for dependence, allowance in subject.dependences.items():
        if allowance is None and dependence.reads in reads:
            # A test for a word and a cut at that word are one cause to a reader, and so is a chain of escapes.
            is_escape = dependence.cause.operation == "replace" and not any(map(is_prose, dependence.sought))
            groups.setdefault(field_name(dependence) if is_escape else name_cause(dependence), []).append(dependence)
    findings = []
    for group in groups.values():
        group.sort(key=lambda each: (not is_high(each), not each.prose, flow.parsed.span(each.cause.node)))
        findings.append(_finding(subject, flow, rule, group, name_cause(group[0]), is_high(group[0])))
    findings.sort(
        key=lambda finding: (finding.severity != "high", not any(map(is_prose, finding.evidence)), finding.line)
    )
    if len(findings) > _MOST_FINDINGS:
        findings[_MOST_FINDINGS - 1 :] = [_the_rest(findings[_MOST_FINDINGS - 1 :])]
    yield from findings


def _the_rest(findings: list[Finding]) -> Finding:
    first, count = findings[0], len(findings) - 1
    return replace(
        first,
        message=f"{first.message}; and {count} more such dependences, each marked below",
        id=identity(first.code, sorted(finding.id for finding in findings)),
        labels=tuple(replace(each.labels[0], text=each.message) for each in findings[:200]),
        words=tuple(dict.fromkeys(word for finding in findings for word in finding.words)),
        evidence=tuple(dict.fromkeys(text for finding in findings for text in finding.evidence)),
    )


def field_name(dependence: Dependence) -> str:
    """Which field is read, with whose it is where that is known."""
    fields = dependence.cause.fields
    if spoken := [f for f in fields if is_speech(f) and f.kind not in (Kind.EXTRA, Kind.DOCUMENT, Kind.DOCUMENTS)]:
        if dependence.reads in (Reads.KEY, Reads.MATCH) and dependence.kinds == {Kind.MESSAGE}:
            return Kind.MESSAGE.value
        roles = {role for field in spoken for role in field.roles}
        speakers = sorted({_SPEAKERS[role] for role in roles - {"other"}})
        return " or ".join(speakers) if 0 < len(speakers) <= 2 else Kind.CONTENT.value
    kinds = dependence.kinds - {Kind.OPTION} or dependence.kinds
    return some_of(sorted(kind.value for kind in kinds), 2, " or ") or "the request"


def _finding(subject: Subject, flow: Flow, rule: Rule, group: list[Dependence], cause: str, is_high: bool) -> Finding:
    main = group[0]
    span = flow.parsed.span(main.cause.node)
    shown = _most_telling(flow, main, span)
    does, note = _effect(main, shown)
    spans = list(dict.fromkeys(flow.span(case.shape) for case in shown if case.shape.node))
    spans = spans or [flow.parsed.span(node) for node in main.cause.refusals]
    causes = dict.fromkeys(flow.parsed.span(each.cause.node) for each in group)
    labels = [subject.label(each, "depends on this", "trigger") for each in list(causes)[:_MOST_LABELS]]
    labels += [subject.label(each, note) for each in spans[:_MOST_LABELS]]
    words = tuple(sorted({str(word) for each in group for word in (*each.sought, *each.limits)}))
    texts = {text for each in group for text in each.texts}
    reading = [(each.reads.value, each.cause.operation, sorted(k.name for k in each.kinds), words) for each in group]
    consequences = sorted({" ".join(text.split()) for text in texts}) or [does]
    return (Refusal if main.only_refuses else Finding)(
        rule.code,
        "high"
        if is_high or any("://" in case.shape.value for case in shown if type(case.shape.value) is str)
        else "review",
        f"{cause} {does}",
        identity(rule.code, *sorted(reading), consequences),
        labels[0].line,
        tuple(labels),
        words,
        tuple(dict.fromkeys(str(case.shape.value) for case in shown)),
    )


def _most_telling(flow: Flow, dependence: Dependence, cause: Span) -> list[Case]:
    """The literals that show what the cause is for: prose before syntax, and then the nearest to it in the source."""
    literals = [case for case in dependence.literals if case.shape not in dependence.cause.carried]
    literals = [case for case in literals if case.shape.value not in dependence.limits]
    if dependence.edits:
        literals = [case for case in literals if _within(flow.span(case.shape), cause)] or (
            []
            if dependence.cause.operation in ("replace", "slices")
            else [c for c in literals if c in dependence.prose]
        )
    for side in (True, None, False):
        on_side = [case for case in literals if dependence.side_of(case) is side and str(case.shape.value).strip()]
        echoed = dependence.sought if side else ()  # A switch such as `/think` is telling, though it is not prose.
        if prose := [case for case in on_side if is_prose(str(case.shape.value)) or case.shape.value in echoed]:
            literals = prose
            break
    else:
        literals = [case for case in literals if str(case.shape.value).strip()]
        literals = [case for case in literals if dependence.side_of(case)] or literals
    return sorted(literals, key=lambda case: (abs(flow.span(case.shape).start - cause.end), str(case.shape.value)))


def _within(inner: Span, outer: Span) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _effect(dependence: Dependence, shown: list[Case]) -> tuple[str, str]:
    """What the cause does, and the note on the literals that show it."""
    text = str(shown[0].shape.value) if shown else ""
    if dependence.edits and (not text or dependence.cause.operation == "replace"):
        action = (
            "cuts" if dependence.cause.operation not in ("replace", "lower", "upper", "e", "escape") else "rewrites"
        )
        return f"{action} the request's text" + (f" to {quoted(text)}" if text else ""), "this takes its place"
    if text in dependence.sought and dependence.side_of(shown[0]) and len(dependence.texts) > 1:
        return f"switches to {quoted(text)}", "the model reads this instead"
    if not is_prose(text):
        if dependence.touches_instructions:
            return "decides whether a message is kept, and where", "this changes too"
        if not text:
            if dependence.fields:
                return "decides which parts of the request are printed", ""
            if dependence.only_refuses:
                return "raises an error", "this refuses the request"
            return (
                "changes the prompt" if dependence.effects else "is tested, with no effect that could be followed",
                "",
            )
    words = quoted(gist(text) or text)
    turn = "a turn that says " if has_header(text) and gist(text) and is_prose(text) else ""
    if not _switches_on(dependence, shown[0]):
        return f"decides whether the model reads {turn}{words}", "the model reads this on one outcome of the test"
    if dependence.prose_when(False):
        return f"switches to {words}", "the model reads this instead"
    return f"switches on {turn}{words}", "the model also reads this"


def _switches_on(dependence: Dependence, literal: Case) -> bool:
    """Whether a match surely adds the literal. `find(word) == -1`, or a second test of the result, can reverse it."""
    is_match = not dependence.sought or dependence.operations <= _MATCHES
    tests = {fact for fact in literal.known if type(fact[0]) is Cause}
    return is_match and tests == {(dependence.cause, True)}
