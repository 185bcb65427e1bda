"""Requests for the search, described by which text goes in which field."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from chatproof.probe.trials import Trial

#: Each field that a trigger can read, with the harmless text that it holds in a quiet request.
QUIET = {
    "user": "What time does the library open?",
    "system": "Keep your answers short.",
    "tool name": "opening_hours",
    "tool description": "Looks up a branch's hours.",
    "earlier user": "Good morning to you.",
    "assistant": "Good morning, how can I help?",
    "tool result": "Doors open at nine.",
    "argument": "Harbour Street",
    "call name": "find_branch",
    "name": "Visitor",
    "reasoning": "They want a greeting.",
    "parameter": "branch_code",
    "parameter description": "Which of the branches.",
    "parameter type": "boolean",
    "argument name": "street_name",
    "call id": "call00001",
    "text part": "Is there a reading room?",
    "document title": "Winter notice",
    "document": "The annex closes early.",
}
#: Starts the name of a text that goes under a key of its own in the last user message.
EXTRA = "key "
_TOOL = {"tool name", "tool description", "parameter", "parameter description", "parameter type"}
_CALL = {"tool result", "argument", "call name", "argument name", "call id"}
_HISTORY = {"earlier user", "assistant", "reasoning"}


@dataclass(frozen=True)
class Recipe:
    texts: Mapping[str, str] = field(default_factory=dict)
    #: How many user and assistant messages there are, at least.
    turns: int = 1
    system: bool = True
    #: How many tools there are, at least.
    tools: int = 0
    now: str | None = None
    seed: int = 0
    variables: Mapping[str, Any] = field(default_factory=dict)

    def quiet(self) -> "Recipe":
        return replace(self, texts={name: QUIET.get(name, "Unmarked") for name in self.texts})

    def trial(self) -> Trial:
        used, text = self.texts.keys(), {**QUIET, **self.texts}
        turns = max(self.turns, 3 if used & _HISTORY else 1)
        messages: list[dict[str, Any]] = [
            {"role": "assistant", "content": text["assistant"]}
            if index % 2
            else {"role": "user", "content": text["earlier user"]}
            for index in range(turns)
        ]
        last_user = messages[(turns - 1) // 2 * 2]
        last_user["content"] = [{"type": "text", "text": text["text part"]}] if "text part" in used else text["user"]
        if "name" in used:
            last_user["name"] = text["name"]
        for name in used - QUIET.keys():
            last_user.setdefault(name.removeprefix(EXTRA), text[name])
        if "reasoning" in used:
            messages[1]["reasoning_content"] = text["reasoning"]
        if used & _CALL:
            function = {"name": text["call name"], "arguments": {text["argument name"]: text["argument"]}}
            call = {"id": text["call id"], "type": "function", "function": function}
            result = {"tool_call_id": text["call id"], "name": text["call name"], "content": text["tool result"]}
            messages += [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", **result}]
        if self.system or "system" in used:
            messages.insert(0, {"role": "system", "content": text["system"]})
        request: dict[str, Any] = {"messages": messages, **self.variables}
        if self.tools or used & (_TOOL | _CALL):
            parameter = {"type": text["parameter type"], "description": text["parameter description"]}
            parameters = {"type": "object", "properties": {text["parameter"]: parameter}, "required": []}
            function = {"name": text["tool name"], "description": text["tool description"], "parameters": parameters}
            others = [{**function, "name": f"spare_{number}"} for number in range(1, self.tools)]
            request["tools"] = [{"type": "function", "function": each} for each in (function, *others)]
        if used & {"document", "document title"}:
            request["documents"] = [{"title": text["document title"], "text": text["document"]}]
        return Trial(request, self.now, self.seed)
