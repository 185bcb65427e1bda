"""Conversations of the four shapes that templates treat differently, with any text in every field."""


def tool(text=""):
    parameters = {
        "type": "object",
        "properties": {f"city{text}": {"type": "string", "description": f"A city{text}"}},
        "required": [f"city{text}"],
    }
    function = {"name": f"weather{text}", "description": f"Looks up weather{text}", "parameters": parameters}
    return {"type": "function", "function": function}


def call(text=""):
    function = {"name": f"weather{text}", "arguments": {f"city{text}": f"Oslo{text}", "days": 3}}
    return {"id": "call00001", "type": "function", "function": function}


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **rest):
    return {"role": "assistant", "content": content, **rest}


def shapes(text=""):
    ask, again = user(f"Is it {text} raining?"), user(f"{text}And tomorrow? {text}")
    result = {"role": "tool", "tool_call_id": "call00001", "name": f"weather{text}", "content": f"Rain{text}."}
    parts = [{"type": "text", "text": f"One {text}"}, {"type": "image"}, {"type": "text", "text": f"{text} two"}]
    return {
        "plain": {"messages": [ask, assistant(f"Yes {text} it is."), again]},
        "system": {"messages": [{"role": "system", "content": f"Be {text} brief."}, ask]},
        "tools": {
            "messages": [ask, assistant("", tool_calls=[call(text)]), result, assistant(f"Yes{text}."), again],
            "tools": [tool(text)],
        },
        "reasoning": {"messages": [ask, assistant(f"Yes{text}.", reasoning_content=f"Clouds {text}.")]},
        "parts": {"messages": [user(parts)]},
    }
