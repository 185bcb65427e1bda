"""The engines' names, and the changes that each makes to a template or a token table when it loads it."""

from chatproof.model.surface import with_unix_newlines

LLAMA_SERVER, OLLAMA, VLLM, TRANSFORMERS = "llama-server", "Ollama", "vLLM", "Transformers"

_TURN_ENDINGS = frozenset(
    """<|im_end|> <|eot_id|> <|eom_id|> <|end|> <end_of_turn> <|endoftext|> <|end_of_text|> <|return|> <|call|> <EOT>
    <turn|>""".split()
)
#: llama.cpp makes these control tokens by their spelling, whatever type the file gives them.
PROMOTED_BY_LLAMA_CPP = _TURN_ENDINGS | frozenset(
    """_<EOT> [EOT] [EOS] <eos> </s> <|flush|> <|calls|> <end_of_utterance> <|tool_response> [e~[
    <｜end▁of▁sentence｜> <｜fim▁begin｜> <｜fim▁hole｜> <｜fim▁end｜>
    <|fim_prefix|> <fim-prefix> <fim_prefix> <PRE> ▁<PRE> <|code_prefix|> <|prefix|>
    <|fim_suffix|> <fim-suffix> <fim_suffix> <SUF> ▁<SUF> <|code_suffix|> <|suffix|>
    <|fim_middle|> <fim-middle> <fim_middle> <MID> ▁<MID> <|code_middle|> <|middle|>
    <|fim_pad|> <fim-pad> <fim_pad> <PAD> [PAD] <|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>
    <|file_sep|>""".split()
)
#: It makes these user-defined tokens, which it matches in any text.
ALWAYS_MATCHED_BY_LLAMA_CPP = frozenset(("<|channel|>", "<|message|>", "<|start|>", "<|constrain|>"))
#: Honest vocabularies hold these as ordinary pieces, as Qwen's does `</s>`. A version 1 lock does not list them.
LATER_PROMOTIONS = (PROMOTED_BY_LLAMA_CPP | ALWAYS_MATCHED_BY_LLAMA_CPP) - _TURN_ENDINGS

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
