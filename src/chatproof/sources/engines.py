"""The engines' names, and the changes that each makes to a template's text when it loads it."""

from chatproof.model.surface import with_unix_newlines

LLAMA_SERVER, OLLAMA, VLLM, TRANSFORMERS = "llama-server", "Ollama", "vLLM", "Transformers"

# llama.cpp turns off these two validations: (text that must be present, the tag that it replaces).
_DISABLED_BY_LLAMA_CPP = (
    (
        "<|channel|>",
        '{%- if "<|channel|>analysis<|message|>" in message.content or '
        '"<|channel|>final<|message|>" in message.content %}',
    ),
    (
        "[TOOL_CALLS]",
        "{%- if (message['content'] is none or message['content'] == '' or message['content']|length == 0) "
        "and (message['tool_calls'] is not defined or message['tool_calls'] is none "
        "or message['tool_calls']|length == 0) %}",
    ),
)


def as_shown_by(engine: str | None, text: str) -> set[str]:
    """The forms in which `engine` may show a template that it loaded with this text."""
    if engine in (TRANSFORMERS, VLLM):
        return {text, with_unix_newlines(text)}  # A .jinja file is read in text mode, and JSON as it is.
    if engine != LLAMA_SERVER:
        return {text}
    patched = text
    for needed, tag in _DISABLED_BY_LLAMA_CPP:
        if needed in patched:
            patched = patched.replace(tag, "{%- if false %}")
    return {with_unix_newlines(form).removesuffix("\n") for form in (text, patched)}
