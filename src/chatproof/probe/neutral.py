"""Seeded conversations that cover the shapes of a request. Only their outlines are rendered, so their words are moot.

Each conversation draws its own few features, which reaches rare combinations sooner than even odds would.
"""

import json
import random
import re
from collections.abc import Sequence
from itertools import product
from typing import Any

from chatproof.chat.forms import Json
from chatproof.model.markers import closes

# Enough for a whole tool loop. Whatever a template does only in a longer conversation is then refused.
_LONGEST = 7
# Chance seldom gives several tool loops in one conversation, so the first seeds take each usual order of turns: a
# system message, a user's, an answer, a call with its result, and a call that the user interrupts.
_ROLES = {"s": "system", "u": "user", "a": "assistant", "c": "assistant", "i": "assistant"}
_PLANS = [
    plan
    for turns in range(4, _LONGEST)
    for plan in map("".join, product(_ROLES, repeat=turns))
    if turns + plan.count("c") == _LONGEST and re.fullmatch("s?(ui)?(u(?!u)c*(as?)?)+", plan)
]
_ODD_OPENINGS = (
    "developer user", "system developer user", "system system user", "system",
    "assistant user", "system assistant user",
)  # fmt: skip
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_KEYWORDS: Json = {
    "title": "Title", "format": "date", "pattern": "^a$", "minimum": 1, "maximum": 9, "nullable": True, "const": "a",
    "additionalProperties": False, "examples": ["a"], "minLength": 0, "x-extra": "a", "$ref": "#/$defs/Thing",
}  # fmt: skip
_SCALARS = ("a", "", " a\n", 3, 0, 2.5, True, False, None)
_VALUES: tuple[Any, ...] = (*_SCALARS, [], {}, ["a", "b"], [1, 2], {"inner": "a"}, [{"inner": 1}])


class Neutral:
    """`seen` are the strings that the template may see, and `roles` those that it names beside the usual ones."""

    def __init__(
        self,
        seed: int,
        seen: Sequence[str],
        roles: Sequence[str],
        settings: Sequence[tuple[str, Any]],
        attaches_results: bool,
    ):
        self._random = random.Random(seed)
        self._seen, self._roles, self._settings = seen, roles, settings
        self._plan = _PLANS[seed] if seed < len(_PLANS) else None
        self._features: dict[str, bool] = {}
        self._serial, self._attaches = 0, 0.35 * attaches_results

    def _has(self, feature: str, share: float) -> bool:
        """Whether this conversation has the feature, as that share of them do."""
        return self._features.setdefault(feature, not self._plan and self._random.random() < share)

    def _uses(self, feature: str, share: float) -> bool:
        return self._has(feature, share) and self._random.random() < 0.6

    def request(self) -> Json:
        pick = self._random.choice
        messages = self._planned(self._plan) if self._plan else self._messages()
        is_finished = self._random.random() < (0.8 if messages[-1]["role"] == "assistant" else 0.1)
        request: Json = {"messages": messages, "add_generation_prompt": not is_finished}
        if self._plan or self._has("tools", 0.55) != self._has("calls and tools disagree", 0.1):
            request["tools"] = [self._tool(number) for number in range(pick([0, 1, 1, 1, 1, 2, 2, 3]))]
        if self._has("documents", 0.08):
            request["documents"] = [pick([{"title": "a", "text": "b"}, {"text": "b"}, {"key": "a"}]) for _ in "ab"]
        for _ in range(pick([0, 0, 1, 1, 2, 3]) if self._settings else 0):
            name, value = pick(self._settings)
            request[name] = value
        return request

    def _planned(self, plan: str) -> list[Json]:
        messages = []
        for turn in plan:
            messages.append(self._message(_ROLES[turn]))
            if turn in "ci":
                messages[-1] |= {"content": self._random.choice(["", "a"]), "tool_calls": [self._call()]}
            if turn == "c":
                messages.append(self._result(messages[-1]["tool_calls"][0]))
        return messages

    def _messages(self) -> list[Json]:
        pick, length = self._random.choice, self._random.randint(1, _LONGEST)
        roles = [*pick([[], [], [], ["system"], ["system"], ["system"]]), "user"]
        if self._has("an odd opening", 0.15):
            roles = pick(_ODD_OPENINGS).split()
        messages = [self._message(role) for role in roles]
        while len(messages) < length:
            last = messages[-1]
            if self._uses("roles in any order", 0.2):
                others = ["system", "developer", "user", "assistant"] * 3 + ["function", "ipython", *self._roles]
                messages.append(self._message(pick(others)))
            elif (
                last.get("tool_calls")
                and "tool_responses" not in last
                and self._has("attached results", self._attaches)
            ):
                results = [self._result(call) for call in last["tool_calls"]]
                last["tool_responses"] = [{"name": "tool0", "response": each["content"]} for each in results]
                length -= 1
            elif last.get("tool_calls") and "tool_responses" not in last:
                # Calls that run side by side finish in any order, and some templates put their results back in order.
                step = -1 if self._has("results out of order", 0.4) else 1
                messages += map(self._result, last["tool_calls"][::step])
            else:
                messages.append(self._message("user" if last["role"] == "assistant" else "assistant"))
        return messages[:_LONGEST]

    def _message(self, role: str) -> Json:
        message: Json = {"role": role, "content": self._content(role)}
        if self._uses("other keys", 0.08):
            message |= self._random.choice([{"name": "kim"}, {"note": "a", "weight": 1}, {"refusal": None}])
        if role != "assistant":
            return message
        if self._uses("reasoning", 0.45):
            keys = self._random.choice(["reasoning_content"] * 4 + ["thinking", "reasoning", "reasoning thinking"])
            message |= {key: "" if self._uses("empty texts", 0.15) else self._text() for key in keys.split()}
        if self._uses("tools", 0.55):
            message["tool_calls"] = [self._call() for _ in range(self._random.choice([1, 1, 1, 2, 3]))]
            message["content"] = self._random.choice(["", "", None, message["content"], message["content"]])
        elif self._uses("no calls", 0.05):
            message["tool_calls"] = []
        return message

    def _content(self, role: str) -> Any:
        pick = self._random.choice
        if self._uses("empty texts", 0.15):
            return pick(["", "", " "])
        # A template that fails on one role's parts would otherwise seldom show what it does with another's.
        if not (self._has("parts throughout", 0.08) or self._uses("parts", 0.1) or self._has(f"{role} parts", 0.1)):
            return self._text(role)
        parts: list[Json] = [{"type": "text", "text": self._text(role)} for _ in range(pick([1, 1, 2, 3]))]
        while role == "user" and len(parts) < 5 and self._uses("media", 0.5):
            kind = "image" if self._has("only images", 0.4) else pick(["image", "image_url", "video", "audio"])
            source = {"url": "a"} if kind == "image_url" else "a"
            parts.insert(self._random.randint(0, len(parts)), {"type": kind, **pick([{}, {kind: source}])})
        if role == "assistant" and self._uses("thinking parts", 0.2):
            parts.insert(0, {"type": "thinking", "thinking": "a"})
        return [part for part in parts if part["type"] != "text"] or parts if self._uses("no text", 0.15) else parts

    def _text(self, role: str = "") -> str:
        pick = self._random.choice
        if not (self._seen and self._uses("seen words", 0.3)):
            return pick([" a\n", "\n\na", "a "]) if self._uses("padding", 0.1) else "a"
        openers, closers = ([each for each in self._seen if closes(each) == kind] for kind in (False, True))
        if openers and closers and self._random.random() < (0.7 if role == "assistant" else 0.2):
            opener = pick(openers)
            closer = next((each for each in closers if each.replace("/", "") == opener), pick(closers))
            return opener + pick(["\na\n", "a", "\n\n"]) + closer + pick(["\n\na", "a", "a", ""])
        words = [pick(self._seen) + pick(["", " a", "a "]) for _ in range(pick([1, 1, 2, 3]))]
        return pick(["", "a "]) + "".join(words)

    def _call(self) -> Json:
        pick = self._random.choice
        self._serial += 1
        values = [self._text(), self._text(), *_VALUES]
        arguments: Any = {self._name(number): pick(values) for number in range(pick([0, 1, 1, 2, 3]))}
        if self._has("arguments as text", 0.15):
            arguments = json.dumps(arguments)
        function = {"name": self._tool_name(pick([0, 0, 1])), "arguments": arguments}
        call = {"type": "function", "function": function} if not self._has("flat calls", 0.04) else function
        return call if self._has("no ids", 0.12) else {"id": f"call{self._serial}", **call}

    def _result(self, call: Json) -> Json:
        message = {"role": "tool", "content": self._content("tool")}
        if self._uses("results as objects", 0.5 if self._features.get("attached results") else 0.1):
            message["content"] = self._random.choice([{"key": "a", "count": 2, "done": True}, [{"key": "a"}], 3])
        if "id" in call:
            message["tool_call_id"] = call["id"]
        return message | ({"name": call.get("function", call)["name"]} if self._has("named results", 0.5) else {})

    def _tool_name(self, number: int) -> str:
        return self._random.choice(self._seen) if self._seen and self._uses("seen names", 0.03) else f"tool{number}"

    def _name(self, number: int) -> str:
        is_keyword = self._uses("keywords as names", 0.2)
        return (
            self._random.choice(["description", "type", "name", "items", "properties"]) if is_keyword else f"p{number}"
        )

    def _tool(self, number: int) -> Json:
        function: Json = {"name": self._tool_name(number), "description": self._text(), "parameters": self._object(0)}
        if self._uses("bare tools", 0.15):
            function |= self._random.choice([{"description": ""}, {"parameters": {}}, {"strict": True}])
        if self._uses("missing members", 0.1):
            del function[self._random.choice(["description", "parameters"])]
        if self._uses("a return value", 0.08):
            function["return"] = self._schema(2)
        return function if self._has("flat tools", 0.05) else {"type": "function", "function": function}

    def _object(self, depth: int) -> Json:
        names = [self._name(number) for number in range(self._random.choice([0, 1, 2, 2, 3]))]
        schema: Json = {"type": "object", "properties": {name: self._schema(depth + 1) for name in names}}
        if self._random.random() < 0.8:
            schema["required"] = [name for name in schema["properties"] if self._random.random() < 0.6]
        if self._uses("rich schemas", 0.5):
            extras: list[Json] = [
                {"additionalProperties": False},
                {"additionalProperties": {"type": "string"}},
                {"$schema": "a"},
                {"title": "a"},
                {"description": "a"},
            ]
            schema |= self._random.choice([*extras, {"$defs": {"Thing": {"type": "string", "description": "a"}}}])
        return schema

    def _schema(self, depth: int) -> Json:
        pick: Any = self._random.choice
        is_rich = self._uses("rich schemas", 0.5)
        kind = pick(_TYPES if depth < 3 else _TYPES[:4])
        schema: Json = self._object(depth) if kind == "object" and self._random.random() < 0.8 else {"type": kind}
        if kind == "array" and self._random.random() < 0.9:
            schema["items"] = self._schema(depth + 1)
        if not self._uses("no descriptions", 0.35):
            schema["description"] = self._text()
        if not is_rich:
            return schema
        if self._uses("unions", 0.4):
            union = [self._schema(depth + 1) if depth < 3 else {"type": "string"}, {"type": "null"}]
            schema.pop("type")
            schema |= pick([{"type": [kind, "null"]}, {"anyOf": union}, {"oneOf": union}])
        choices = {**_KEYWORDS, "enum": pick([["a", "b"], ["a"], [1, 2]]), "default": pick(_VALUES)}
        return schema | {key: choices[key] for key in (pick(["enum", "default"]), pick(list(choices)))}
