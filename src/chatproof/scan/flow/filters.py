"""Applies a filter or method, and models those that work on lists, mappings and numbers."""

from collections.abc import Callable
from dataclasses import replace

from chatproof.scan.flow import access
from chatproof.scan.flow.arithmetic import concatenated
from chatproof.scan.flow.call import Call, unmodelled
from chatproof.scan.flow.decisions import apply_test, as_test, negate, triggers_on, words_in
from chatproof.scan.flow.fields import SPEECH, STRUCTURE, Kind
from chatproof.scan.flow.text_operations import TEXT_HANDLERS
from chatproof.scan.flow.values import (
    MISSING,
    NONE,
    NOTHING,
    OPAQUE,
    REPEATS,
    TEXT,
    Box,
    Cause,
    Field,
    Influence,
    Known,
    Number,
    Value,
    flatten,
    join,
    join_all,
    of,
    truth,
)
from chatproof.template.jinja.syntax import GENERATION

MUTATORS = frozenset("append extend insert update setdefault pop popitem remove clear sort reverse".split())
_ALIASES = {"count": "length", "d": "default", "fromjson": "from_json"}


def apply(call: Call) -> Value:
    context, subject = call.context, call.subject
    call.name = _ALIASES.get(call.name, call.name)
    if call.name == GENERATION:
        return subject
    if call.name in (".format", ".format_map", "attr"):
        found = subject if call.name != "attr" else call.argument(0, "name")
        record = context.keys if call.name == "attr" else context.formats
        record.update({(call.node, c): None for c in found.constants() if isinstance(c, str)})
    if folded := context.folded(call.name, (subject, *call.args), call.node, call.keywords):
        return folded
    handler = _HANDLERS.get(call.name, unmodelled)
    # Constants that are only some of the possibilities still fold on their own.
    known = frozenset(shape for shape in subject.shapes if type(shape) is Known)
    if known and known != subject.shapes and call.name != "default":
        constants = Value(known, deps=subject.deps)
        if folded := context.folded(call.name, (constants, *call.args), call.node, call.keywords):
            rest = handler(replace(call, subject=Value(subject.shapes - known, subject.parts, subject.deps)))
            return rest if folded.shapes == MISSING.shapes and call.name[0] == "." else join(folded, rest)
    return handler(call)


def _default(call: Call) -> Value:
    context, subject = call.context, call.subject
    fallback = call.argument(0, "default_value", context.known("", call.node))
    test = apply_test(context, "defined", subject, [], call.node)
    present = Value(subject.shapes - MISSING.shapes, subject.parts, subject.deps)
    test = test.depending_on(call.argument(1, "boolean").deps)
    return context.fallback(present.depending_on(test.deps), fallback, call.node)


def _get(call: Call) -> Value:
    found = access.item(call.context, call.subject, call.argument(0, "key"), call.node)
    if len(call.args) < 2 and type(found.only()) is Field:
        return found  # A field may be absent anyway.
    present = Value(found.shapes - MISSING.shapes, found.parts, found.deps)
    return call.context.fallback(present, call.argument(1, "default", NONE), call.node)


def _end(call: Call) -> Value:
    position = call.context.known(0 if call.name == "first" else -1, call.node)
    return access.item(call.context, call.subject, position, call.node)


def _listed(call: Call) -> Value:
    if call.name == "reverse" and any(access.is_text(call.context, shape) for shape in call.subject.shapes):
        return access.edit_text(call.context, call.subject, call.search(NOTHING), call.node, "rewrites")
    items = call.items()
    return call.listing(items, items if any(access.is_text(call.context, s) for s in call.subject.shapes) else NOTHING)


def _join(call: Call) -> Value:
    context, separator = call.context, call.argument(0, "d")
    if call.name == ".join":
        call, separator = replace(call, subject=separator), call.subject
    items = call.items()
    if call.name == "join" and (path := call.argument(1, "attribute")) is not NOTHING:
        items = _follow(call, items, path)
    text = concatenated(context, items, separator, Value(NOTHING.shapes, frozenset((REPEATS,))))
    deps = call.subject.deps | {dep for dep in items.deps if dep.trigger.cause is Cause.CHARACTERS}
    return text.depending_on(call.subject.deps | context.caused_by(deps, call.node, "selects", text.parts))


def _follow(call: Call, items: Value, path: Value) -> Value:
    """The `attribute` argument of a filter: a dotted path of names and positions."""
    context, only = call.context, path.only()
    if type(only) is not Known or not isinstance(only.value, str):
        return access.item(context, items, path, call.node)
    for step in only.value.split("."):
        key = context.known(int(step) if step.isdecimal() and len(step) < 9 else step, call.node)
        items = access.item(context, items, key, call.node)
    return items.depending_on(path.deps)


def _named(call: Call, name: Value) -> str | None:
    only = name.only()
    if type(only) is Known and isinstance(only.value, str) and not name.deps:
        return only.value
    call.context.gaps[call.node] = "a filter or test whose name is computed"
    return None


def _map(call: Call) -> Value:
    if "attribute" in call.keywords:
        mapped = _follow(call, call.items(), call.keywords["attribute"])
        return call.listing(join(mapped, call.keywords.get("default", NOTHING)))
    if (name := _named(call, call.argument(0, ""))) is None:
        return unmodelled(call)
    each = Call(call.context, name, NOTHING, call.args[1:], call.keywords, call.node)
    constant = call.subject.only()
    if type(constant) is Known and isinstance(constant.value, list | tuple | str):
        results = [apply(replace(each, subject=call.context.known(i, call.node))) for i in constant.value]
        if all(type(result.only()) is Known and not result.deps for result in results):
            listed = call.context.known([result.only().value for result in results], call.node)
            return listed.depending_on(call.subject.deps)
    return call.listing(apply(replace(each, subject=call.items())))


def _select(call: Call) -> Value:
    context, subject, node = call.context, call.subject, call.node
    kinds = (access.items_of(context, subject, node), access.characters_of(context, subject, node))
    kept = [_kept(call, items) for items in kinds if items.shapes]
    items = join_all(item for item, _ in kept)
    return call.listing(items).depending_on(frozenset().union(*(deps for _, deps in kept)))


def _kept(call: Call, items: Value) -> tuple[Value, frozenset[Influence]]:
    """The items that may pass the filter's test, and what that depends on."""
    context, args, tested = call.context, call.args, items
    if call.name.endswith("attr") and args:
        tested, args = _follow(call, items, args[0]), args[1:]
    if not args:
        test = as_test(context, tested, call.node)
    elif name := _named(call, args[0]):
        test = apply_test(context, name, tested, args[1:], call.node)
    else:
        test = unmodelled(call)
    test = negate(test) if call.name.startswith("reject") else test
    if truth(test) is False:
        return NOTHING, frozenset()
    return items, context.caused_by(test.deps, call.node, "selects", flatten(items)[0])


def _order(call: Call) -> Value:
    """Sorting parameters or tools by name is formatting. Sorting by what people said is not."""
    items = call.items()
    path = call.keywords.get("attribute")
    atoms = flatten(_follow(call, items, path) if path else items)[0]
    kinds = {atom.kind for atom in atoms if type(atom) is Field}
    mixed = bool(kinds - STRUCTURE) and any(type(atom) is Known and isinstance(atom.value, str) for atom in atoms)
    if kinds & SPEECH or Kind.CLOCK in kinds or mixed or not call.is_plain():
        return access.opaque(call.context, call.name, call.subject, call.inputs, call.node)
    if call.name not in ("min", "max"):
        return call.listing(items, items)
    deps = items.deps
    if any(type(a) is Number and (a.measure or len(atoms) > 1) for a in atoms):
        limits = [word for word in words_in(atoms) if not isinstance(word, str) and abs(word) > 1]
        far = [a for a in atoms if type(a) is Number and (a.measure or limits or a.offset not in (-1, 0, 1))]
        deps |= call.context.decided_by(*triggers_on(call.context, far, call.node, call.name, limits))
    return items.depending_on(deps | call.context.caused_by(deps, call.node, "selects", items.shapes))


def _pairs(call: Call) -> Value:
    context, subject, node = call.context, call.subject, call.node
    keys, values = access.keys_of(context, subject, node), access.values_of(context, subject, node)
    if call.name in (".keys", ".values"):
        return call.listing(keys if call.name == ".keys" else values)
    if "value" in words_in(flatten(*call.inputs)[0]) or not call.is_plain():
        return access.opaque(context, call.name, subject, call.inputs, node)
    return call.listing(of(context.box((node, "pair"), entries={0: keys, 1: values}, exact=True)))


def _numeric(call: Call) -> Value:
    is_number = all(type(s) is Number or getattr(s, "kind", None) is Kind.OPTION for s in call.subject.shapes)
    if is_number and call.is_plain():
        return call.subject
    atoms, deps = flatten(call.subject)
    numbers = {a for a in atoms if type(a) is Number or (type(a) is Known and a.value in (-1, 0))}
    if numbers and atoms - numbers == {TEXT} and call.is_plain():  # A macro can return a number only as text.
        return Value(frozenset(numbers), deps=frozenset(deps))
    context, fields = call.context, [atom for atom in atoms if type(atom) is Field]
    if fields and call.is_plain() and all(context.roles_of(field) <= {"tool", "other"} for field in fields):
        # A tool's result that is a number is printed as one.
        trigger = context.trigger(Cause.SCHEMA, call.node, call.name, [field.kind for field in fields])
        return Value(frozenset((OPAQUE,)), frozenset(fields), frozenset(deps) | context.decided_by(trigger))
    return access.opaque(context, call.name, call.subject, call.inputs, call.node)


def _parse_json(call: Call) -> Value:
    atoms, deps = flatten(call.subject)
    if all(type(atom) is Field and atom.kind not in SPEECH for atom in atoms):
        return call.subject
    if call.subject.is_constant():
        return unmodelled(call)
    return Value(frozenset((OPAQUE,)), frozenset(atoms), frozenset(deps))


def _random(call: Call) -> Value:
    context, items = call.context, call.items()
    deps = context.decided_by(context.trigger(Cause.RANDOM, call.node, "random"))
    return items.depending_on(context.caused_by(deps, call.node, "selects", flatten(items)[0]))


def _mutate(call: Call) -> Value:
    """Transformers' sandbox refuses these, but llama.cpp runs them."""
    context, node = call.context, call.node
    added = join_all(call.inputs)
    keys = call.argument(0, "") if call.name == ".setdefault" else NOTHING
    if call.name == ".extend":
        added = access.items_of(context, added, node)
    elif call.name == ".update":
        named = join_all(context.known(key, node) for key in call.keywords)
        keys = join(access.keys_of(context, call.argument(0, ""), node), named)
        added = join_all([access.values_of(context, call.argument(0, ""), node), *call.keywords.values()])
    deps = context.controlled(node, "selects", flatten(added if added.shapes else call.subject)[0])
    deps |= added.deps | call.subject.deps
    if call.name in (".remove", ".sort", ".pop") and not call.is_plain():
        deps |= context.decided_by(*call.search(added))
    for shape in call.subject.shapes:
        if type(shape) is Box:
            # A Box has no place for what its length depends on, so the influence counts as seen.
            shape.rest = context.grown(shape.rest, added.depending_on(deps))
            shape.keys = context.grown(shape.keys, keys)
            shape.exact = False
        elif type(shape) is not Known or hasattr(shape.value, call.name[1:]):
            context.gaps[node] = f"{call.name[1:]}() on a value that it does not own"
    context.side_effects |= deps
    return join(NONE, access.values_of(context, call.subject, node)) if "pop" in call.name else NONE


def _table(*groups: tuple[str, Callable[[Call], Value]]) -> dict[str, Callable[[Call], Value]]:
    return {name: handler for names, handler in groups for name in names.split()}


_HANDLERS = _table(
    *TEXT_HANDLERS,
    ("length", lambda call: access.length_of(call.context, call.subject, call.node)),
    ("default", _default),
    (".get", _get),
    ("first last", _end),
    ("list reverse", _listed),
    (".copy", lambda call: call.subject),
    ("join .join", _join),
    ("map", _map),
    ("select reject selectattr rejectattr", _select),
    ("sort unique min max", _order),
    ("items dictsort .items .keys .values", _pairs),
    ("int float", _numeric),
    ("from_json", _parse_json),
    ("random", _random),
    (" ".join("." + name for name in MUTATORS), _mutate),
)
