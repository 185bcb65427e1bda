"""What a template's own text says about the requests that it expects: its variables, roles, switches and dates."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from jinja2 import nodes

from chatproof.chat.validation import ROLES
from chatproof.model.markers import MARKER_SHAPE, REASONING
from chatproof.model.surface import Template
from chatproof.seal.record import Sight
from chatproof.template.go.lowering import Lowered
from chatproof.template.jinja.roles import named_roles
from chatproof.template.jinja.syntax import Parsed
from chatproof.template.spans import walk

_NOT_SETTINGS = frozenset(
    """messages tools documents add_generation_prompt bos_token eos_token raise_exception strftime_now namespace range
    dict loop caller lipsum""".split()
)
_LEVELS = "none off minimal low medium high xhigh max on auto adaptive enabled disabled".split()
_WORD = re.compile(r"/?[a-z][a-z_-]{0,19}", re.IGNORECASE)
# What a template may see unasked, if it tests for it. Any other word needs `lock --sees`.
_SWITCH = re.compile(r"(?<![<\w])/(?:no_?)?think\b")
_STRUCTURE = re.compile(rf"{REASONING.pattern}|tool_response|image|video|audio", re.IGNORECASE)
_PUNCTUATION = ("\r\n", "\n\n", "\n", "<", ">", "&", '"', "]]>")
_DATE_FORMAT = re.compile(r"[^{}]{0,40}%-?[a-zA-Z][^{}]{0,40}")
#: Go's dates, and the two that llama.cpp passes as variables.
_ENGINE_DATES = {"urrentDate|esterdayDate|strftime_now": "%Y-%m-%d", "date_string": "%d %b %Y", "datetime": "%b %d %Y"}
_MOST = 40


class Spelled:
    def __init__(self, template: Template) -> None:
        self._text, self._is_go = template.text, template.language == "go"
        self._nodes = (Lowered(template.text) if self._is_go else Parsed(template.text)).all_nodes
        self._constants = list(dict.fromkeys(node.value for node in self._nodes if isinstance(node, nodes.Const)))

    @cached_property
    def settings(self) -> list[tuple[str, Any]]:
        """The variables that a caller could pass, each with the values that are worth a try."""
        if self._is_go:
            return [("think", level) for level in (True, False, "low", "medium", "high", "max")]
        first_uses = {node.name: node.ctx for node in reversed(self._nodes) if isinstance(node, nodes.Name)}
        # `{% set x = x | default(…) %}` stores before it loads, as the text reads.
        for node in (node for node in self._nodes if isinstance(node, nodes.Assign)):
            if isinstance(node.target, nodes.Name) and node.target.name in _names_in(node.node):
                first_uses[node.target.name] = "load"
        macros = {node.name for node in self._nodes if isinstance(node, nodes.Macro)}
        names = sorted(name for name, use in first_uses.items() if use == "load")
        levels = [level for level in _LEVELS if level in self._constants]
        settings: list[tuple[str, Any]] = []
        for name in [name for name in names if name not in _NOT_SETTINGS | macros][:_MOST]:
            compared = [value for value in self._compared(name) if type(value) is int or _WORD.fullmatch(value)]
            words = [*compared, *(levels if re.search("effort|think|reason|mode", name) else ())]
            listed = [word for word in self._listed(name) if _WORD.fullmatch(word)]
            values = [True, False, "example", 777, *dict.fromkeys(words), *([listed] if listed else [])]
            settings += [(name, value) for value in values[:_MOST]]
        return settings

    def _compared(self, name: str) -> Iterator[Any]:
        """The strings and numbers in the comparisons that name this variable."""
        for test in (node for node in self._nodes if isinstance(node, nodes.Compare)):
            constants = [part.value for part in walk(test) if isinstance(part, nodes.Const)]
            if name in _names_in(test):
                yield from (value for value in constants if type(value) in (str, int))

    def _listed(self, name: str) -> list[str]:
        """The words that the items of a list such as `builtin_tools` are compared with."""
        loops = (node for node in self._nodes if isinstance(node, nodes.For) and name in _names_in(node.iter))
        tests = [part for loop in loops for part in walk(loop) if isinstance(part, nodes.Compare)]
        words = (part.value for test in tests for part in walk(test) if isinstance(part, nodes.Const))
        found = [*words, *(self._compared(name) if name.endswith("tools") else ())]
        return list(dict.fromkeys(word for word in found if isinstance(word, str)))

    @cached_property
    def roles(self) -> list[str]:
        """The roles that it names, beside the usual ones."""
        named = dict.fromkeys(named_roles(node for node in self._nodes if isinstance(node, nodes.Compare)))
        return [role for role in named if role not in ROLES][:_MOST]

    @property
    def dates(self) -> tuple[str, ...]:
        formats = [form for spelling, form in _ENGINE_DATES.items() if re.search(spelling, self._text)]
        if "strftime_now" in self._text:
            formats += [text for text in self._constants if isinstance(text, str) and _DATE_FORMAT.fullmatch(text)]
        return tuple(sorted(set(formats[:_MOST])))

    def sight(self, asked: tuple[str, ...]) -> Sight:
        tested = list(self._tested())
        markers = (marker for text in tested for marker in MARKER_SHAPE.findall(text) if _STRUCTURE.search(marker))
        strings = {*markers, *_SWITCH.findall(" ".join(tested)), *set(_PUNCTUATION).intersection(tested)}
        # Ollama itself takes the reasoning out of earlier replies.
        strings = {*sorted(strings)[:_MOST], *asked, *(("<think>", "</think>") if self._is_go else ())}
        given = (each for _, value in self.settings for each in (value if isinstance(value, list) else [value]))
        values = {each for each in given if type(each) is not bool and each not in ("example", 777)}
        return Sight(tuple(sorted(strings)), tuple(sorted(values, key=repr)), self._is_go or "sort" in self._text)

    def _tested(self) -> Iterator[str]:
        """The strings that it looks for or cuts at, or keeps in a variable for that."""
        for node in self._nodes:
            operands: list[Any] = []
            if isinstance(node, nodes.Compare):
                operands = [node.expr, *(operand.expr for operand in node.ops)]
            elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
                operands = [] if node.node.attr.endswith(("strip", "join")) else node.args[:1]
            elif isinstance(node, nodes.Filter) and node.name in ("replace", "split"):
                operands = node.args[:1]
            elif isinstance(node, nodes.Assign):
                stored = (part for part in walk(node.node) if isinstance(part, nodes.Const))
                operands = [part for part in stored if MARKER_SHAPE.fullmatch(str(part.value))]
            yield from (str(each.value) for each in operands if isinstance(each, nodes.Const))


def _names_in(node: nodes.Node) -> set[str]:
    return {part.name for part in walk(node) if isinstance(part, nodes.Name)}
