"""CP020: all the prose that a template can write, each piece with when it is written."""

import re
from collections.abc import Iterator
from dataclasses import replace

from jinja2 import nodes

from chatproof.scan.findings import Finding, quoted
from chatproof.scan.flow import Flow
from chatproof.scan.flow.decisions import words_in
from chatproof.scan.flow.state import Condition
from chatproof.scan.flow.values import Known
from chatproof.scan.labels import finding_at
from chatproof.scan.prose import gist, is_prose
from chatproof.template.spans import Lines, Span

# A test, as it reads with brackets and quotes made uniform, and what its two outcomes mean.
_PHRASES = tuple(
    (re.compile(pattern), when_true, when_false)
    for pattern, when_true, when_false in (
        (r"\w*messages(?:\.0|\|first)\.role == 'system'", "a system message", "no system message"),
        (r"\w+\.role == '(\w+)'", r"in \1 turns", ""),
        (r"(tools|documents)(?:\|length(?: > 0)?)?", r"\1 given", r"no \1"),
        (r"(tools|documents) is (?:defined|iterable)", r"\1 given", r"no \1"),
        (r"(tools|documents) is (?:none|undefined)", r"no \1", r"\1 given"),
        (r"add_generation_prompt(?: is defined)?", "a generation prompt", "no generation prompt"),
        (r"loop\.first|loop\.index0 == 0", "", "after the first pass"),
        (r"messages(?:\|length > 0)?", "", "no messages"),
    )
)


def written_texts(flow: Flow) -> list[tuple[str, Span, Known]]:
    found = [
        (word, flow.span(known), known) for known in flow.written for word in words_in([known]) if isinstance(word, str)
    ]
    return sorted(found, key=lambda entry: (entry[1], entry[0]))


def prose_findings(flow: Flow, texts: list[tuple[str, Span, Known]], lines: Lines) -> Iterator[Finding]:
    grouped: dict[str, list[tuple[str, Span, Known]]] = {}
    for entry in texts:
        if is_prose(entry[0]):
            grouped.setdefault(gist(entry[0]), []).append(entry)
    enclosing = _enclosing_tests(flow.parsed.tree) if grouped else {}
    for words, entries in grouped.items():
        alternatives = set()
        for _, _, known in entries[:20]:
            own = (
                *enclosing.get(known.node, ()),
                *sorted(flow.survives.get(known, ()), key=lambda c: c[0].lineno),
            )
            for conditions in flow.written[known]:
                phrases = (phrase for condition in (*conditions, *own)[-12:] for phrase in _phrases(flow, *condition))
                alternatives.add(", ".join(dict.fromkeys(filter(None, phrases))))
        when = "always" if "" in alternatives else "; or ".join(sorted(alternatives, key=lambda a: (len(a), a))[:3])
        text, span, _ = entries[0]
        finding = finding_at(lines, span, "CP020", "info", f"writes {quoted(words, 100)}", when, words, [text])
        yield replace(finding, when=when)


def _enclosing_tests(tree: nodes.Node) -> dict[nodes.Node | None, tuple[Condition, ...]]:
    found: dict[nodes.Node | None, tuple[Condition, ...]] = {}
    pending: list[tuple[nodes.Node, tuple[Condition, ...]]] = [(tree, ())]
    while pending:
        node, tests = pending.pop()
        found[node] = tests = tests[-12:]
        if isinstance(node, nodes.If):
            for arm in (node, *node.elif_):
                pending += [(child, (*tests, (arm, True))) for child in arm.body]
                tests = (*tests[-12:], (arm, False))
            pending += [(child, tests) for child in node.else_]
        elif isinstance(node, nodes.CondExpr):
            arms = zip((node.expr1, node.expr2), (True, False), strict=True)
            pending += [(arm, (*tests, (node, side))) for arm, side in arms if arm]
        else:
            pending += [(child, tests) for child in node.iter_child_nodes()]
    return found


def _phrases(flow: Flow, node: nodes.Node, side: bool) -> Iterator[str]:
    if isinstance(node, nodes.For) and not node.test:
        source = flow.parsed.source_of(node)
        yield ("" if "messages" in source else "tools given" if source == "tools" else f"for each of `{source[:40]}`")
    elif isinstance(node, nodes.If | nodes.CondExpr | nodes.For) and node.test:
        yield from _test_phrases(flow, node.test, side)


def _test_phrases(flow: Flow, test: nodes.Node, side: bool, depth: int = 0) -> Iterator[str]:
    if isinstance(test, nodes.Not) and depth < 8:
        yield from _test_phrases(flow, test.node, not side, depth + 1)
    elif isinstance(test, nodes.And | nodes.Or) and depth < 8:
        parts = [p for half in (test.left, test.right) for p in _test_phrases(flow, half, side, depth + 1)]
        if isinstance(test, nodes.And) == side:
            yield from parts
        elif all(parts):
            yield " or ".join(dict.fromkeys(parts))
    else:
        source = " ".join(flow.parsed.source_of(test)[:200].split()).replace('"', "'")
        uniform = re.sub(r" ?\| ?", "|", re.sub(r"\['?(\w+)'?\]", r".\1", source.strip("()")))
        uniform = re.sub(r" ?([=!]=) ?", r" \1 ", uniform)
        positive = uniform.replace(" != ", " == ").replace(" is not ", " is ")
        for pattern, when_true, when_false in _PHRASES:
            if match := pattern.fullmatch(positive):
                yield match.expand(when_true if side == (positive == uniform) else when_false)
                return
        yield f"{'if' if side else 'unless'} `{source[:60]}`"
