"""Turns a request in OpenAI's shape into what a template expects."""

from collections.abc import Mapping
from typing import Any

from chatproof.chat.forms import with_decoded_calls
from chatproof.chat.validation import checked_variables

_PASSED = "tools documents add_generation_prompt continue_final_message reasoning_effort enable_thinking".split()


def encode_arguments(request: Mapping[str, Any]) -> dict[str, Any]:
    """An OpenAI-style request as the arguments of `Guard.encode`, with the defaults that servers have."""
    messages = request.get("messages")
    return {
        "add_generation_prompt": not request.get("continue_final_message"),
        **{name: request[name] for name in _PASSED if request.get(name) is not None},
        **checked_variables(request.get("chat_template_kwargs")),
        "messages": list(map(with_decoded_calls, messages)) if isinstance(messages, list) else messages,
    }
