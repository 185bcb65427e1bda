"""Says when a text is written. Every condition that is named must hold; any that is in doubt is left out."""

import re
from typing import Any

from jinja2 import nodes

from chatproof.scan.flow import Flow
from chatproof.scan.flow.causes import Facts
from chatproof.scan.flow.decisions import OPTIONAL_LISTS
from chatproof.scan.flow.paths import ROLES
from chatproof.scan.subject import Passage

_FIRST_MESSAGE = ("messages", 0)
_MOST_WAYS, _MOST_PHRASES = 3, 6


def _is_given(name: str, known: Facts) -> bool:
    return (name, "none") in known and (name, "undefined") in known


def is_only_for_tools(passage: Passage) -> bool:
    return bool(passage.ways) and all(_is_given("tools", way.known) for way in passage.ways)


def when_written(flow: Flow, passages: list[Passage]) -> str:
    cases = [case for passage in passages for case in passage.ways]
    if any(case.shape in flow.always for case in cases):
        return "always"
    facts = {
        case.known
        for case in cases
        if not any(_is_given(n, case.known) and (n, "given") in case.known for n in OPTIONAL_LISTS)
    }
    if not facts:
        return "perhaps never"
    if len(facts) > 20:
        facts = {frozenset.intersection(*facts)}
    ways = sorted({_phrases(flow, known) for known in facts}, key=lambda way: (len(way), way))
    ways = [way for way in ways if not any(set(other) < set(way) for other in ways)]
    if len(ways) > _MOST_WAYS:
        ways = [tuple(phrase for phrase in ways[0] if all(phrase in way for way in ways))]
    return "; or ".join(", ".join(way[:_MOST_PHRASES]) for way in ways) or "on some requests"


def _phrases(flow: Flow, known: Facts) -> tuple[str, ...]:
    found: dict[Any, str] = {}
    for name in OPTIONAL_LISTS:
        if _is_given(name, known) or (name, "given") in known:
            found[name] = f"{name} given" if _is_given(name, known) else f"no {name}"
    for message in {subject for subject, role in known if type(role) is str and role in ROLES}:
        roles = sorted(role for role in ROLES if (message, role) not in known)
        if message == _FIRST_MESSAGE and (roles == ["system"] or "system" not in roles):
            found[message] = "a system message" if "system" in roles else "no system message"
        elif type(message) is int and roles and "other" not in roles:  # The item of a loop.
            found[message] = f"in {' or '.join(roles)} turns"
    tests = [(node, side) for node, side in known if isinstance(node, nodes.Node) and (node, not side) not in known]
    tests.sort(key=lambda test: (flow.parsed.span(test[0]), type(test[0]) is not nodes.For))
    phrases = [_phrase(flow, node, side, known, found) for node, side in tests]
    # One test can be made on two values, as in a macro, and then its text alone would contradict itself.
    phrases = [
        p for p in phrases if p and not ({"if " + p.partition(" ")[2], "unless " + p.partition(" ")[2]} <= {*phrases})
    ]
    return tuple(dict.fromkeys([*sorted(found.values()), *phrases]))


def _phrase(flow: Flow, node: nodes.Node, side: bool, known: Facts, explained: dict[Any, str]) -> str:
    if isinstance(node, nodes.For):
        source = " ".join(flow.parsed.source_of(node.iter).split())
        if source in explained:
            return ""
        return "for each message" if source == "messages" else f"for each of `{source[:60]}`"
    if isinstance(node, nodes.And | nodes.Or) and isinstance(node, nodes.And) == side:
        return ""  # Both halves are known on their own.
    learnt = (flow.outcomes[node].yes if side else flow.outcomes[node].no) or ()
    if any(subject in explained for subject, _ in learnt):
        return ""
    source = " ".join(flow.parsed.source_of(node).split())
    if isinstance(node, nodes.Name) and node.name == "add_generation_prompt":
        if source != node.name:  # A Go template without `.Messages` runs once for each turn.
            return "in the last turn" if side else "in every turn but the last"
        return "a generation prompt" if side else "no generation prompt"
    if isinstance(node, nodes.Test) and re.search(rf"\bis not {node.name}\b", source):
        side = not side  # Jinja parses `x is not string` as the negation of a test that has no text of its own.
    return f"{'if' if side else 'unless'} `{source}`" if len(source) <= 80 else ""
