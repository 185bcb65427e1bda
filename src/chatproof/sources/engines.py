"""The engines' names, and the changes that each makes to a template or a token table when it loads it."""

from collections.abc import Mapping
from typing import Any

from chatproof.model.surface import Surface, with_unix_newlines

LLAMA_SERVER, OLLAMA, VLLM, TRANSFORMERS = "llama-server", "Ollama", "vLLM", "Transformers"

_TURN_ENDINGS = frozenset(
    """<|im_end|> <|eot_id|> <|eom_id|> <|end|> <end_of_turn> <|endoftext|> <|end_of_text|> <|return|> <|call|> <EOT>
    <turn|>""".split()
)
_PROMOTED = _TURN_ENDINGS | frozenset(
    """_<EOT> [EOT] [EOS] <eos> </s> <|flush|> <|calls|> <end_of_utterance> <|tool_response> [e~[
    <｜end▁of▁sentence｜> <｜fim▁begin｜> <｜fim▁hole｜> <｜fim▁end｜>
    <|fim_prefix|> <fim-prefix> <fim_prefix> <PRE> ▁<PRE> <|code_prefix|> <|prefix|>
    <|fim_suffix|> <fim-suffix> <fim_suffix> <SUF> ▁<SUF> <|code_suffix|> <|suffix|>
    <|fim_middle|> <fim-middle> <fim_middle> <MID> ▁<MID> <|code_middle|> <|middle|>
    <|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD] <|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>
    <|file_sep|> <|eot|> <|ifm|im_end|> <|plamo:fim_prefix|> <|plamo:fim_suffix|> <|plamo:fim_middle|>
    <|plamo:file_separator|>""".split()
)
#: llama.cpp makes these user-defined tokens, which it matches in any text.
ALWAYS_MATCHED_BY_LLAMA_CPP = frozenset(("<|channel|>", "<|message|>", "<|start|>", "<|constrain|>"))
UNMEASURED = "bytes after the last tensor (a tensor's type is unknown)"
#: vLLM builds the prompts of /v1/decisions from these.
DECISION_TEMPLATE = "decision_template.jinja"
DECISION_FILES = [DECISION_TEMPLATE, "decision.json"]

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


def promoted_by_llama_cpp(settings: Mapping[str, Any]) -> frozenset[str]:
    """The spellings that llama.cpp makes control tokens, whatever type the file gives them."""
    return _PROMOTED | {"<|user|>", "<|observation|>"} if settings.get("tokenizer.ggml.pre") == "flint" else _PROMOTED


def later_promotions(model: Surface) -> frozenset[str]:
    """Honest GGUF files hold these as ordinary pieces, as Qwen's does `</s>`. Older locks do not list them all."""
    if "tokenizer.ggml.tokens" not in model.digests:
        return frozenset()
    return (promoted_by_llama_cpp(model.settings) | ALWAYS_MATCHED_BY_LLAMA_CPP) - _TURN_ENDINGS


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
