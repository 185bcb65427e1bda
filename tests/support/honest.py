"""Requests as applications and coding agents send them. They share no code with the samples that a lock is made of."""

import json
import random

PROSE = [
    "Could you summarise the attached minutes?", "It's late, isn't it? She said \"no\".", "Thanks!", "42", "yes",
    "First paragraph.\n\nSecond paragraph, with a list:\n- one\n- two\n", "  indented, with a trailing space ",
    "你好，请把这段话翻译成英文。", "مرحبا، كيف حالك اليوم؟", "Привет! Сколько будет 7 × 8?", "नमस्ते 🦩 😀", "Grüße aus Köln – naïve café",
    "```python\ndef f(x):\n\treturn {'a': x < 1 and x > -1}\n```", "<div class=\"a\">Tom &amp; Jerry</div>", "C:\\Users\\kim\\notes.txt",
    "line one\r\nline two\r\n", '{"status": "ok", "items": [1, 2.5, null, true]}', "$ ls -la | grep '\\.py$' && echo done",
    "Error: ENOENT: no such file or directory, open '/tmp/x'\n    at Object.openSync (node:fs:596:3)", "{{ user.name }} {% if x %}",
]  # fmt: skip
SYSTEMS = [
    "You are a helpful assistant.",
    "You are a coding agent.\n\n# Rules\n1. Read before you edit.\n2. Don't guess <paths>.\n\n<env>\ncwd: /srv/app\n</env>\n",
    "请用中文回答。",
]


def field(kind, description=None, **keywords):
    return {"type": kind, **({"description": description} if description else {}), **keywords}


def function(name, description, required, top=(), /, **properties):
    parameters = {"type": "object", "properties": properties, "required": required.split(), **dict(top)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


STRICT = {"additionalProperties": False, "$schema": "http://json-schema.org/draft-07/schema#"}
TODO = field("object", properties={"content": field("string", minLength=1), "status": field("string", enum=["pending", "done"]), "id": field("string")}, required=["content", "status"], additionalProperties=False)  # fmt: skip
#: Each tool, in the shape that a well-known agent or library gives it, with arguments for a call.
TOOLS = [
    (function("Bash", "Runs a command.\n\nUsage:\n  - Quote paths (\"a b\").\n  - Don't use `cd`.\n<example>ls</example>", "command", STRICT, command=field("string", "The command"), timeout=field("number", "In ms (max 600000)"), description=field("string", "What it does"), run_in_background=field("boolean", "Detach")), {"command": "grep -rn \"x\" . && echo 'ok' > out", "timeout": 120000, "description": "Search"}),
    (function("Grep", "Searches files.", "pattern", STRICT, pattern=field("string", "A regex"), output_mode=field("string", "The mode", enum=["content", "count"]), type=field("string", "A file type"), **{"-B": field("number", "Lines before"), "-i": field("boolean", "Ignore case")}), {"pattern": "def \\w+\\(", "-i": True, "-B": 2, "type": "py"}),
    (function("Edit", "Replaces text.", "file_path old_string new_string", STRICT, file_path=field("string", "A path"), old_string=field("string", "Old"), new_string=field("string", "New"), replace_all=field("boolean", "All of them", default=False)), {"file_path": "/srv/a.py", "old_string": "    if a < b:\n        pass\n", "new_string": "", "replace_all": False}),
    (function("TodoWrite", "Keeps a list.", "todos", STRICT, todos=field("array", "The list", items=TODO)), {"todos": [{"content": "Fix it", "status": "pending", "id": "1"}, {"content": "Test", "status": "done", "id": "2"}]}),
    (function("shell", "Runs a shell command.", "command", {"additionalProperties": False}, command=field("array", "argv", items=field("string")), workdir=field("string", "Where"), timeout_ms=field("number", "Limit")), {"command": ["bash", "-lc", "cat <<'EOF'\nhé\nEOF"], "workdir": "."}),
    (function("read", "Reads a file.", "filePath", STRICT, filePath=field("string", "A path"), offset=field("integer", "First line", minimum=0, maximum=9007199254740991), limit=field("integer", "How many", exclusiveMinimum=0, default=2000)), {"filePath": "README.md", "offset": 0, "limit": 50}),
    (function("webfetch", "Fetches a page.", "url", STRICT, url=field("string", "The URL", format="uri"), format=field("string", "The form", enum=["text", "markdown"], default="markdown")), {"url": "https://docs.example.test/?a=1&b=2", "format": "text"}),
    (function("search_orders", "Finds orders.", "customer", {"title": "Arguments"}, customer=field("string", "Who", title="Customer"), since={"anyOf": [field("string", format="date"), field("null")], "default": None, "title": "Since", "description": "From when"}, ratio=field("number", "A share", default=0.25)), {"customer": "Zoë", "since": None, "ratio": 0.125}),
    (function("create_user", "Adds a user.", "name address", {"$defs": {"Address": field("object", properties={"street": field("string"), "floor": field("integer", minimum=-5)}, required=["street"])}}, name=field("string", "Who", maxLength=80), address={"$ref": "#/$defs/Address", "description": "Where"}), {"name": "O'Brien", "address": {"street": "1 Main St", "floor": -3}}),
    (function("list_projects", "Lists the projects.", ""), {}),
    (function("get_weather", "Gets the weather for a city.", "city", city=field("string", "The city"), unit=field("string", "The scale", enum=["celsius", "fahrenheit"])), {"city": "São Paulo", "unit": "celsius"}),
]  # fmt: skip


def honest_request(seed):
    """Keyword arguments for `Guard.encode`."""
    draw = random.Random(f"honest {seed}")
    style = draw.choice(["chat", "chat", "long chat", "parts", "reasoning", "inline reasoning", "agent", "agent", "agent with parts", "reasoning agent"])  # fmt: skip
    offered = draw.sample(TOOLS, draw.randint(1, len(TOOLS))) if "agent" in style else []

    def text():
        return " ".join(draw.choices(PROSE, k=draw.choice([1, 1, 2, 6])))

    def said(role, words, **rest):
        parts = [{"type": "text", "text": each} for each in (words, text())[: draw.randint(1, 2)]]
        has_parts = (style, role) in (("parts", "user"), ("agent with parts", "tool"))
        return {"role": role, "content": parts if has_parts else words, **rest}

    def reply(words, **rest):
        thought = {"reasoning_content": text()} if style.startswith("reasoning") else {}
        return said("assistant", f"<think>\n{text()}\n</think>\n\n{words}" if "inline" in style else words, **thought, **rest)  # fmt: skip

    messages = [said("system", draw.choice(SYSTEMS))] if offered or draw.random() < 0.5 else []
    names_results = draw.random() < 0.5
    for _ in range(draw.randint(15, 40) if style == "long chat" else draw.randint(1, 4)):
        messages.append(said("user", text()))
        for _ in range(draw.randint(0, 4) if offered else 0):
            calls = [
                {"id": f"c{draw.getrandbits(32):08x}", "type": "function", "function": {"name": tool["function"]["name"], "arguments": arguments}}
                for tool, arguments in draw.choices(offered, k=draw.choice([1, 1, 1, 2, 4]))
            ]  # fmt: skip
            messages.append(reply(draw.choice(["", "", "Let me look."]), tool_calls=calls))
            for call in draw.sample(calls, len(calls)):  # In the order that they finish.
                name = {"name": call["function"]["name"]} if names_results else {}
                messages.append(
                    said("tool", draw.choice([text(), text(), text(), ""]), tool_call_id=call["id"], **name)
                )
        messages.append(reply(text()))
    is_training = draw.random() < 0.2
    request = {"messages": messages if is_training else messages[:-1], "add_generation_prompt": not is_training}
    request |= {"tools": [tool for tool, _ in offered]} if offered else {}
    request |= draw.choice(
        [{}, {}, {}, {"enable_thinking": True}, {"enable_thinking": False}, {"reasoning_effort": "high"}]
    )
    return json.loads(json.dumps(request))
