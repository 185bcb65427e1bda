"""Lets TRL's `assistant_only_loss` through on templates that have no `{% generation %}`.

TRL searches the template's text for that tag, and stops if it finds none and has no replacement for the template.
A wrapped tokenizer needs no tag, so that one search is shown the template with the tag in a comment.
"""

from types import FrameType, SimpleNamespace
from typing import Any

_TAG = "{# {% generation %} #}"


def as_seen_from(caller: FrameType, templates: Any) -> Any:
    """What `tokenizer.chat_template` is for `caller`. For everyone but that search, it is the template itself."""
    name = caller.f_code.co_name
    if name != "get_training_chat_template" or not caller.f_globals["__name__"].startswith("trl.") or not templates:
        return templates
    try:
        caller.f_globals[name](SimpleNamespace(chat_template=templates))
    except Exception:  # It has no replacement, so it went on to examine a tokenizer that is not there.
        if isinstance(templates, dict):
            return {key: text + _TAG for key, text in templates.items()}
        return templates + _TAG
    return templates
