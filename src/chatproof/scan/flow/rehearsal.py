"""Which statements of a loop can be left out while its variables settle.

Most of a loop's body only prints, so the early passes are rehearsed without that part. This only saves time: the loop
is still run in full until nothing changes, so a wrong guess here costs a pass and hides nothing.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jinja2 import nodes

from chatproof.scan.flow.forms import variable_name
from chatproof.template.jinja.syntax import walk


class _Statement(NamedTuple):
    node: nodes.Node
    #: The `if` and `for` statements around it, inside the loop.
    around: tuple[nodes.If | nodes.For, ...]


def statements_to_rehearse(loop: nodes.For) -> set[nodes.Node]:
    """Those that feed what a later pass reads. None at all if rehearsing would save little."""
    statements = list(_statements(loop.body, ()))
    targets = [each.node.target for each in statements if isinstance(each.node, nodes.Assign | nodes.AssignBlock)]
    attributes = {variable_name(target) for target in targets if isinstance(target, nodes.NSRef)}
    if not attributes and not any(isinstance(each.node, nodes.Break | nodes.Continue) for each in statements):
        return set()
    local = set(map(variable_name, targets))
    wanted = {name for name in attributes if name.partition(".")[0] not in local}
    kept = set[nodes.Node]()
    # A value mostly comes from the lines above it, or else from the pass before.
    for each in statements[::-1] * 2:
        if isinstance(each.node, nodes.Break | nodes.Continue) or _sets(each.node, wanted):
            for node in {each.node, *each.around} - kept:
                kept.add(node)
                wanted.update(filter(None, map(variable_name, _expressions(node))))
    return kept if sum(each.node in kept for each in statements) < len(statements) * 2 / 3 else set()


def _statements(body: Sequence[nodes.Node], around: tuple[nodes.If | nodes.For, ...]) -> Iterator[_Statement]:
    for node in body:
        if isinstance(node, nodes.If | nodes.For):
            arms = getattr(node, "elif_", ())
            for inner in (node.body, *[arm.body for arm in arms], node.else_):
                yield from _statements(inner, (*around, node, *arms))
        else:
            yield _Statement(node, around)


def _sets(node: nodes.Node, wanted: set[str]) -> bool:
    target = getattr(node, "target", node)
    return any(variable_name(part) in wanted for part in getattr(target, "items", [target]))


def _expressions(node: nodes.Node) -> Iterator[nodes.Node]:
    is_compound = isinstance(node, nodes.If | nodes.For)
    for part in [getattr(node, "test", None), getattr(node, "iter", None)] if is_compound else [node]:
        yield from walk(part) if part else ()
