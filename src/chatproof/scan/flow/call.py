"""One use of a filter or method. A method's name starts with a dot."""

from dataclasses import dataclass

from jinja2.filters import FILTERS
from jinja2.nodes import Node

from chatproof.scan.flow import access
from chatproof.scan.flow.context import Context
from chatproof.scan.flow.decisions import triggers_on, words_in
from chatproof.scan.flow.fields import Kind
from chatproof.scan.flow.values import NOTHING, Field, Known, Trigger, Value, flatten, join, of
from chatproof.template.jinja.fold import EXHAUSTING


@dataclass(slots=True)
class Call:
    context: Context
    name: str
    subject: Value
    args: list[Value]
    keywords: dict[str, Value]
    node: Node

    @property
    def inputs(self) -> list[Value]:
        return [*self.args, *self.keywords.values()]

    def argument(self, position: int, name: str, default: Value = NOTHING) -> Value:
        return self.args[position] if position < len(self.args) else self.keywords.get(name, default)

    def search(self, needle: Value) -> list[Trigger]:
        """The triggers from looking for `needle` in the subject."""
        atoms = flatten(self.subject, needle)[0]
        words = words_in(flatten(needle)[0])
        return triggers_on(self.context, atoms, self.node, self.name.lstrip("."), words)

    def listing(self, items: Value, deps_from: Value = NOTHING) -> Value:
        skipped = max([getattr(shape, "skipped", 0) for shape in self.subject.shapes], default=0)
        box = self.context.box((self.node, self.name, skipped), items, skipped=skipped)
        return of(box, self.subject.deps | deps_from.deps)

    def items(self) -> Value:
        context, subject, node = self.context, self.subject, self.node
        return join(access.items_of(context, subject, node), access.characters_of(context, subject, node))

    def is_plain(self) -> bool:
        """The arguments are constants or the caller's options, so they cannot carry a trigger."""
        atoms, deps = flatten(*self.inputs)
        return not deps and all(type(a) is Known or (type(a) is Field and a.kind is Kind.OPTION) for a in atoms)


def unmodelled(call: Call) -> Value:
    context, name = call.context, call.name
    if name in ("center", ".center", ".ljust", ".rjust", ".zfill") and any(
        type(width) is int and width >= EXHAUSTING for width in call.argument(0, "width").constants()
    ):
        context.exhausting[call.node] = "builds an enormous value"
    exists = hasattr(str, name[1:]) if name[0] == "." else name in FILTERS and name != "attr"
    # Text that we cannot compute from the template's own literals could say anything.
    hides_text = any(isinstance(word, str) for word in words_in(flatten(call.subject)[0]))
    if not exists or (hides_text and call.subject.is_constant()):
        context.gaps[call.node] = f"the {'method' if name[0] == '.' else 'filter'} {name.lstrip('.')!r}"
    return access.opaque(context, name.lstrip("."), call.subject, call.inputs, call.node)
