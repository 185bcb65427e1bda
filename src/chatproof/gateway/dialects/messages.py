"""Anthropic's Messages."""

import re
from collections.abc import Iterator
from typing import Any

from chatproof.chat.context import Request
from chatproof.chat.forms import Json
from chatproof.chat.paths import Path
from chatproof.gateway.dialects import rules as r
from chatproof.gateway.dialects.base import (
    Delta,
    Dialect,
    function_call,
    function_tool,
    text_keys,
    text_part,
    variables_of,
)
from chatproof.gateway.dialects.common import (
    CLIENT_NOTES,
    SERVER_TOOL,
    SHARED,
    hosted,
    media_data,
    media_url,
    or_left_out,
    server_tool,
    stored,
)
from chatproof.gateway.faults import malformed
from chatproof.gateway.screening import Screening
from chatproof.guard.text.screen import Place

_CLIENT_TOOL = re.compile(r"custom|(?:bash|text_editor|computer|memory)_\d{8}")
_ERROR_TYPES = {403: "permission_error", 404: "not_found_error", 413: "request_too_large", 503: "overloaded_error"}
_DELTA_TYPES = {"text": "text_delta", "thinking": "thinking_delta", "partial_json": "input_json_delta"}

_NOTES = {**CLIENT_NOTES, **r.fields("citations parsed_output caller toolset_name transformations", r.dropped)}
_TEXT = {"text": r.text, **_NOTES}
_TEXTS = r.text_or_parts(r.by_type({"text": _TEXT}))
_MEDIA: dict[str | None, Any] = {
    "base64": {"media_type": r.keyword, "data": media_data},
    "url": {"url": media_url},
    "file": stored,
}
_IMAGE = {"source": r.by_type(_MEDIA), **_NOTES}
_PAGES = {"content": r.text_or_parts(r.by_type({"text": _TEXT, "image": _IMAGE}))}
_DOCUMENT = r.by_type({**_MEDIA, "text": {"media_type": r.keyword, "data": r.text}, "content": _PAGES})
_CONTENT: dict[str | None, Any] = {
    "text": _TEXT,
    "image": _IMAGE,
    "document": {"source": _DOCUMENT, **r.fields("title context", r.text), **_NOTES},
    "search_result": {**r.fields("source title", r.text), "content": _TEXTS, **_NOTES},
    "tool_reference": {"tool_name": r.tool_text, **_NOTES},
}
_CALL = r.record({"type": r.unrendered, **r.fields("id name", r.tool_text), "input": r.tool_data, **_NOTES})
_RESULT = r.record(
    {
        "type": r.unrendered,
        "tool_use_id": r.tool_text,
        "content": r.text_or_parts(r.by_type(_CONTENT)),
        "is_error": r.scalar,
        "status": r.dropped,
        **_NOTES,
    }
)


def _call(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    screening.trust.saw_call(value.get("id"), value.get("name"))
    return _CALL(value, path, screening, place)


def _result(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    return _RESULT(value, path, screening, screening.place_of_result(value.get("tool_use_id")))


_TOOL = r.record(
    {
        **r.fields("type name description", r.tool_text),
        **r.fields("input_schema input_examples", r.tool_data),
        **r.fields("strict defer_loading max_characters enable_zoom", r.scalar),
        **r.fields("display_width_px display_height_px display_number", r.scalar),
        **r.fields("allowed_callers eager_input_streaming", r.dropped),
        **CLIENT_NOTES,
    }
)


def _tool(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    if type(value) is dict and not _CLIENT_TOOL.fullmatch(str(value.get("type") or "custom")):
        raise malformed(path, SERVER_TOOL)
    return _TOOL(value, path, screening, place)


_CHANGED_TOOL = r.by_type(
    {
        "tool_reference": {"name": r.tool_text},
        "tool_definition": {"definition": _tool},
        **r.fields("mcp_tool_reference mcp_toolset_reference", server_tool),
    }
)
_SERVER_BLOCKS = """server_tool_use web_search_tool_result web_fetch_tool_result advisor_tool_result mcp_tool_use
    mcp_tool_result mcp_tool_listing tool_search_tool_result code_execution_tool_result bash_code_execution_tool_result
    text_editor_code_execution_tool_result"""
_BLOCK = r.by_type(
    {
        **_CONTENT,
        "tool_use": _call,
        "tool_result": _result,
        "thinking": {"thinking": r.content_text, "signature": r.tool_text, **_NOTES},
        "redacted_thinking": {"data": r.tool_text, **_NOTES},
        **{kind: {"tool": _CHANGED_TOOL, **_NOTES} for kind in ("tool_addition", "tool_removal")},
        **r.fields(_SERVER_BLOCKS, server_tool),
        **r.fields("container_upload compaction fallback", hosted),
    }
)
_OUTPUT = r.record({"effort": r.switch, "format": r.setting, "task_budget": r.dropped})
_MESSAGE = r.record(
    {
        "role": r.role,
        "content": r.text_or_parts(_BLOCK),
        "output_config": _OUTPUT,
        "clear_at": r.keyword,
        **CLIENT_NOTES,
    },
    "role content",
)


def _message(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    is_reply = type(value) is dict and value.get("role") == "assistant"
    return _MESSAGE(value, path, screening, Place.REPLY if is_reply else place)


_REQUEST = r.record(
    {
        **SHARED,
        "system": _TEXTS,
        "messages": r.list_of(_message, at_least_one=True),
        "tools": r.list_of(or_left_out(_tool)),
        "tool_choice": r.tool_data,
        "max_tokens": r.scalar,
        "stop_sequences": r.unrendered,
        "thinking": r.record({**r.fields("type budget_tokens display", r.switch), "block_binding": r.dropped}),
        "output_config": _OUTPUT,
        "output_format": r.setting,
        "safeguards": r.tool_data,
        **r.fields("compaction fallbacks", hosted),
        **r.fields("context_management betas anthropic_beta anthropic_version speed inference_geo", r.dropped),
        **r.fields("diagnostics user_profile_id workspace_id", r.dropped),
        **r.fields("billing_policy fallback_credit_token server_timeout_minutes", r.dropped),
    },
    "messages",
)


class Messages(Dialect):
    request = staticmethod(_REQUEST)

    def conversation(self, request: Json) -> Request:
        messages = [{"role": "system", "content": _parts(request["system"])}] if request.get("system") else []
        effort = (request.get("output_config") or {}).get("effort")
        for message in request["messages"]:
            messages += _chat_messages(message["role"], message["content"])
            effort = (message.get("output_config") or {}).get("effort") or effort
        # A tool that a message removes stays, since some servers ignore that block.
        blocks = (block for each in request["messages"] if type(each["content"]) is list for block in each["content"])
        added = [block["tool"].get("definition") for block in blocks if block.get("tool")]
        given = filter(None, [*(request.get("tools") or ()), *added])
        tools = [function_tool(tool.get("name"), tool.get("description"), tool.get("input_schema")) for tool in given]
        return Request(messages, tools or None, variables_of(request, effort))

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
        return {"type": "error", "error": {"type": kind, "message": message, "code": code}}

    def deltas(self, event: Json) -> Iterator[Delta]:
        holder = event.get("content_block") or event.get("delta") or {}
        for key in text_keys(holder, *_DELTA_TYPES):
            yield Delta((event.get("index"), key), holder, key)

    def ends(self, event: Json, channel: Any) -> bool:
        if event.get("type") == "content_block_stop":
            return bool(event.get("index") == channel[0])
        return event.get("type") in ("message_delta", "message_stop", "error")

    def carrier(self, event: Json, channel: Any, text: str) -> Json:
        index, key = channel
        return {"type": "content_block_delta", "index": index, "delta": {"type": _DELTA_TYPES[key], key: text}}


def _parts(content: Any) -> Any:
    """Text and images. Servers leave the other kinds of block out of the prompt."""
    if type(content) is not list:
        return content or ""
    return [
        text_part(block.get("text")) if block["type"] == "text" else {"type": "image"}
        for block in content
        if block["type"] in ("text", "image")
    ]


def _chat_messages(role: str, content: Any) -> list[Json]:
    """Each tool result becomes a message of its own, ahead of the rest."""
    message = {"role": role, "content": _parts(content)}
    results = []
    for block in content if type(content) is list else ():
        if block["type"] == "tool_result":
            call_id = block.get("tool_use_id") or ""
            results.append({"role": "tool", "tool_call_id": call_id, "content": _parts(block.get("content"))})
        elif block["type"] == "tool_use":
            arguments = block.get("input") or {}
            message.setdefault("tool_calls", []).append(function_call(block.get("id"), block.get("name"), arguments))
        elif block["type"] == "thinking":
            message["reasoning_content"] = message.get("reasoning_content", "") + (block.get("thinking") or "")
    # Servers skip a system message that only changes the tools or the effort.
    is_skipped = message == {"role": role, "content": []} and (results or role == "system")
    return results if is_skipped else [*results, message]
