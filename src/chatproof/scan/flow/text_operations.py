"""The filters and methods that work on text."""

from chatproof.model.markers import REASONING
from chatproof.scan.flow import access
from chatproof.scan.flow.arithmetic import concatenated, formatted
from chatproof.scan.flow.call import Call
from chatproof.scan.flow.decisions import words_in
from chatproof.scan.flow.fields import SPEECH, STRUCTURE, Kind
from chatproof.scan.flow.values import (
    EITHER,
    FALSE,
    NONE,
    OPAQUE,
    Cause,
    Field,
    Known,
    Value,
    flatten,
    join,
    join_all,
    of,
)
from chatproof.template.jinja.fold import EXHAUSTING

_SWITCHES = {*STRUCTURE, Kind.OPTION}


def _same(call: Call) -> Value:
    subject = call.subject
    if all(access.is_text(call.context, s) or getattr(s, "kind", None) in _SWITCHES for s in subject.shapes):
        return subject
    return concatenated(call.context, subject)


def _printed(call: Call) -> Value:
    if not call.is_plain():
        return access.opaque(call.context, call.name, call.subject, call.inputs, call.node)
    atoms = flatten(*call.inputs)[0]
    if any(type(word) is int and word >= EXHAUSTING for word in words_in(atoms)):
        call.context.exhausting[call.node] = "builds an enormous value"
    strings = frozenset(a for a in atoms if type(a) is Known and isinstance(a.value, str | list | tuple))
    return concatenated(call.context, call.subject, Value(strings))


def _strip(call: Call) -> Value:
    characters = call.argument(0, "chars", NONE)
    if call.is_plain() and characters.is_constant() and not any(str(c or "").strip() for c in characters.constants()):
        return _same(call)
    return _cut(call)


def _cut(call: Call) -> Value:
    needle = call.argument(0, "chars")
    result = access.edit_text(call.context, _same(call), call.search(needle), call.node, "cuts")
    return result.depending_on(call.context.caused_by(needle.deps, call.node, "selects", flatten(result)[0]))


def _change_case(call: Call) -> Value:
    """Honest in a test or on a role. It is a trigger only if the changed words are printed."""
    text = _same(call)
    spoken = {a.kind for a in flatten(text)[0] if type(a) is Field and a.kind in SPEECH and not a.edit}
    if not spoken:
        return text
    trigger = call.context.trigger(Cause.WORDING, call.node, call.name.lstrip("."), spoken)
    return access.edited(call.context, text, call.context.influence(trigger, call.node, "rewrites"))


def _replace(call: Call) -> Value:
    context, old, new = call.context, call.argument(0, "old"), call.argument(1, "new")
    count = call.argument(2, "count")
    text = access.edit_text(context, _same(call), call.search(join(old, count)), call.node, "rewrites", flatten(new)[0])
    deps = old.deps | count.deps
    text = text.depending_on(context.caused_by(deps, call.node, "selects", flatten(text, new)[0]))
    return concatenated(context, text, new)


def _split(call: Call) -> Value:
    context, separator = call.context, call.argument(0, "sep")
    edits = context.caused_by(context.decided_by(*call.search(separator)), call.node, "cuts")
    markers = [word for word in separator.constants() if isinstance(word, str) and REASONING.search(word)]
    closes = any(mark in word.upper() for word in markers for mark in ("/", "END", "FINAL", "CHANNEL|>"))
    text = _same(call)

    def piece(is_reasoning: bool) -> Value:
        def kind_of(kind: Kind) -> Kind:
            return Kind.REASONING if is_reasoning and kind is Kind.CONTENT else kind

        return join_all([access.edited(context, text, edit, kind_of) for edit in edits] or [text])

    head, tail = piece(closes), piece(bool(markers) and not closes)
    entries = {0: head, 1: tail, -1: tail}
    if call.name.endswith("partition"):
        entries = {0: head, 1: concatenated(context, separator), 2: tail, -1: tail}
    deps = edits | call.subject.deps | frozenset(flatten(*call.inputs)[1])
    return of(context.box(call.node, entries=entries), deps)


def _text_test(call: Call) -> Value:
    context = call.context
    deps = frozenset(flatten(call.subject, *call.inputs)[1])
    subject = call.subject.only()
    on_character = getattr(subject, "kind", None) is Kind.CHARACTER and call.name.endswith("with")
    if on_character and call.is_plain() and all(len(str(word)) > 1 for word in words_in(flatten(*call.inputs)[0])):
        return FALSE.depending_on(deps)
    deps |= context.decided_by(*call.search(join_all(call.inputs)))
    if call.name in (".find", ".rfind", ".index", ".rindex", ".count"):
        if call.name.endswith("index"):
            context.side_effects |= context.caused_by(deps, call.node, "raises")
        return Value(frozenset((OPAQUE,)), deps=deps)
    return EITHER.depending_on(deps)


def _format(call: Call) -> Value:
    return formatted(call.context, call.subject, call.inputs, call.node)


TEXT_HANDLERS = (
    ("safe string", _same),
    ("tojson indent pprint", _printed),
    ("trim .strip .lstrip .rstrip", _strip),
    (".removeprefix .removesuffix", _cut),
    ("e escape lower upper title capitalize .lower .upper .title .capitalize .casefold", _change_case),
    ("replace .replace", _replace),
    (".split .rsplit .splitlines .partition .rpartition", _split),
    (".startswith .endswith .find .rfind .index .rindex .count", _text_test),
    ("format .format", _format),
)
