"""The route and the shape of a coding agent's second request, after a tool has given `result`."""

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "additionalProperties": False}
READ = {"name": "read", "description": "Reads <path>."}
ARGUMENTS = '{"path":"a.py"}'


def claude_code(result):
    def text(words, **more):
        return {"type": "text", "text": words, **more}

    cached = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    thought = {"type": "thinking", "thinking": "Look first.", "signature": ""}
    call = {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {"path": "a.py"}}
    answer = {"type": "tool_result", "tool_use_id": "toolu_1", "content": result, "is_error": False, **cached}
    return "/v1/messages?beta=true", {
        "model": "m",
        "system": [text("x-anthropic-billing-header: cc_version=2; cch=00000;"), text("You edit code.", **cached)],
        "messages": [
            {"role": "user", "content": [text("<system-reminder>Be brief.</system-reminder>"), text("Fix a.py.")]},
            {"role": "system", "content": "There are no skills."},
            {"role": "assistant", "content": [thought, call]},
            {"role": "user", "content": [answer]},
        ],
        "tools": [{**READ, "input_schema": SCHEMA, "eager_input_streaming": True}],
        "metadata": {"user_id": '{"session_id":"1"}'},
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "diagnostics": {"previous_message_id": None},
        "max_tokens": 1,
        "stream": True,
    }


def codex(result):
    def message(role, words):
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": words}]}

    items = [
        message("developer", "<permissions>Read only.</permissions>"),
        message("user", "Fix a.py."),
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Look first."}]},
        {"type": "function_call", "call_id": "call_1", "name": "read", "arguments": ARGUMENTS},
        {"type": "function_call_output", "call_id": "call_1", "output": result},
    ]
    return "/v1/responses", {
        "model": "m",
        "instructions": "You edit code.",
        "input": [{**item, "internal_chat_message_metadata_passthrough": {"turn_id": "1"}} for item in items],
        "tools": [{"type": "function", **READ, "strict": False, "parameters": SCHEMA}],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": None,
        "include": [],
        "store": False,
        "prompt_cache_key": "1",
        "client_metadata": {"x-codex-installation-id": "1"},
        "stream": True,
    }


def opencode(result):
    call = {"id": "call_1", "type": "function", "function": {"name": "read", "arguments": ARGUMENTS}}
    return "/v1/chat/completions", {
        "model": "m",
        "messages": [
            {"role": "system", "content": "You edit code."},
            {"role": "user", "content": "Fix a.py."},
            {"role": "assistant", "content": "", "reasoning_content": "Look first.", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": result},
        ],
        "tools": [{"type": "function", "function": {**READ, "parameters": SCHEMA}}],
        "tool_choice": "auto",
        "promptCacheKey": "1",
        "reasoningSummary": "auto",
        "enable_thinking": True,
        "usage": {"include": True},
        "max_tokens": 1,
        "stream_options": {"include_usage": True},
        "stream": True,
    }
