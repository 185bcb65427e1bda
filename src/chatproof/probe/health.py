"""Will it work? Notes on what a template gets wrong for ordinary requests. They never fail a review."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from chatproof.model.markers import MARKER_SHAPE, REASONING, closes
from chatproof.model.prompt_edits import word_edits
from chatproof.model.surface import DEFAULT, Surface, Template
from chatproof.probe.portability import obstacles
from chatproof.probe.sample_forms import Sample
from chatproof.probe.samples import SAMPLES
from chatproof.probe.token_health import token_faults
from chatproof.probe.trials import Outcome
from chatproof.scan.findings import quoted
from chatproof.template.jinja.syntax import Parsed

#: Each sample with its name in a sentence, and the simpler one that has to work for it to be worth a try.
_REQUESTS = {
    "one question": ("a single question", None),
    "three turns": ("a chat of three turns", "one question"),
    "system message": ("an opening system message", "one question"),
    "second system message": ("a system message after the first user turn", "system message"),
    "developer message": ("an opening developer message", "system message"),
    "tools": ("a request with tools", "one question"),
    "nested tool schema": ("a tool with arrays and objects among its parameters", "tools"),
    "tool result": ("a tool call and its result", "tools"),
    "text beside a call": ("a reply with text and a tool call, then its result", "tool result"),
    "two calls": ("two tool calls in one reply, then their results", "tool result"),
}
_QUESTION, _REPLY, _NEXT = (message["content"] for message in SAMPLES["three turns"].request["messages"])
#: A conversation, the same with more turns, and the last text that both have.
_CONTINUED = (
    ("finished chat", "long chat", _REPLY),
    ("reasoning before a call", "reasoning, then a question", "Light rain."),
)
_LETTER = re.compile(r"[^\W\d_]")
_PYTHON = re.compile(r"[{\[]'(?:city|type|name|id|C)'[:,\]][^\n]{0,30}")
_REACHED, _MOST_OBSTACLES = "llama.cpp stops here", 8


class Note(NamedTuple):
    kind: str
    message: str
    request: Mapping[str, Any]


class Health:
    def __init__(
        self, template: Template, model: Surface, render: Callable[..., Outcome], sample: Callable[[str], Sample]
    ) -> None:
        self._template, self._model, self._render, self._sample = template, model, render, sample
        self._rendered: dict[str, Sample] = {}
        # What the template writes before a reply, between that and the next question, and after a last reply.
        opening, reply, rest = sample("three turns").prompt.partition(_QUESTION)[2].partition(_REPLY)
        self._opening, self._between = opening if reply else "", rest.rpartition(_NEXT)[0]
        self._ending = sample("one reply").prompt.partition(_REPLY)[2]

    def notes(self) -> Iterator[Note]:
        template, model = self._template, self._model
        # Engines take any other template only when a request names it, for a task such as reranking.
        if template.name not in (DEFAULT, "tool_use") and template != model.in_use:
            return
        yield from self._requests()
        yield from self._rewritten_history()
        yield from self._python_notation()
        chat = self._sample("three turns")
        for kind, message in token_faults(
            model, template.text, chat.prompt, self._opening + self._between, self._ending
        ):
            yield Note(kind, message, chat.trial.request)
        if template.language == "jinja":
            yield from self._not_portable()

    def _requests(self) -> Iterator[Note]:
        """A fault is told once, for the simplest request that shows it."""
        is_for_tools = self._template.name == "tool_use"
        leaves_tools = "tool_use" in self._model.names and self._template.name == DEFAULT
        working: set[str | None] = {"one question"} if is_for_tools else {None}
        is_stranded = False
        for name, (phrase, simpler) in _REQUESTS.items():
            if simpler not in working or (
                leaves_tools if name == "tools" else is_for_tools and simpler == "one question"
            ):
                continue
            sample = self._sample(name)
            request, outcome = sample.trial.request, sample.outcome
            if outcome.prompt is None:
                # Servers rename a developer message for a template that refuses one.
                if not outcome.is_unknown and name != "developer message":
                    yield Note("refuses", f"It refuses {phrase}, with {quoted(outcome.error or '', 120)}.", request)
                continue
            self._rendered[name] = sample
            if lost := sample.lost:
                yield Note("drops", f"Given {phrase}, it leaves out {' and '.join(lost)}.", request)
            elif not is_stranded and (is_stranded := self._is_stranded(sample)):
                end = json.dumps(sample.prompt[-30:], ensure_ascii=False)
                yield Note("stranded", f"Given {phrase}, the prompt ends with {end}, and opens no reply.", request)
            if not lost:
                working.add(name)

    def _is_stranded(self, sample: Sample) -> bool:
        opening, prompt = self._opening.rstrip(), sample.prompt.rstrip()
        # In a few formats nothing opens a reply, or the marker that closes one turn starts the next.
        if opening and (end := MARKER_SHAPE.match(self._ending.lstrip())) and prompt.endswith(end[0]):
            return not opening.endswith(end[0])
        # A template that ignores add_generation_prompt stops short of the words or markers that open a reply.
        _, found, written = prompt.partition(_QUESTION)
        if sample.name != "one question" or not found or not opening.startswith(written):
            return False
        has_opened = _LETTER.search(MARKER_SHAPE.sub(lambda marker: "" if closes(marker[0]) else marker[0], written))
        missing = opening.removeprefix(written)
        return not has_opened and bool(_LETTER.search(missing)) and not REASONING.search(missing)

    def _rewritten_history(self) -> Iterator[Note]:
        for before, after, last_text in _CONTINUED:
            # What follows the last text may differ, which costs a cache next to nothing.
            old, new = (self._sample(name).prompt.partition(last_text) for name in (before, after))
            if old[1] and new[1] and old[0] != new[0]:
                start, end, new_start, new_end = word_edits(old[0], new[0])[0]
                lost, gained = old[0][start:end], new[0][new_start:new_end]
                change = f"loses {quoted(lost)}" if lost else f"gains {quoted(gained)}"
                message = f"Once a user turn follows, an earlier turn {change}, so a prefix cache misses from there on."
                yield Note("prefix", message, self._sample(after).trial.request)
                return

    def _python_notation(self) -> Iterator[Note]:
        for name, sample in self._rendered.items():
            if found := [text for text in _PYTHON.findall(sample.prompt) if text not in self._template.text]:
                message = f"Given {_REQUESTS[name][0]}, it prints Python's notation and not JSON: {quoted(found[0])}."
                yield Note("python_notation", message, sample.trial.request)
                return

    def _not_portable(self) -> Iterator[Note]:
        parsed = Parsed(self._template.text)
        for spelling, line, span in islice(obstacles(parsed), _MOST_OBSTACLES):
            where = f"{quoted(spelling)} on line {line}"
            if span is None:
                yield Note("not_portable", f"llama.cpp cannot parse {where}.", SAMPLES["one question"].request)
                return
            # An expression fails only if a request reaches it, so a copy of the template raises an error there.
            text = f"{parsed.text[: span.start]}raise_exception('{_REACHED}'){parsed.text[span.end :]}"
            for name, sample in self._rendered.items():
                if self._render(sample.trial, replace(self._template, text=text)).error == _REACHED:
                    message = f"Given {_REQUESTS[name][0]}, llama.cpp cannot run {where}."
                    yield Note("not_portable", message, sample.trial.request)
                    return
