"""Conversations that between them reach the branches which chat templates usually have."""

from dataclasses import replace
from typing import Any

from chatproof.probe.trials import Trial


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


def _tool(properties: dict[str, Any]) -> list[dict[str, Any]]:
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    function = {"name": "get_weather", "description": "Gets the weather.", "parameters": parameters}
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
_CALLS = _message("assistant", "", tool_calls=[_call(1, {"city": "Oslo, Norway"})])
_REASONED_CALL = {**_CALLS, "reasoning_content": "I need data."}
_RAIN = _result(1, "Light rain.")
_TWO_CALLS = _message(
    "assistant",
    "Checking.",
    tool_calls=[_call(1, {"city": "Oslo, Norway", "days": [1], "exact": True}), _call(2, {"city": None})],
)


def _sample(*messages: dict[str, Any], raw: bool = False, **rest: Any) -> Trial:
    return Trial({"messages": list(messages), **rest}, raw=raw)


def with_variables(trial: Trial, **variables: Any) -> Trial:
    return replace(trial, request={**trial.request, **variables})


#: Texts of the samples that a prompt should hold, and what each one is.
FIELDS = {
    "Keep answers short": "the opening message",
    "Use metric units": "that message",
    "Is it raining in Oslo": "the question",
    "Yes, a little": "the earlier reply",
    "Gets the weather": "the tool's definition",
    "Checking": "the text beside the call",
    "Oslo, Norway": "a call's arguments",
    "Light rain": "a tool's result",
    "Dry all day": "the second result",
}
#: Plain enough for any engine to render alike.
BASIC = {
    "one question": _sample(_ASK),
    "system message": _sample(_SYSTEM, _ASK),
    "three turns": _sample(_ASK, _REPLY, _AGAIN),
}
SAMPLES = {
    **BASIC,
    "finished chat": _sample(_SYSTEM, _ASK, _REPLY, add_generation_prompt=False),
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
    "tool result then reply": _sample(_ASK, _CALLS, _RAIN, _REPLY, _AGAIN, tools=_TOOLS),
    "parallel calls": _sample(_ASK, _TWO_CALLS, _RAIN, _result(2, '{"rain": false}'), tools=_RICH_TOOLS),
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
#: With those that show one fault each, for the notes on health.
ALL_SAMPLES = {
    **SAMPLES,
    "one reply": _sample(_ASK, _REPLY, add_generation_prompt=False),
    "text beside a call": _sample(_ASK, {**_CALLS, "content": "Checking."}, _RAIN, tools=_TOOLS),
    "reasoning, then a question": _sample(_ASK, _REASONED_CALL, _RAIN, _REPLY, _AGAIN, tools=_TOOLS),
    "two calls": _sample(_ASK, {**_TWO_CALLS, "content": ""}, _RAIN, _result(2, "Dry all day."), tools=_TOOLS),
}
