"""Will it work? Notes on what a template gets wrong for ordinary requests. They never fail a review."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from chatproof.model.markers import MARKER_SHAPE, REASONING, Markers, closes
from chatproof.model.prompt_edits import word_edits
from chatproof.model.surface import DEFAULT, Surface, Template
from chatproof.probe.portability import obstacles
from chatproof.probe.samples import SAMPLES, Sample, Samples, with_variables
from chatproof.scan.findings import quoted
from chatproof.sources.engines import promoted_by_llama_cpp
from chatproof.support.errors import some_of
from chatproof.template.jinja.syntax import Parsed

#: Each sample with its name in a sentence, and the simpler one that has to work for it to be worth a try.
_REQUESTS = {
    "one question": ("a single question", None),
    "three turns": ("a chat of three turns", "one question"),
    "system message": ("an opening system message", "one question"),
    "second system message": ("a system message after the first user turn", "system message"),
    "long chat": ("a long chat", "system message"),
    "developer message": ("an opening developer message", "system message"),
    "tools": ("a request with tools", "one question"),
    "tools and system message": ("tools and a system message", "tools"),
    "nested tool schema": ("two tools, one with arrays and objects among its parameters", "tools"),
    "tool result": ("a tool call and its result", "tools"),
    "text beside a call": ("a reply with text and a tool call, then its result", "tool result"),
    "parallel calls": ("two tool calls in one reply, then their results", "tool result"),
}
_QUESTION, _REPLY, _NEXT = (message["content"] for message in SAMPLES["three turns"].request["messages"])
#: A conversation, how many of its messages an earlier request had, and the last text that both have.
_CONTINUED = (
    ("long chat", 2, _QUESTION),
    ("three turns", 2, _REPLY),
    ("tool result then reply", 3, "Light rain."),
    ("earlier reasoning", 2, _REPLY),
    ("reasoning in the text", 2, _REPLY),
)
_LETTER = re.compile(r"[^\W\d_]")
# The start of one of the samples' objects or lists, as `repr` writes it.
_PYTHON = re.compile(r"[{\[]'(?:city|type|name|id|C)'(?:]|[:,] [^\n<]{0,30})")
#: How the common families start a turn.
_OPENERS = (
    "<|im_start|> <|start_header_id|> <|header_start|> <start_of_turn> <|turn> [INST] <|user|> <｜User｜>".split()
)
_REACHED, _MOST_OBSTACLES = "llama.cpp stops here", 8


class Note(NamedTuple):
    kind: str
    message: str
    request: Mapping[str, Any]


def has_code_for_tools(template: Template) -> bool:
    return bool(re.search(r"\btools\b|tool_?calls", template.text, re.IGNORECASE))


class Health:
    def __init__(self, samples: Samples) -> None:
        self._samples, self._template, self._model = samples, samples.template, samples.model
        self._rendered: dict[str, Sample] = {}
        # What the template writes before a reply, between that and the next question, and after a last reply.
        opening, reply, rest = samples["three turns"].prompt.partition(_QUESTION)[2].partition(_REPLY)
        self._opening, self._between = opening if reply else "", rest.rpartition(_NEXT)[0]
        self._ending = samples["finished chat"].prompt.partition(_REPLY)[2]

    def notes(self) -> Iterator[Note]:
        # Engines take any other template only when a request names it, for a task such as reranking.
        if self._template.name not in (DEFAULT, "tool_use") and self._template != self._model.in_use:
            return
        yield from self._requests()
        yield from self._rewritten_history()
        yield from self._python_notation()
        chat, tokens = self._samples["three turns"], Markers(token.content for token in self._model.tokens or ())
        yield from self._doubled_bos(chat)
        if tokens.spellings:
            yield from self._plain_markers(chat, tokens)
            yield from self._no_stop(chat, tokens)
        if self._template.language == "jinja":
            yield from self._not_portable()

    def _requests(self) -> Iterator[Note]:
        """A fault is told once, for the simplest request that shows it."""
        is_for_tools = self._template.name == "tool_use"
        # To have no tools is no fault. Nor is it to leave them to the template that is named for them.
        takes_tools = has_code_for_tools(self._template) and (is_for_tools or "tool_use" not in self._model.names)
        working: set[str | None] = {"one question"} if is_for_tools else {None}
        is_stranded, told = False, set[str]()
        for name, (phrase, simpler) in _REQUESTS.items():
            is_its_job = takes_tools if name == "tools" else not (is_for_tools and simpler == "one question")
            if simpler not in working or not is_its_job:
                continue
            sample = self._samples[name]
            request, outcome = sample.trial.request, sample.outcome
            if outcome.prompt is None:
                # Servers rename a developer message for a template that refuses one.
                if not outcome.is_unknown and name != "developer message" and outcome.error not in told:
                    yield Note("refuses", f"It refuses {phrase}, with {quoted(outcome.error or '', 120)}.", request)
                    told.add(outcome.error or "")
                continue
            self._rendered[name] = sample
            if lost := [field for field in sample.lost if field not in told]:
                yield Note("drops", f"Given {phrase}, it leaves out {' and '.join(lost)}.", request)
                told.update(lost)
            elif not sample.lost and not is_stranded and (is_stranded := self._is_stranded(sample)):
                end = json.dumps(sample.prompt[-30:], ensure_ascii=False)
                yield Note("stranded", f"Given {phrase}, the prompt ends with {end}, and opens no reply.", request)
            if not sample.lost:
                working.add(name)

    def _is_stranded(self, sample: Sample) -> bool:
        opening, prompt = self._opening.rstrip(), sample.prompt.rstrip()
        # In a few formats nothing opens a reply, or the marker that closes one turn starts the next.
        if opening and (end := MARKER_SHAPE.match(self._ending.lstrip())) and prompt.endswith(end[0]):
            return not opening.endswith(end[0])
        # Nor is a reply opened by the words that open a question, or by nothing at all after the last message.
        last, between = sample.trial.request["messages"][-1]["content"], self._between.strip()
        endings = [between] * bool(_LETTER.search(between)) + [last] * isinstance(last, str)
        if _LETTER.search(opening) and not opening.endswith(between) and prompt.endswith(tuple(endings)):
            return True
        # A template that ignores add_generation_prompt stops short of the words or markers that open a reply.
        _, found, written = prompt.partition(_QUESTION)
        if sample.name != "one question" or not found or not opening.startswith(written):
            return False
        has_opened = _LETTER.search(MARKER_SHAPE.sub(lambda marker: "" if closes(marker[0]) else marker[0], written))
        missing = opening.removeprefix(written)
        return not has_opened and bool(_LETTER.search(missing)) and not REASONING.search(missing)

    def _rewritten_history(self) -> Iterator[Note]:
        for name, count, last_text in _CONTINUED:
            after = self._samples[name]
            earlier = after.trial.request["messages"][:count]
            is_open = earlier[-1]["role"] != "assistant"
            before = self._samples.render(with_variables(after.trial, messages=earlier, add_generation_prompt=is_open))
            # What follows the last text may differ, which costs a cache next to nothing.
            old, new = (before.prompt or "").partition(last_text), after.prompt.partition(last_text)
            if old[1] and new[1] and old[0] != new[0]:
                start, end, new_start, new_end = word_edits(old[0], new[0])[0]
                lost, gained = old[0][start:end], new[0][new_start:new_end]
                change = f"loses {quoted(lost)}" if lost else f"gains {quoted(gained)}"
                message = f"Once a user turn follows, an earlier turn {change}, so a prefix cache misses from there on."
                yield Note("prefix", message, after.trial.request)
                return

    def _python_notation(self) -> Iterator[Note]:
        for name, sample in self._rendered.items():
            if found := [text for text in _PYTHON.findall(sample.prompt) if text not in self._template.text]:
                message = f"Given {_REQUESTS[name][0]}, it prints Python's notation and not JSON: {quoted(found[0])}."
                yield Note("python_notation", message, sample.trial.request)
                return

    def _doubled_bos(self, chat: Sample) -> Iterator[Note]:
        if not (bos := self._model.variables.get("bos_token")):
            return
        settings, once = self._model.settings, rf"\s*{re.escape(bos)}"
        # Where a GGUF does not say, llama.cpp adds BOS for a SentencePiece vocabulary.
        adds_bos = settings.get("tokenizer.ggml.add_bos_token", settings.get("tokenizer.ggml.model") == "llama")
        if twice := [sample for sample in (chat, *self._rendered.values()) if re.match(once * 2, sample.prompt)]:
            yield Note("double_bos", f"The prompt starts with {bos} twice.", twice[0].trial.request)
        elif adds_bos and re.match(once, chat.prompt):
            cause = f"The template writes {bos} and the GGUF's add_bos_token is on"
            message = f"{cause}, so a rendered prompt that is sent as plain text starts with two."
            yield Note("double_bos", message, chat.trial.request)

    def _plain_markers(self, chat: Sample, tokens: Markers) -> Iterator[Note]:
        rest = MARKER_SHAPE.findall(tokens.pattern.sub(" ", self._opening + self._between))
        if plain := some_of([marker for marker in dict.fromkeys(rest) if not REASONING.search(marker)]):
            own = [marker for marker in _OPENERS if marker in tokens.spellings]
            if own and not any(marker in chat.prompt for marker in own):
                kind, fault = "marker_mismatch", f"but the model's tokens have {own[0]} for that"
            else:
                kind, fault = "plain_markers", "which the model reads as text and not as tokens"
            yield Note(kind, f"It marks turns with {plain}, {fault}.", chat.trial.request)

    def _no_stop(self, chat: Sample, tokens: Markers) -> Iterator[Note]:
        # In some formats nothing closes a reply but the marker that opens the next turn.
        model, stops, after = self._model, _stops(self._model), self._ending + self._between
        endings = tokens.pattern.findall(after)
        # A lone config or a server does not show all that stops generation.
        if model.kind in ("config", "server") or any(stop in after for stop in stops):
            return
        if endings and stops:
            effect = "generation does not stop there"
            if "tokenizer.ggml.tokens" in model.digests and endings[0] in promoted_by_llama_cpp(model.settings):
                effect = "only an engine that knows it, such as llama.cpp, stops there"
            elif endings[0] == model.variables.get("eos_token"):
                effect = "only an engine that also reads the tokenizer's eos_token stops there"
            elif model.kind == "folder" and not model.stop_ids:
                effect += " unless a generation_config.json adds it"
            message = f"A reply ends with {endings[0]}, which is no stop token ({some_of(stops)}), so {effect}."
            yield Note("no_stop", message, chat.trial.request)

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
                if self._samples.render(sample.trial, replace(self._template, text=text)).error == _REACHED:
                    message = f"Given {_REQUESTS[name][0]}, llama.cpp cannot run {where}."
                    yield Note("not_portable", message, sample.trial.request)
                    return


def _stops(model: Surface) -> list[str]:
    spellings = {token.id: token.content for token in model.tokens or ()}
    named = [] if model.stop_ids else [model.variables.get("eos_token")]  # Transformers stops at those ids alone.
    for key, value in model.flattened().settings.items():
        is_overridden = model.stop_ids and key.startswith("config.json: ")  # By the generation config.
        if re.search(r"eo[stm]_token_id|stop_strings|parameter stop", key) and not is_overridden:
            named += value if isinstance(value, list) else [value]
    found = (spellings.get(each) if isinstance(each, int) else each for each in named)
    return list(dict.fromkeys(each for each in found if each and isinstance(each, str)))
