"""What a template is given: the one place that builds its variables."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from chatproof.chat.forms import Handover


class Request(NamedTuple):
    """A request in the chat form that servers hand to a template."""

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None
    variables: dict[str, Any]

    def members(self) -> dict[str, Any]:
        return {**self.variables, "messages": self.messages, "tools": self.tools}


def template_context(own: Mapping[str, Any], request: Mapping[str, Any], handover: Handover | None) -> dict[str, Any]:
    """`own` holds the model's variables, which a request's override. Without a handover, messages pass as they are."""
    context = {**own, "tools": None, "documents": None, "add_generation_prompt": True, **request}
    if handover:
        context["messages"] = list(map(handover.apply, request["messages"]))
    return context
