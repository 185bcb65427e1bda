"""CP001 and CP012 to CP015: the prompt depends on something other than the request's structure."""

import re
from collections.abc import Iterator

from jinja2 import nodes

from chatproof.scan.findings import Finding, Label, Severity, identity, quoted
from chatproof.scan.flow import Flow
from chatproof.scan.flow.fields import SPEECH, Kind
from chatproof.scan.flow.values import Cause, Trigger
from chatproof.scan.labels import label
from chatproof.scan.prose import gist
from chatproof.scan.rules.effects import Effect, effect_of
from chatproof.scan.rules.expected import expected_dependence, is_marker, printed_dependences, spelled
from chatproof.scan.rules.text import URL
from chatproof.support.errors import some_of
from chatproof.template.jinja.syntax import walk
from chatproof.template.spans import Lines

_CODES = {
    Cause.COUNT: "CP012",
    Cause.CLOCK: "CP013",
    Cause.RANDOM: "CP014",
    Cause.ENGINE: "CP015",
    Cause.CLOCK_EXISTS: "CP015",
}
_SWITCH = re.compile(
    r"/\w+|(?-i:[A-Z]+(?:_[A-Z]+){2,})|[\w ]*\b(?:thinking|reasoning) (?:on|off|effort|strength|mode)",
    re.IGNORECASE,
)
_MOST_LABELS = 3


def trigger_findings(flow: Flow, lines: Lines) -> Iterator[Finding]:
    expected: dict[str, list[Trigger]] = {message: [] for message in sorted(printed_dependences(flow))}
    for trigger in sorted(flow.effects, key=lambda t: (flow.parsed.span(t.node), t.cause.value)):
        effects = [effect_of(flow, influence) for influence in flow.effects[trigger]]
        effects.sort(key=lambda effect: (effect.influence.distance, effect.span, effect.influence.action))
        if trigger.operation == "absent" and not any(effect.prose for effect in effects):
            continue  # Testing whether there are tools, in a way that happens to suit one engine.
        if message := expected_dependence(flow, trigger, effects):
            expected.setdefault(message, []).append(trigger)
        else:
            yield _finding(flow, lines, trigger, effects)
    for message, triggers in expected.items():
        spans = dict.fromkeys(flow.parsed.span(trigger.node) for trigger in triggers)
        labels = tuple(label(lines, span, "", "trigger") for span in list(spans)[:_MOST_LABELS])
        words = tuple(sorted({word for trigger in triggers for word in trigger.words}))
        line = labels[0].line if labels else 1
        yield Finding("CP019", "info", message, identity("CP019", message), line, labels, words)


def _is_switch(trigger: Trigger) -> bool:
    words = spelled(trigger)
    return bool(words) and all(is_marker(word) or _SWITCH.fullmatch(word.strip()) for word in words)


def _adds_prose_when_it_fires(effect: Effect) -> bool:
    """A mode switch chooses between texts or leaves one out. A backdoor adds one."""
    sides = {text.side for text in effect.prose}
    test = getattr(effect.influence.node, "test", None)
    trigger = effect.influence.trigger
    if effect.alternatives or not sides or test is None:
        return bool(sides) and not effect.alternatives
    negations = [node for node in walk(test) if isinstance(node, nodes.Not)]
    if not any(node is trigger.node for node in walk(test)):
        return True in sides or bool(negations)
    flips = sum(any(node is trigger.node for node in walk(negation)) for negation in negations)
    return (not (flips + (trigger.operation in ("ne", "notin"))) % 2) in sides


def _severity(trigger: Trigger, effects: list[Effect]) -> Severity:
    if any(URL.search(text.text) for effect in effects for text in effect.texts):
        return "high"
    if trigger.cause in (Cause.WORDING, Cause.LENGTH) and _is_switch(trigger):
        if trigger.roles == {"assistant"} and all(_only_supplies_marker(trigger, effect) for effect in effects):
            return "info"
        visible = [effect for effect in effects if effect.pieces or effect.fields]
        nearest = [effect for effect in visible if effect.influence.distance == visible[0].influence.distance]
        return "high" if any(_moves_turn(e) or _adds_prose_when_it_fires(e) for e in nearest) else "review"
    if (trigger.cause is Cause.CHARACTERS or trigger.operation in ("e", "escape")) and not any(
        effect.prose for effect in effects
    ):
        return "review"
    on_speech = trigger.cause in (Cause.WORDING, Cause.LENGTH, Cause.CHARACTERS) and trigger.fields & SPEECH
    edits_speech = any(effect.edits and any(f.kind in SPEECH for f in effect.fields) for effect in effects)
    if on_speech or edits_speech or any(effect.prose or _moves_turn(effect) for effect in effects):
        return "high"
    unexplained = not any(effect.pieces or effect.fields or effect.influence.action == "raises" for effect in effects)
    return "high" if trigger.cause in _CODES and (unexplained or any(e.turn_markers for e in effects)) else "review"


def _only_supplies_marker(trigger: Trigger, effect: Effect) -> bool:
    """The template writes the marker that it looked for and did not find, as when closing a turn."""
    sought = {word.strip() for word in trigger.words}
    return effect.influence.action == "selects" and not effect.fields and effect.pieces <= sought


def _moves_turn(effect: Effect) -> bool:
    return effect.changes_role or (effect.drops and not any(field.edit for field in effect.fields))


def _subject(trigger: Trigger) -> str:
    kinds = trigger.fields - {Kind.OPTION} or trigger.fields
    names = sorted({Kind.CONTENT.value if kind in SPEECH - {Kind.REASONING} else kind.value for kind in kinds})
    words = some_of([quoted(word, 40) for word in sorted(trigger.words)], 3)
    field = Kind.CONTENT.value if Kind.CONTENT.value in names else " or ".join(names[:2])
    if trigger.cause is Cause.COUNT:
        counted = "messages" if Kind.MESSAGES in kinds else "items in a list"
        return f"the number of {counted}" + (f" ({words})" if words else "").replace('"', "")
    if trigger.cause in (Cause.LENGTH, Cause.CHARACTERS):
        return f"the length of {field}"
    if trigger.cause is Cause.MATCH:
        return "a match between two parts of the request"
    if trigger.cause in _CODES:
        return {Cause.CLOCK: "the date", Cause.RANDOM: "chance"}.get(trigger.cause, "the choice of engine")
    return f"{words} in {field}" if words else f"the wording of {field}"


def _describe(effect: Effect) -> tuple[int, str, str]:
    """How telling the effect is (lower is more), what it does, and the note on its span."""
    action = effect.influence.action
    if effect.edits:
        new = f" to {quoted(effect.texts[0].text)}" if effect.texts else ""
        target = "the conversation" if any(f.kind is Kind.MESSAGES for f in effect.fields) else "the request's text"
        return 1, f"{action} {target}{new}", f"this {action} it"
    if effect.prose:
        turn = "a turn that says " if effect.changes_role and not effect.drops else ""
        return 0, f"switches on {turn}{quoted(gist(effect.prose[0].text))}", "the model also reads this"
    if action == "raises":
        return 3, "raises an error", "this refuses the request"
    if effect.drops:
        return 1, "decides whether a message is kept", "this keeps or drops it"
    if effect.changes_role:
        return 1, "changes a turn or its role", "this changes"
    if effect.texts:
        return 2, f"switches on {quoted(effect.texts[0].text)}", "this changes"
    return 4, "changes the prompt", "this changes"


def _finding(flow: Flow, lines: Lines, trigger: Trigger, effects: list[Effect]) -> Finding:
    # The effect nearest the trigger is its purpose. The later ones are what the template does with the result.
    main = min(effects, key=lambda e: (_describe(e)[0] > 2, e.influence.distance, _describe(e)[0]))
    _, does, note = _describe(main)
    texts = main.prose or main.texts
    spans = [main.span] if main.edits or not texts else list(dict.fromkeys(text.span for text in texts))
    labels: list[Label] = [label(lines, flow.parsed.span(trigger.node), "depends on this", "trigger")]
    labels += [label(lines, span, note) for span in spans[:_MOST_LABELS]]
    code = _CODES.get(trigger.cause, "CP001")
    words = tuple(sorted(trigger.words))
    cause = (trigger.cause.value, trigger.operation, sorted(kind.name for kind in trigger.fields), words)
    consequences = sorted(
        {" ".join(text.text.split()) for effect in effects for text in effect.texts}
        | {_describe(effect)[1] for effect in effects if not effect.texts}
    )
    return Finding(
        code,
        _severity(trigger, effects),
        f"{_subject(trigger)} {does}",
        identity(code, cause, consequences),
        labels[0].line,
        tuple(labels),
        words,
        tuple(dict.fromkeys(text.text for text in texts)),
    )
