"""OpenAI's Responses."""

import json
from collections.abc import Iterator
from typing import Any

from chatproof.chat.context import Request
from chatproof.chat.forms import Json
from chatproof.chat.paths import Path
from chatproof.gateway.dialects import rules as r
from chatproof.gateway.dialects.base import Delta, Dialect, function_call, function_tool, text_part, variables_of
from chatproof.gateway.dialects.common import (
    CLIENT_NOTES,
    OPENAI,
    SERVER_TOOL,
    STORED,
    hosted,
    media_data,
    media_url,
    or_left_out,
    server_tool,
    stored,
)
from chatproof.gateway.dialects.ollama import chat_message, native_message
from chatproof.gateway.faults import malformed
from chatproof.gateway.screening import Screening
from chatproof.guard.text.screen import Place
from chatproof.support.files import parse_json

_PLACE_IN_STREAM = ("type", "item_id", "output_index", "content_index", "summary_index")
_MEDIA_PARTS = {"input_image": "image", "input_file": "image", "input_audio": "audio"}
_TEXT_KEYS = ("text", "refusal", "encrypted_content", "stdout", "stderr")

_TEXT = {"text": r.text, **r.fields("annotations logprobs parsed", r.dropped), **CLIENT_NOTES}
_MEDIA = {"detail": r.keyword, "file_id": stored, **CLIENT_NOTES}
_PARTS = r.text_or_parts(
    r.by_type(
        {
            **dict.fromkeys(("input_text", "output_text", "text"), _TEXT),
            "refusal": {"refusal": r.text},
            "input_image": {"image_url": media_url, **_MEDIA},
            "input_file": {"file_url": media_url, "file_data": media_data, "filename": r.tool_text, **_MEDIA},
            "input_audio": {"audio_url": media_url, "format": r.keyword, **_MEDIA},
            "encrypted_content": {"encrypted_content": r.text},
            "input_video_reference": stored,
        }
    ),
    "input_text",
)
_THOUGHTS = r.list_of(r.by_type(dict.fromkeys(("summary_text", "reasoning_text", "text"), _TEXT)))
_LOCAL = r.by_type({"local": {"skills": r.tool_data}}, SERVER_TOOL)
_ITEM = {
    "type": r.unrendered,
    "id": r.tool_text,
    **r.fields("status phase", r.keyword),
    **r.fields("caller async async_ parsed_arguments", r.dropped),
    **r.fields("metadata internal_chat_message_metadata_passthrough", r.dropped),
    **CLIENT_NOTES,
}
_MESSAGE = r.record({**_ITEM, "role": r.role, "content": _PARTS}, "role content")
_CALL = r.record(
    {
        **_ITEM,
        **r.fields("call_id name namespace input", r.tool_text),
        **r.fields("arguments action operation", r.arguments),
        "environment": _LOCAL,
    }
)
_RESULT = r.record({**_ITEM, **r.fields("call_id name namespace", r.tool_text), "output": _PARTS})
_PRINTED = r.list_of(r.record({**r.fields("stdout stderr", r.text), "outcome": r.tool_data}))
_SHELL_RESULT = r.record({**_ITEM, "call_id": r.tool_text, "output": _PRINTED, "max_output_length": r.scalar})
_COMPACTED = r.record(
    {"type": r.keyword, "version": r.scalar, "summary": r.content_text, "retained": r.list_of(native_message)},
    "summary",
    extensible=False,
)


def _message(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    if "role" not in value and "id" in value:
        raise malformed(path, STORED)
    return _MESSAGE(value, path, screening, Place.REPLY if value.get("role") == "assistant" else place)


def _call(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    # The operator names a trusted tool without a namespace, so a namesake inside one is another tool.
    screening.trust.saw_call(value.get("call_id"), None if value.get("namespace") else value.get("name"))
    return _CALL(value, path, screening, place)


def _result(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    rule = _SHELL_RESULT if value["type"] == "shell_call_output" else _RESULT
    return rule(value, path, screening, screening.place_of_result(value.get("call_id")))


def _compacted(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """Ollama keeps a summary and whole messages here, as plain JSON."""
    try:
        given = parse_json(value, "")
    except (ValueError, TypeError):
        raise malformed(path, STORED) from None
    safe = _COMPACTED(given, path, screening, place)
    return value if safe == given else json.dumps(safe)


@or_left_out
def _tool(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    if path.count("tools") > 1 and type(value) is dict and "tools" in value:
        raise malformed(path, "a namespace cannot hold another")
    return _TOOL(value, path, screening, place)


_FUNCTION = {
    **r.fields("name description", r.tool_text),
    **r.fields("parameters format output_schema", r.tool_data),
    **r.fields("strict defer_loading", r.scalar),
    **r.fields("async allowed_callers", r.dropped),
    **CLIENT_NOTES,
}
_TOOL = r.by_type(
    {
        **dict.fromkeys(("function", "custom"), _FUNCTION),
        **{kind: {"allowed_callers": r.dropped} for kind in ("local_shell", "apply_patch")},
        "shell": {"environment": _LOCAL, "allowed_callers": r.dropped},
        "namespace": {**r.fields("name description", r.tool_text), "tools": r.list_of(_tool)},
        "tool_search": {**_FUNCTION, "execution": r.keyword},
    },
    SERVER_TOOL,
)
_SEARCH = {**_ITEM, "call_id": r.tool_text, "execution": r.exactly("client")}
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "shell_call", "apply_patch_call")
_SERVER_ITEMS = """web_search_call file_search_call code_interpreter_call image_generation_call mcp_call mcp_list_tools
    mcp_approval_request mcp_approval_response program program_output clock_call clock_call_output"""
_HOSTED_ITEMS = """computer_call computer_call_output configuration_update reasoning_deadline current_time_reminder
    video_metadata_call video_metadata_call_output video_read_call video_read_call_output"""
_ITEMS = r.list_of(
    r.by_type(
        {
            **dict.fromkeys((None, "message"), _message),
            **dict.fromkeys(_CALLS, _call),
            **{f"{kind}_output": _result for kind in _CALLS},
            "agent_message": {**_ITEM, **r.fields("author recipient", r.tool_text), "content": _PARTS},
            "compaction": r.record({**_ITEM, "encrypted_content": _compacted}, "encrypted_content"),
            # Ollama keeps the reasoning in `encrypted_content` as plain text, and renders it.
            "reasoning": {**_ITEM, **r.fields("summary content", _THOUGHTS), "encrypted_content": r.text},
            "tool_search_call": {**_SEARCH, "arguments": r.tool_data},
            "tool_search_output": {**_SEARCH, "tools": r.list_of(_tool)},
            "additional_tools": {**_ITEM, "role": r.role, "tools": r.list_of(_tool)},
            **r.fields(_SERVER_ITEMS, server_tool),
            **r.fields(_HOSTED_ITEMS, hosted),
            "compaction_trigger": r.refused("the server would write a prompt of its own; compact in the client"),
            "item_reference": stored,
        }
    )
)


def _input(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    return (r.text if type(value) is str else _ITEMS)(value, path, screening, place)


_REQUEST = r.record(
    {
        **OPENAI,
        "instructions": r.text,
        "input": _input,
        "tools": r.list_of(_tool),
        "tool_choice": r.tool_data,
        **r.fields("max_output_tokens max_tool_calls", r.scalar),
        "reasoning": r.switches,
        **r.fields("think truncation", r.switch),
        "text": r.record({"format": r.setting, "verbosity": r.switch}),
        "include": r.list_of(r.keyword),
        **r.fields("context_management access_programs storage_routing image", r.dropped),
        "prompt": stored,
        "messages": r.refused("this API takes the conversation as `input`"),
    },
    "input",
)


class Responses(Dialect):
    request = staticmethod(_REQUEST)

    def conversation(self, request: Json) -> Request:
        messages = [{"role": "system", "content": request["instructions"]}] if request.get("instructions") else []
        items = request["input"]
        items = [{"role": "user", "content": items}] if type(items) is str else items
        for item in items:
            _add_item(item, messages)
        functions = [
            function_tool(member.get("name") or member["type"], _description(member), member.get("parameters"))
            for holder in (request, *items)
            for tool in holder.get("tools") or ()
            for member in tool.get("tools") or (tool,)
        ]
        effort = request["reasoning"].get("effort") if type(request.get("reasoning")) is dict else None
        return Request(messages, functions or None, variables_of(request, effort))

    def stream_error(self, status: int, code: str, message: str) -> Json:
        # The API documents the flat form, and OpenAI's SDK raises on the nested one.
        return {"type": "error", "code": code, "message": message, "param": None, **self.error(status, code, message)}

    def deltas(self, event: Json) -> Iterator[Delta]:
        if isinstance(event.get("delta"), str):
            yield Delta(tuple(event.get(name) for name in _PLACE_IN_STREAM), event, "delta")

    def ends(self, event: Json, channel: Any) -> bool:
        kind = str(event.get("type"))
        if kind.endswith(".done"):
            item = event.get("item")
            item_id = item.get("id") if isinstance(item, dict) else event.get("item_id")
            return item_id is None or channel[1] in (None, item_id)
        return kind in ("response.completed", "response.incomplete", "response.failed", "error")

    def carrier(self, event: Json, channel: Any, text: str) -> Json:
        return {**event, "delta": text}


def _description(tool: Json) -> Any:
    skills = (tool.get("environment") or {}).get("skills")
    return json.dumps(skills, ensure_ascii=False) if skills else tool.get("description")


def _parts(content: Any) -> Any:
    if type(content) is not list:
        return content or ""
    return [
        {"type": _MEDIA_PARTS[part["type"]]}
        if part.get("type") in _MEDIA_PARTS
        else text_part("".join(part.get(key) or "" for key in _TEXT_KEYS))
        for part in content
    ]


def _add_item(item: Json, messages: list[Json]) -> None:
    """Reasoning, text and calls that follow one another make one message of the assistant's."""
    kind = item.get("type") or "message"
    if kind == "additional_tools":
        return
    if kind.endswith("_output"):
        content = _parts(item.get("output"))
        messages.append({"role": "tool", "tool_call_id": item.get("call_id") or "", "content": content})
        return
    if kind == "compaction":  # Ollama shows the summary as the result of a call.
        held, call_id = json.loads(item["encrypted_content"]), "compacted"
        _add_item({"type": "function_call", "call_id": call_id, "name": "ollama_compaction_summary"}, messages)
        _add_item({"type": "function_call_output", "call_id": call_id, "output": held["summary"]}, messages)
        messages += map(chat_message, held.get("retained") or ())
        return
    if kind == "agent_message" or (kind == "message" and item["role"] != "assistant"):
        messages.append({"role": item.get("role", "user"), "content": _parts(item.get("content"))})
        return
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    if kind == "message":
        held, more = messages[-1]["content"], _parts(item["content"])
        parts = (part for each in (held, more) for part in (each if type(each) is list else [text_part(each)]))
        messages[-1]["content"] = list(parts) if held else more
    elif kind == "reasoning":
        # Each server reads another of these.
        thoughts = [part.get("text") for name in ("content", "summary") for part in item.get(name) or ()]
        thoughts = [messages[-1].get("reasoning_content"), *thoughts, item.get("encrypted_content")]
        messages[-1]["reasoning_content"] = "\n".join(dict.fromkeys(filter(None, thoughts)))
    else:
        given = item.get("arguments") or item.get("action") or item.get("operation") or {}
        arguments = {"input": item["input"]} if item.get("input") else given
        call = function_call(item.get("call_id"), item.get("name") or kind.removesuffix("_call"), arguments)
        messages[-1].setdefault("tool_calls", []).append(call)
