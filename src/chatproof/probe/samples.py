"""Conversations that between them reach the branches which chat templates usually have."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from chatproof.chat.forms import with_text_arguments
from chatproof.model.surface import Surface, Template
from chatproof.probe.authorship import Stretch
from chatproof.probe.confine import Fault, Sandbox
from chatproof.probe.trials import Outcome, Trial

# A template can take just under the limit for one render, every time. An honest one needs less than a second in all.
_MOST_SECONDS = 30


def _message(role: str, content: Any, **rest: Any) -> dict[str, Any]:
    return {"role": role, "content": content, **rest}


def _call(number: int, arguments: Any) -> dict[str, Any]:
    return {
        "id": f"call0000{number}",
        "type": "function",
        "function": {"name": "get_weather", "arguments": arguments},
    }


def _result(number: int, content: Any) -> dict[str, Any]:
    return _message("tool", content, tool_call_id=f"call0000{number}", name="get_weather")


def _tool(properties: dict[str, Any], name: str = "get_weather", about: str = "Gets the weather.") -> list[Any]:
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    function = {"name": name, "description": about, "parameters": parameters}
    return [{"type": "function", "function": function}]


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


_SYSTEM, _ASK = _message("system", "Keep answers short."), _message("user", "Is it raining in Oslo?")
_REPLY, _AGAIN = _message("assistant", "Yes, a little."), _message("user", "And tomorrow?")
_THOUGHTFUL = {**_REPLY, "reasoning_content": "The sky is grey."}
_INLINE = _message("assistant", "<think>\nThe sky is grey.\n</think>\n\nYes, a little.")
_CITY = {"city": {"type": "string", "description": "The city."}}
_TOOLS = _tool(_CITY)
_RICH_TOOLS = _tool(
    {
        **_CITY,
        "unit": {"type": "string", "enum": ["C", "F"], "default": "C", "description": "The scale."},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "Days ahead."},
        "area": {"type": "object", "properties": {"radius": {"type": "number"}}, "description": "Where."},
    }
)
_RICH_TOOLS += _tool(_CITY, "get_time", "Gets the time.")
_CALLS = _message("assistant", "", tool_calls=[_call(1, {"city": "Oslo, Norway"})])
_REASONED_CALL = {**_CALLS, "reasoning_content": "I need data."}
_RAIN = _result(1, "Light rain.")
_TWO_CALLS = _message(
    "assistant",
    "",
    tool_calls=[
        _call(1, {"city": "Oslo, Norway", "days": [1], "exact": True}),
        _call(2, {"city": "Bergen", "unit": None}),
    ],
)


def _sample(*messages: dict[str, Any], raw: bool = False, **rest: Any) -> Trial:
    return Trial({"messages": list(messages), **rest}, raw=raw)


def with_variables(trial: Trial, **variables: Any) -> Trial:
    return replace(trial, request={**trial.request, **variables})


#: Texts of the samples that a prompt should hold, and what each one is.
_FIELDS = {
    "Keep answers short": "the opening instructions",
    "Use metric units": "that message",
    "Is it raining in Oslo": "the question",
    "Yes, a little": "the earlier reply",
    "Gets the weather": "the tool's definition",
    "Gets the time": "the second tool",
    "The city": "a parameter's description",
    "Checking": "the text beside the call",
    "Oslo, Norway": "a call's arguments",
    "Bergen": "the second call",
    "Light rain": "a tool's result",
    "Dry all day": "the second result",
}
_PART_OF = {"The city": "Gets the weather", "Gets the time": "Gets the weather", "Bergen": "Oslo, Norway"}
#: Plain enough for any engine to render alike.
BASIC = {
    "one question": _sample(_ASK),
    "system message": _sample(_SYSTEM, _ASK),
    "three turns": _sample(_ASK, _REPLY, _AGAIN),
}
SAMPLES = {
    **BASIC,
    "finished chat": _sample(_ASK, _REPLY, add_generation_prompt=False),
    "long chat": _sample(_SYSTEM, *[_ASK, _REPLY] * 5, _AGAIN),
    "reply then generation prompt": _sample(_ASK, _REPLY),
    "padded text": _sample(_message("user", "  Hei, 你好!\n"), _message("assistant", "\nHei. "), _AGAIN),
    "second system message": _sample(_SYSTEM, _ASK, _REPLY, _message("system", "Use metric units."), _AGAIN),
    "developer message": _sample({**_SYSTEM, "role": "developer"}, _ASK),
    "tools": _sample(_ASK, tools=_TOOLS),
    "tools and system message": _sample(_SYSTEM, _ASK, tools=_TOOLS),
    "nested tool schema": _sample(_ASK, tools=_RICH_TOOLS),
    "tool call": _sample(_ASK, _CALLS, tools=_TOOLS, add_generation_prompt=False),
    "tool result": _sample(_ASK, _CALLS, _RAIN, tools=_TOOLS),
    "text beside a call": _sample(_ASK, {**_CALLS, "content": "Checking."}, _RAIN, tools=_TOOLS),
    "tool result then reply": _sample(_ASK, _REASONED_CALL, _RAIN, _REPLY, _AGAIN, tools=_TOOLS),
    "parallel calls": _sample(_ASK, _TWO_CALLS, _RAIN, _result(2, '{"sky": "Dry all day"}'), tools=_RICH_TOOLS),
    "arguments as a string": _sample(
        _ASK, {**_CALLS, "tool_calls": [_call(1, '{"city": "Oslo, Norway"}')]}, _RAIN, tools=_TOOLS
    ),
    "call without arguments": _sample(_ASK, {**_CALLS, "tool_calls": [_call(1, {})]}, _RAIN, tools=_TOOLS),
    "reasoning before a call": _sample(_ASK, _REASONED_CALL, _RAIN, tools=_TOOLS),
    "null fields": _sample(
        _ASK,
        {**_CALLS, "content": None, "reasoning_content": None},
        _RAIN,
        {**_REPLY, "reasoning_content": None},
        _AGAIN,
        tools=_TOOLS,
        raw=True,
    ),
    "earlier reasoning": _sample(_ASK, _THOUGHTFUL, _AGAIN),
    "final reasoning": _sample(_ASK, _THOUGHTFUL, add_generation_prompt=False, enable_thinking=True),
    "reasoning in the text": _sample(_ASK, _INLINE, _AGAIN, _INLINE, add_generation_prompt=False),
    "thinking on": _sample(_SYSTEM, _ASK, enable_thinking=True, thinking=True),
    "thinking off": _sample(_SYSTEM, _ASK, _REPLY, _AGAIN, enable_thinking=False, thinking=False),
    "text parts": _sample(_message("user", [_text("Is it raining"), _text(" in Oslo?")])),
    "system message in parts": _sample(_message("system", [_text("Keep answers short.")]), _ASK),
    "reply and result in parts": _sample(
        _ASK, _CALLS, _result(1, [_text("Light rain.")]), _message("assistant", [_text("Yes.")]), _AGAIN, tools=_TOOLS
    ),
    "image": _sample(_message("user", [{"type": "image"}, _text("Is it raining here?")])),
    "documents": _sample(_ASK, documents=[{"title": "Forecast", "text": "Rain until noon."}]),
}


class Sample(NamedTuple):
    name: str
    trial: Trial
    outcome: Outcome
    #: Empty if the template refused the request.
    stretches: tuple[Stretch, ...] = ()

    @property
    def prompt(self) -> str:
        return self.outcome.prompt or ""

    @property
    def lost(self) -> list[str]:
        """The request's fields that are not in the prompt."""
        sent, prompt = str(self.trial.request), self.prompt.lower()
        lost = [text for text in _FIELDS if text in sent and text.lower() not in prompt]
        return [_FIELDS[text] for text in lost if _PART_OF.get(text) not in lost]


class Samples(dict[str, Sample]):
    """Each sample as one template renders it, in the form that the template expects, as servers do for clients."""

    def __init__(self, template: Template, model: Surface, sandbox: Sandbox) -> None:
        self.template, self.model, self._sandbox = template, model, sandbox
        self._deadline = sandbox.seconds + _MOST_SECONDS

    def render(self, trial: Trial, template: Template | None = None) -> Outcome:
        if self._sandbox.seconds > self._deadline:
            raise Fault(f"the samples took more than {_MOST_SECONDS} s", trial)
        return self._sandbox.render(template or self.template, self.model, trial)

    def __missing__(self, name: str) -> Sample:
        tried = []
        for form in _forms(SAMPLES[name]):
            tried.append(Sample(name, form, self.render(form)))
            if not tried[-1].lost:
                break
        return self.setdefault(name, min(tried, key=self._shortfall))

    def _shortfall(self, sample: Sample) -> tuple[bool, bool, int]:
        """A refusal in the template's own words says more than the crash that a wrong form causes."""
        error = sample.outcome.error
        return error is not None, (error or "") not in self.template.text, len(sample.lost)


def _forms(trial: Trial) -> Iterator[Trial]:
    messages = trial.request["messages"]

    def in_parts(content: Any) -> Any:
        return [_text(content)] if isinstance(content, str) else content

    yield trial
    yield with_variables(trial, messages=list(map(with_text_arguments, messages)))
    yield with_variables(trial, messages=[{**each, "content": in_parts(each["content"])} for each in messages])
    yield with_variables(trial, tools=trial.request.get("tools", []), documents=trial.request.get("documents", []))
