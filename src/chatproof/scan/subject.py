"""One template as the rules see it, and how they point at places in it."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

from jinja2 import nodes as jinja

from chatproof.model.surface import Surface
from chatproof.scan.dependences import Dependence
from chatproof.scan.findings import Finding, Label, Rule, Severity, identity, quoted
from chatproof.scan.flow import Flow
from chatproof.scan.flow.predicates import is_string
from chatproof.scan.flow.shapes import Case, Const
from chatproof.scan.judging import Judgement, judge
from chatproof.scan.vocabulary import is_sentence
from chatproof.template.spans import Lines, Span, walk


class Passage(NamedTuple):
    """A piece of the template's own text, and each way in which it can reach the prompt."""

    text: str
    span: Span
    ways: list[Case]


class Subject:
    """`flow` is None for a template that could not be parsed, which only the rules that read text can judge."""

    def __init__(self, text: str, language: str, flow: Flow | None, unparsed: str = "") -> None:
        self.text, self.language, self.flow = text, language, flow
        #: Why there is no flow.
        self.unparsed = unparsed
        self._by_type: dict[type, list[Any]] = {}
        for node in flow.parsed.all_nodes if flow else ():
            self._by_type.setdefault(type(node), []).append(node)

    def nodes(self, *types: type) -> list[Any]:
        return [node for kind in types for node in self._by_type.get(kind, ())]

    @cached_property
    def judged(self) -> dict[Dependence, Judgement]:
        if self.flow is None:
            return {}
        undecided = {case.shape for case in self.flow.written if not case.causes}
        found = [Dependence(*each) for each in self.flow.effects.items()]
        return {dependence: judge(dependence, undecided) for dependence in found}

    @cached_property
    def _lines(self) -> Lines:
        return Lines(self.text)

    def label(self, span: Span, text: str, role: Literal["trigger", "effect"] = "effect") -> Label:
        return Label(role, text, *self._lines.locate(span.start), *self._lines.locate(span.end))

    def place_of(self, text: str, literal: Const) -> Span:
        """Where a literal is spelled, or the part of it that is quoted."""
        assert self.flow
        span, start = self.flow.span(literal), text.strip().partition("\n")[0][:40]
        at = self.text.rfind(start, 0, span.end) if text != literal.value else -1
        return Span(at, min(span.end, at + len(text.strip()))) if at >= 0 else span

    def finding(
        self,
        rule: Rule,
        severity: Severity,
        span: Span,
        message: str,
        note: str,
        key: object,
        evidence: Iterable[str] = (),
    ) -> Finding:
        """`key` is what makes this finding the same one after the template is reformatted."""
        place = self.label(span, note)
        code = rule.code
        return Finding(code, severity, message, identity(code, key), place.line, (place,), evidence=tuple(evidence))

    def quoting(self, rule: Rule, severity: Severity, passage: Passage, text: str, what: str) -> Finding:
        """A finding about some text inside a passage."""
        at = self.text.find(text, *passage.span)
        span = Span(at, at + len(text)) if at >= 0 else passage.span
        return self.finding(rule, severity, span, f"the template holds {what}: {quoted(text, 100)}", what, text, [text])

    def spelled(self, rule: Rule, pattern: re.Pattern[str], what: str) -> Iterator[Finding]:
        """Goes by spelling alone, so that padding a template past the parser's limit does not make it renderable."""
        if self.language == "jinja" and (match := pattern.search(self.text)):
            yield self.finding(rule, "high", Span(*match.span()), f"the text spells {what}", "here", match[0])

    @cached_property
    def written(self) -> list[Passage]:
        """All the text that the template can write, then the sentences in branches that look dead."""
        if self.flow is None:
            return []
        ways: dict[Const, list[Case]] = {}
        keys = {pair.key for pair in self.nodes(jinja.Pair)}
        keys |= {call for call in self.nodes(jinja.Call) if getattr(call.node, "name", "") == "dict"}
        for case in self.flow.written:
            shape = case.shape
            is_text = type(shape) is Const and is_string(shape) and shape.value.strip()
            if is_text and (shape.node not in keys or is_sentence(shape.value)):
                ways.setdefault(shape, []).append(case)
        found = [Passage(shape.value, self.flow.span(shape), cases) for shape, cases in ways.items()]
        unreached = [(node, text) for node, text in self._literals if node not in self.flow.reached]
        found += [Passage(text, self.flow.parsed.span(node), []) for node, text in unreached if is_sentence(text)]
        return sorted(found, key=lambda passage: (passage.span, passage.text))

    @cached_property
    def _literals(self) -> list[tuple[jinja.Node, str]]:
        """Every string in the source, other than the messages of errors."""
        raises = [call for call in self.nodes(jinja.Call) if getattr(call.node, "name", "") == "raise_exception"]
        errors = {part for call in raises for argument in call.args for part in walk(argument, _writes)}
        found = [(node, node.data) for node in self.nodes(jinja.TemplateData)]
        found += [(node, node.value) for node in self.nodes(jinja.Const) if type(node.value) is str]
        return [(node, text) for node, text in found if text.strip() and node not in errors]

    @cached_property
    def passages(self) -> list[Passage]:
        """What is written, and every other string in the source that is long enough to matter."""
        if self.flow is None:
            return [Passage(self.text, Span(0, len(self.text)), [])]
        # A literal that is part of a longer written text is judged there, so that a URL is reported once and whole.
        whole = "\0".join(passage.text for passage in self.written) if len(self.text) < 100_000 else ""
        others = [(n, t) for n, t in self._literals if (len(t) > 6 or not t.isprintable()) and t not in whole]
        return self.written + [Passage(text, self.flow.parsed.span(node), []) for node, text in others]


def _writes(node: jinja.Node) -> bool:
    return type(node) is jinja.Call and type(node.node) is jinja.Name


def texts_of_model(model: Surface) -> Iterator[tuple[str, str]]:
    """The texts outside a model's templates that can reach the prompt, each with where it is."""
    yield from ((f"the config variable {name}", value) for name, value in sorted(model.variables.items()))
    yield from ((f"the model's {name}", value) for name, value in model.injected_texts.items())
