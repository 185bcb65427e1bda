"""An agent's conversation in each dialect, with text in every field, and the shapes of each dialect's replies."""

import json

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
OLLAMA_CHAT, GENERATE = "/api/chat", "/api/generate"
ROUTES = [CHAT, RESPONSES, MESSAGES, OLLAMA_CHAT, GENERATE]


def agent_request(route, text, model="m"):
    """`text()` is called for each string. An assistant's first text starts with a word, so that it is no reasoning."""
    name, call_id = "edit" + text(), "id" + text()
    schema = {"type": "object", "properties": {"k" + text(): {"type": "string", "description": text()}}}
    arguments = {"k" + text(): text(), "more": [text(), text()]}
    function = {"name": name, "description": text(), "parameters": schema}

    def parts(kind="text", key="text"):
        return [{"type": kind, key: text()}, {"type": kind, key: text()}]

    def as_json():
        """As a Go program writes it."""
        return json.dumps({"a": text()}).replace("<", "\\u003c")

    if route == CHAT:
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        again = {"id": "2", "type": "function", "function": {"name": name, "arguments": as_json()}}
        messages = [
            {"role": "system", "content": parts()},
            {"role": "user", "content": parts(), "name": text()},
            {"role": "assistant", "content": "I" + text(), "reasoning_content": text(), "reasoning": text(), "tool_calls": [call, again]},
            {"role": "tool", "tool_call_id": call_id, "name": name, "content": parts()},
            {"role": "tool", "tool_call_id": "2", "content": as_json()},
            {"role": "user", "content": text()},
        ]  # fmt: skip
        request = {"messages": messages, "tools": [{"type": "function", "function": function}], "max_tokens": 1}
    elif route == RESPONSES:
        thought = {"summary": parts("summary_text"), "content": parts("reasoning_text"), "encrypted_content": text()}
        items = [
            {"role": "user", "content": parts("input_text")},
            {"type": "reasoning", **thought},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "I" + text()}, *parts("output_text")]},
            {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)},
            {"type": "function_call", "call_id": "2", "name": name, "arguments": as_json()},
            {"type": "function_call_output", "call_id": call_id, "output": parts("input_text")},
            {"type": "function_call_output", "call_id": "2", "output": as_json()},
            {"role": "user", "content": text()},
        ]  # fmt: skip
        tools = [{"type": "function", **function}]
        request = {"instructions": text(), "input": items, "tools": tools, "max_output_tokens": 1}
    elif route == MESSAGES:
        calls = [{"type": "tool_use", "id": each, "name": name, "input": arguments} for each in (call_id, "2")]
        results = [
            {"type": "tool_result", "tool_use_id": call_id, "content": parts()},
            {"type": "tool_result", "tool_use_id": "2", "content": as_json()},
        ]
        messages = [
            {"role": "user", "content": parts()},
            {"role": "assistant", "content": [*parts("thinking", "thinking"), *parts(), *calls]},
            {"role": "user", "content": results},
            {"role": "user", "content": text()},
        ]
        tools = [{"name": name, "description": function["description"], "input_schema": schema}]
        request = {"system": parts(), "messages": messages, "tools": tools, "max_tokens": 1}
    elif route == OLLAMA_CHAT:
        call = {"id": call_id, "function": {"name": name, "arguments": arguments}}
        messages = [
            {"role": "system", "content": text()},
            {"role": "user", "content": text()},
            {"role": "assistant", "content": "I" + text(), "thinking": text(), "tool_calls": [call]},
            {"role": "tool", "tool_name": name, "tool_call_id": call_id, "content": text()},
            {"role": "tool", "content": as_json()},
        ]
        tools = [{"type": "function", "function": function}]
        request = {"messages": messages, "tools": tools, "options": {"num_predict": 1}}
    else:
        request = {"system": text(), "prompt": text(), "options": {"num_predict": 1}}
    return {"model": model, "stream": False, **request}


def question(route, text, /, **fields):
    """A request with one message."""
    key = {RESPONSES: "input", GENERATE: "prompt"}.get(route)
    return {"model": "m", **({key: text} if key else {"messages": [{"role": "user", "content": text}]}), **fields}


def asked(route, request):
    return request[key] if (key := {RESPONSES: "input", GENERATE: "prompt"}.get(route)) else request["messages"][0]["content"]  # fmt: skip


def events(route, kind, pieces):
    """A stream that carries the pieces of one text. `kind` is content, reasoning or arguments."""
    if route == CHAT:
        key = {"content": "content", "reasoning": "reasoning_content"}.get(kind)
        deltas = [{key: p} if key else {"tool_calls": [{"index": 0, "function": {"arguments": p}}]} for p in pieces]
        chunks = [{"id": "1", "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        return [*chunks, {"id": "1", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}]
    if route == RESPONSES:
        name = {"content": "output_text", "reasoning": "reasoning_text", "arguments": "function_call_arguments"}[kind]
        deltas = [{"type": f"response.{name}.delta", "item_id": "1", "delta": piece} for piece in pieces]
        return [*deltas, {"type": f"response.{name}.done", "item_id": "1", "text": "".join(pieces)}]
    if route == MESSAGES:
        key = {"content": "text", "reasoning": "thinking", "arguments": "partial_json"}[kind]
        deltas = [{"type": "content_block_delta", "index": 0, "delta": {key: piece}} for piece in pieces]
        return [*deltas[:1], {"type": "ping"}, *deltas[1:], {"type": "content_block_stop", "index": 0}]
    key = "thinking" if kind == "reasoning" else "content" if route == OLLAMA_CHAT else "response"
    chunks = [{"message": {key: piece}} if route == OLLAMA_CHAT else {key: piece} for piece in pieces]
    return [*({**chunk, "done": False} for chunk in chunks), {"done": True}]


def is_lines(route):
    return route.startswith("/api/")


def on_the_wire(route, stream, ascii_only=True, newline="\n"):
    texts = [json.dumps(event, ensure_ascii=ascii_only) for event in stream]
    if is_lines(route):
        return "".join(text + "\n" for text in texts).encode()
    names = [f"event: {event['type']}{newline}" if "type" in event else "" for event in stream]
    wire = "".join(f"{name}data: {text}{newline * 2}" for name, text in zip(names, texts, strict=True))
    return (wire + (f"data: [DONE]{newline * 2}" if route == CHAT else "")).encode()


def from_the_wire(route, wire):
    lines = [line for line in wire.split(b"\n") if is_lines(route) or line.startswith(b"data: {")]
    return [json.loads(line.removeprefix(b"data: ")) for line in lines if line]


def streamed_text(stream):
    """What a client has of the text when the event that ends it arrives."""
    keys = {"content", "reasoning_content", "arguments", "delta", "text", "thinking", "partial_json", "response"}

    def texts(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list):
                yield from texts(item)
            elif key in keys:
                yield item

    return "".join(texts(stream[:-1]))
