"""Lets TRL's `assistant_only_loss` through on templates that have no `{% generation %}`.

TRL's `get_training_chat_template` returns a replacement for a template that it knows. Any other template it searches
for that tag, and it stops the trainer if there is none. A wrapped tokenizer needs no tag, so that one function is shown
the template with the tag in a comment.

TRL has no hook for this, so the function is recognised by its frame. Showing the comment to every caller would change
the template that is saved and pinned, and TRL would no longer recognise the ones that it knows. The comment is never
rendered, so no id depends on it. If TRL renames the function, the trainer stops with TRL's own error.
"""

from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

_FUNCTION = "get_training_chat_template"
_TAG_IN_A_COMMENT = "{# {% generation %} #}"


def as_seen_from(caller: FrameType, templates: Any) -> Any:
    """What `tokenizer.chat_template` is for `caller`. For everyone but that function, it is the template itself."""
    is_trl = caller.f_code.co_name == _FUNCTION and caller.f_globals["__name__"].startswith("trl.")
    if not is_trl or not templates or _is_known(caller.f_globals[_FUNCTION], templates):
        return templates
    if isinstance(templates, dict):
        return {name: text + _TAG_IN_A_COMMENT for name, text in templates.items()}
    return templates + _TAG_IN_A_COMMENT


def _is_known(get_training_chat_template: Callable[[Any], Any], templates: Any) -> bool:
    """TRL answers for a template that it knows from the text alone. For any other it needs a real tokenizer."""
    try:
        get_training_chat_template(SimpleNamespace(chat_template=templates))
    except Exception:  # Which error depends on what TRL asks of the tokenizer first.
        return False
    return True
