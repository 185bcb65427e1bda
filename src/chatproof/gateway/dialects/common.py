"""What the dialects share: media, tools, template variables, and the side doors that all of them close."""

import re
from typing import Any

from chatproof.chat.paths import Path, malformed
from chatproof.chat.validation import checked_variables
from chatproof.gateway.dialects.rules import (
    FieldRule,
    dropped,
    fields,
    refused,
    scalar,
    setting,
    switch,
    tool_data,
    unrendered,
)
from chatproof.gateway.screening import Screening
from chatproof.gateway.settings import KWARGS
from chatproof.guard.text.screen import Place

# No user name and no backslash, on which URL parsers disagree.
_HOST = re.compile(r"https?://([a-z0-9.-]+)(?::\d{1,5})?(?:[/?][^\s\\]*)?", re.IGNORECASE)
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]*(?:={1,2}[\r\n]*)?")

STORED = "this refers to text that the server stores, which the gateway cannot guard; send the whole conversation"
SERVER_TOOL = (
    "the server would run this tool itself, so its results would never pass the gateway; "
    "turn it off, or give the model a function that the client runs"
)
stored = refused(STORED)
server_tool = refused(SERVER_TOOL)
bypass = refused("this would bypass the pinned template, so the gateway never accepts it; leave it out")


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


def _template_variables(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    variables = {}
    for name, item in checked_variables(value).items():
        if name not in screening.settings.kwargs and name not in KWARGS:
            raise malformed((*path, name), "the gateway does not accept this variable; its operator has --allow-kwarg")
        rule = setting if name in screening.settings.kwargs else switch
        variables[name] = rule(item, (*path, name), screening, place)
    return variables


#: Marks for a hosted service's cache, and notes that LiteLLM leaves on messages, calls and parts.
CLIENT_NOTES = fields("cache_control prompt_cache_breakpoint provider_specific_fields extra_content", dropped)

#: Every request starts from these, so that --allow-field cannot open one dialect's side door in another dialect.
SIDE_DOORS: dict[str, FieldRule] = {
    **fields("chat_template template raw prompt messages prompt_embeds kv_transfer_params", bypass),
    # Ollama's `context` is a list of token ids.
    **fields("input_ids prompt_token_ids context", bypass),
    **fields("previous_response_id previous_input_messages conversation container thread resumption", stored),
    "background": refused("the reply would be stored and fetched around the gateway; leave this out"),
    **fields("mcp_servers web_search_options", server_tool),
    "chat_template_kwargs": _template_variables,
}

#: The fields that the chat, Responses and Messages requests all take.
SHARED: dict[str, FieldRule] = {
    **SIDE_DOORS,
    **fields("stream seed temperature top_p top_k min_p", scalar),
    **fields("presence_penalty frequency_penalty repetition_penalty repeat_penalty", scalar),
    # `cache_salt` is passed on, since vLLM keeps clients' caches apart by it.
    **fields("model metadata cache_salt", unrendered),
    **CLIENT_NOTES,
    "service_tier": setting,
}

#: The fields that both of OpenAI's requests take.
OPENAI: dict[str, FieldRule] = {
    **SHARED,
    **fields("parallel_tool_calls store top_logprobs", scalar),
    **fields("user safety_identifier prompt_cache_key stream_options", unrendered),
    **fields("prompt_cache_retention prompt_cache_options client_metadata usage", dropped),
    # Agents that are built on Vercel's AI SDK send their options for OpenAI's own service under these names.
    **fields("promptCacheKey reasoningSummary textVerbosity", dropped),
}


def chat_tool(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """A tool's definition, as chat completions and Ollama both take it."""
    if type(value) is not dict:
        raise malformed(path, "expected an object")
    if any(key.casefold() == "type" and kind not in ("function", "custom", "", None) for key, kind in value.items()):
        raise malformed(path, SERVER_TOOL)
    return tool_data({key: item for key, item in value.items() if key not in CLIENT_NOTES}, path, screening, place)
