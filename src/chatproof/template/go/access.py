"""Lowers the ways to reach into a value: fields, `index`, `slice` and `len`.

Where the types show that a plain Jinja node means the same, that node is used, so that the analysis knows the field.
Anything else becomes a filter that decides when it runs, and which the analysis takes to read all of its inputs.
"""

import re

from jinja2 import nodes

from chatproof.template.go import types
from chatproof.template.go.builder import Builder, Value
from chatproof.template.go.types import BYTE, COUNT, LISTS, MAPS, NESTED, NIL, ROOT, STRING, of
from chatproof.template.spans import Span

# Methods that are not modelled. On a map, Go looks for a method before it looks for a key.
_OTHER_METHODS = {"type names": ("MarshalJSON", "UnmarshalJSON")}


def root(build: Builder, span: Span) -> Value:
    pairs = [
        build.make(nodes.Pair, span, build.constant(span, key), build.name(span, name))
        for key, (name, _) in types.VARIABLES.items()
    ]
    return Value(build.filter(span, "root", build.make(nodes.Dict, span, pairs)), of(ROOT))


def root_key(build: Builder, span: Span, key: str) -> Value:
    """A key that Ollama does not set is still a variable, so that the text behind it is examined."""
    other = types.OTHER_KEY + re.sub(r"[^A-Za-z0-9]", lambda match: f"_{ord(match[0])}_", key)
    name, held = types.VARIABLES.get(key, (other, types.JSON_TYPES))
    return Value(build.name(span, name), held)


def field(build: Builder, span: Span, owner: Value, name: str) -> Value:
    if owner.is_root:
        return root_key(build, span, name)
    if not owner.types:
        return owner
    if method := _method(build, span, owner, name):
        return method
    members = [member for struct in owner.types if (member := types.member(struct, name))]
    held = of(*(member.type for member in members)) | types.held_by(owner.types.intersection(MAPS))
    if NIL in owner.types:
        held |= of(NIL)
    has_keys = not owner.types.isdisjoint(MAPS)
    if ROOT in owner.types or (members and has_keys):
        return Value(build.filter(span, "field", owner.node, build.constant(span, name)), types.EVERY_TYPE)
    if members:
        return Value(build.attribute(span, owner.node, members[0].name), held)
    if has_keys:
        return Value(build.make(nodes.Getitem, span, owner.node, build.constant(span, name), "load"), held)
    if owner.types <= {*LISTS, NIL}:
        return build.failure(span, "a list has no fields")
    # This fails in Ollama 0.24, but another release may have the field.
    return build.gap(span, f"the field or method {name[:40]!r}, which it does not know", owner.node)


def _method(build: Builder, span: Span, owner: Value, name: str) -> Value | None:
    if name == "String" and owner.types <= types.SELF_PRINTING | of(NIL):
        return Value(build.filter(span, "string", owner.node, build.constant(span, "method")), of(STRING))
    if name == "ToTypeScriptType" and owner.is_a("property"):
        return typescript_type(build, span, owner)
    is_method = (name == "String" and owner.types & types.SELF_PRINTING) or (
        name == "ToTypeScriptType" and "property" in owner.types
    )
    if is_method or NESTED in owner.types or any(name in _OTHER_METHODS.get(each, ()) for each in owner.types):
        return build.gap(span, f"the field or method {name[:40]!r} of this value", owner.node)
    return None


def typescript_type(build: Builder, span: Span, value: Value) -> Value:
    if value.is_a("property"):
        return Value(build.filter(span, "string", value.node, build.constant(span, "typescript")), of(STRING))
    return Value(build.filter(span, "toTypeScriptType", value.node), of(STRING))


def index(build: Builder, span: Span, subject: Value, key: Value) -> Value:
    if subject.is_root and isinstance(key.node, nodes.Const) and isinstance(key.node.value, str):
        return root_key(build, span, key.node.value)
    if ROOT in subject.types:
        return Value(build.filter(span, "element", subject.node, key.node), types.EVERY_TYPE)
    held = types.held_by(subject.types)
    if STRING in subject.types and not key.is_a(STRING):  # Go gives a byte's number, where Jinja gives a character.
        return Value(build.filter(span, "element", subject.node, key.node), held | of(BYTE))
    if subject.types and subject.types.isdisjoint({*LISTS, *MAPS}):
        return build.failure(span, "this value cannot be indexed")
    return Value(build.filter(span, "index", subject.node, key.node), held)


def sliced(build: Builder, span: Span, subject: Value, bounds: list[Value]) -> Value:
    held = subject.types.intersection({STRING, *LISTS})
    if len(bounds) > 3 or (subject.types and not held):
        return build.failure(span, "this value cannot be sliced in this way")
    if len(bounds) == 3:
        return build.gap(span, "a slice with a capacity", subject.node, *(bound.node for bound in bounds))
    limits = [bound.node for bound in bounds] or [build.constant(span, 0)]
    return Value(build.filter(span, "slice", subject.node, *limits), held)


def length(build: Builder, span: Span, subject: Value) -> Value:
    if subject.types and subject.types.isdisjoint({STRING, ROOT, *LISTS, *MAPS}):
        return build.failure(span, "this value has no length")
    return Value(build.filter(span, "length", subject.node), of(COUNT))
