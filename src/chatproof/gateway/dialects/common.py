"""What the dialects share: media, tools, template variables, and the side doors that all of them close."""

import re
from collections.abc import Collection
from typing import Any

from chatproof.chat.paths import Path
from chatproof.chat.validation import TOOL_ROLES, checked_variables
from chatproof.gateway.dialects import rules as r
from chatproof.gateway.dialects.rules import FieldRule
from chatproof.gateway.faults import malformed
from chatproof.gateway.screening import Screening
from chatproof.gateway.settings import KWARGS
from chatproof.guard.text.screen import Place

# No user name and no backslash, on which URL parsers disagree.
_HOST = re.compile(r"https?://([a-z0-9.-]+)(?::\d{1,5})?(?:[/?][^\s\\]*)?", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]*(?:={1,2}[\r\n]*)?")
_SERVER_TOOLS = re.compile(
    "web_search|web_fetch|file_search|tool_search|code_interpreter|code_execution|image_generation|mcp|shell|"
    "programmatic_tool_calling|advisor|clock|wait|video_read"
)

STORED = "this refers to text that the server stores, which the gateway cannot guard; send the whole conversation"
SERVER_TOOL = (
    "the server would run this tool itself, so its results would never pass the gateway; "
    "turn it off, or give the model a function that the client runs"
)
hosted = r.refused("only its maker's hosted service understands this; leave it out")
stored = r.refused(STORED)
server_tool = r.refused(SERVER_TOOL)
bypass = r.refused("this would bypass the pinned template, so the gateway never accepts it; leave it out")


def media_url(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    if isinstance(value, str):
        host = _HOST.fullmatch(value)
        if value.startswith("data:") or (host and host[1].lower() in map(str.lower, screening.settings.media_hosts)):
            return screening.media(value, path)
    raise malformed(path, "media must be inline, as a data: URL, unless the operator passes --allow-media-host")


def media_data(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    if isinstance(value, str) and _BASE64.fullmatch(value):
        return screening.media(value, path)
    return media_url(value, path, screening, place)


def _unknown_variable(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    raise malformed(path, "the gateway does not accept this variable; its operator has --allow-kwarg")


def _template_variables(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    # A variable that is null would skip its rule, so it is not listed, and is left out.
    given = [name for name, item in checked_variables(value).items() if item is not None]
    rules: dict[str, FieldRule] = {**dict.fromkeys(given, _unknown_variable), **r.fields(KWARGS, r.switch)}
    rules |= dict.fromkeys(screening.settings.kwargs, r.setting)
    return r.record(rules, extensible=False)(value, path, screening, place)


#: Marks for a hosted service's cache, and notes that LiteLLM leaves on messages, calls and parts.
CLIENT_NOTES = r.fields("cache_control prompt_cache_breakpoint provider_specific_fields extra_content", r.dropped)

#: Every request starts from these, so that --allow-field cannot open one dialect's side door in another dialect.
SIDE_DOORS: dict[str, FieldRule] = {
    **r.fields("chat_template template raw prompt messages prompt_embeds kv_transfer_params", bypass),
    # llama-server lays the keys of `extra_params` over the request.
    **r.fields("extra_params ec_transfer_params mm_payload", bypass),
    # Ollama's `context` is a list of token ids.
    **r.fields("input_ids prompt_token_ids context", bypass),
    **r.fields("previous_response_id previous_input_messages conversation container thread resumption", stored),
    **r.fields("background background_options", r.refused("the reply would be stored and fetched around the gateway")),
    **r.fields("mcp_servers web_search_options", server_tool),
    "chat_template_kwargs": _template_variables,
}

_SAMPLING = """seed temperature top_p top_k min_p typical_p top_n_sigma min_keep dynatemp_range dynatemp_exponent
    presence_penalty frequency_penalty repetition_penalty repeat_penalty repeat_last_n length_penalty use_beam_search
    xtc_probability xtc_threshold dry_multiplier dry_base dry_allowed_length dry_penalty_last_n mirostat mirostat_tau
    mirostat_eta adaptive_target adaptive_decay min_tokens ignore_eos n_predict n_keep n_discard n_probs id_slot
    post_sampling_probs backend_sampling thinking_token_budget thinking_budget_tokens cache_prompt timings_per_token
    return_progress separate_reasoning stream_reasoning include_stop_str_in_output no_stop_trim skip_special_tokens
    spaces_between_special_tokens priority stream_interval n_indent n_cmpl n_cache_reuse t_max_predict_ms
    reasoning_budget_tokens return_tokens_as_token_ids reasoning_control sse_ping_interval grammar_lazy tfs_z best_of
    speculative.n_max speculative.n_min speculative.p_min"""

#: The fields that the chat, Responses and Messages requests all take.
SHARED: dict[str, FieldRule] = {
    **SIDE_DOORS,
    **r.fields(f"stream {_SAMPLING}", r.scalar),
    # These steer what the model writes, so they may rightly spell markers.
    **r.fields("grammar structured_outputs regex ebnf bad_words stop_token_ids allowed_token_ids", r.unrendered),
    **r.fields("samplers dry_sequence_breakers repetition_detection keep_alive request_id", r.unrendered),
    **r.fields("guided_choice guided_regex guided_grammar stop_regex logprob_token_ids", r.unrendered),
    **r.fields("grammar_triggers preserved_tokens structural_tag", r.unrendered),
    **r.fields("json_schema guided_json", r.setting),
    **r.fields("documents lora mm_processor_kwargs vllm_xargs custom_params", r.on_request),
    # `cache_salt` is passed on, since vLLM keeps clients' caches apart by it.
    **r.fields("model metadata cache_salt", r.unrendered),
    **CLIENT_NOTES,
    "service_tier": r.setting,
}

#: The fields that both of OpenAI's requests take.
OPENAI: dict[str, FieldRule] = {
    **SHARED,
    **r.fields("parallel_tool_calls store top_logprobs", r.scalar),
    **r.fields("user safety_identifier prompt_cache_key stream_options", r.unrendered),
    **r.fields("prompt_cache_retention prompt_cache_options client_metadata usage", r.dropped),
    "moderation": hosted,
    # Agents that are built on Vercel's AI SDK send their options for OpenAI's own service under these names.
    **r.fields("promptCacheKey reasoningSummary textVerbosity", r.dropped),
}


def message_with_calls(fields: FieldRule, tool_name: str) -> FieldRule:
    """A message as chat completions and Ollama both have it. A result names its tool under `tool_name`."""

    def rule(value: Any, path: Path, screening: Screening, place: Place) -> Any:
        role = value.get("role") if type(value) is dict else None
        if role == "assistant":
            place = Place.REPLY
        elif type(role) is str and role in TOOL_ROLES:
            place = screening.place_of_result(value.get("tool_call_id"), value.get(tool_name))
        message = fields(value, path, screening, place)
        for call in message.get("tool_calls") or ():
            screening.trust.saw_call(call.get("id"), (call.get("function") or {}).get("name"))
        return message

    return rule


def or_left_out(tool: FieldRule) -> FieldRule:
    """Agents offer tools such as web search by default, and work without them."""

    def rule(value: Any, path: Path, screening: Screening, place: Place) -> Any:
        kind = _SERVER_TOOLS.match(str(value.get("type"))) if type(value) is dict else None
        if not kind or _is_run_by_the_client(value):
            return tool(value, path, screening, place)
        if not screening.is_lenient:
            raise malformed(path, SERVER_TOOL)
        screening.left_out[path] = kind[0]
        return r.DROPPED

    return rule


def _is_run_by_the_client(tool: dict[str, Any]) -> bool:
    if tool["type"] == "shell":
        return type(where := tool.get("environment")) is not dict or where.get("type") == "local"
    return bool(tool["type"] == "tool_search" and tool.get("execution") == "client")


@or_left_out
def chat_tool(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """A tool's definition, as chat completions and Ollama both take it."""
    if type(value) is not dict:
        raise malformed(path, "expected an object")
    if any(key.casefold() == "type" and kind not in ("function", "custom", "", None) for key, kind in value.items()):
        raise malformed(path, SERVER_TOOL)
    return r.tool_data({key: item for key, item in value.items() if key not in CLIENT_NOTES}, path, screening, place)


def fit_tool_choice(request: dict[str, Any], left_out: Collection[str]) -> None:
    """A model that is made to call a tool which was left out would invent the result."""
    choice = request.get("tool_choice") or "auto"
    kind, name = (choice.get("type"), choice.get("name")) if type(choice) is dict else (choice, None)
    has_none = request.get("tools") == []
    if kind not in ("auto", "none") and (has_none or str(name or kind).startswith(tuple(left_out))):
        raise malformed(("tool_choice",), SERVER_TOOL)
    if has_none:  # Some servers refuse an empty list, and a choice without tools.
        del request["tools"]
        request.pop("tool_choice", None)
