"""CP023: a change can keep every finding and still change the prompt, so any change to the syntax tree is one."""

from collections.abc import Iterator
from os.path import commonprefix
from typing import Any

from jinja2 import nodes

from chatproof.scan.findings import Finding, Rule
from chatproof.scan.subject import Subject
from chatproof.template.spans import Span

RULE = Rule(
    "CP023",
    "changed-logic",
    "The template is not the one that was reviewed",
    "read the change with `chatproof review`, then lock again",
)


def check_change(subject: Subject, reviewed: list[Subject]) -> Iterator[Finding]:
    """`reviewed` holds the locked templates that this one may be."""
    new = outline(subject)
    olds = [[entry for entry, _ in outline(each)] for each in reviewed]
    entries = [entry for entry, _ in new]
    if entries in olds:
        return
    at = max((len(commonprefix([old, entries])) for old in olds), default=0)
    node = new[min(at, len(new) - 1)][1] if new else None
    span = subject.flow.parsed.span(node) if subject.flow and node else Span(0, 0)
    message = "the template differs from the locked one in more than its layout"
    yield subject.finding(RULE, "review", span, message, "the first difference", entries)


def outline(subject: Subject) -> list[tuple[str, nodes.Node | None]]:
    """The syntax tree as a flat list, the same whatever the comments, quotes and spacing inside tags."""
    if subject.flow is None or subject.flow.parsed.gaps:
        return [(subject.text, None)]
    found: list[tuple[str, nodes.Node | None]] = []
    pending: list[Any] = [subject.flow.parsed.tree.body]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            pending += [")", *reversed(_without_layout(item))]
        elif isinstance(item, tuple):
            found.append(item)
        elif isinstance(item, nodes.Node):
            name, fields = type(item).__name__, [getattr(item, field) for field in item.fields]
            if isinstance(item, nodes.Getattr) and not any(hasattr(kind, item.attr) for kind in (dict, list, str)):
                name, fields = "Getitem", [item.node, nodes.Const(item.attr, lineno=item.lineno), item.ctx]
            if name == "Const" or name == "TemplateData":
                name, fields = repr(fields[0]), []
            found.append((name, item))
            pending += reversed(fields)
        else:
            found.append((f"{item}", found[-1][1] if found else None))
    return found


def _without_layout(items: list[Any]) -> list[Any]:
    """A comment or a tag can split one text in two, and that changes nothing."""
    result: list[Any] = []
    texts: list[Any] = []

    def flush() -> None:
        if text := "".join(getattr(part, "data", None) or getattr(part, "value", "") for part in texts):
            result.extend(["print", (repr(text), texts[0])])
        texts.clear()

    for item in items:
        for part in item.nodes if isinstance(item, nodes.Output) else [item]:
            is_printed = part is not item
            if is_printed and (
                type(part) is nodes.TemplateData or (type(part) is nodes.Const and type(part.value) is str)
            ):
                texts.append(part)
            else:
                flush()
                result += ["print", part] if is_printed else [part]
    flush()
    return result
