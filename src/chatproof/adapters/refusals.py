"""Which tokenizers cannot be wrapped, and why."""

from typing import Any

from chatproof.support.errors import InputError

#: A wrapped tokenizer puts its own code in place of these, so a subclass's version would be skipped.
_REPLACED = ("apply_chat_template", "_encode_plus")
#: Set on the tokenizer itself, one of these would come before the guard and could go around it.
_ENTRANCES = (*_REPLACED, "encode", "tokenize")


def refuse_unguardable(tokenizer: Any) -> None:
    name = type(tokenizer).__name__
    if hasattr(tokenizer, "tokenizer") and hasattr(tokenizer, "get_attributes"):
        raise InputError(
            f"{name} is a processor: it renders its own template and rewrites the text around media, where the guard "
            "cannot follow. For text alone, use wrap(processor.tokenizer) in its place; with media, use guard_request()"
        )
    if not all(hasattr(tokenizer, method) for method in ("backend_tokenizer", "apply_chat_template", "_encode_plus")):
        raise InputError(
            f"{name} is not a Transformers 5 tokenizer backed by `tokenizers`, so the guard cannot make its ids; "
            "load the model's tokenizer.json with AutoTokenizer, or use guard_request()"
        )
    for method in _ENTRANCES:
        if method in vars(tokenizer):
            raise InputError(
                f"this tokenizer's {method} has been replaced, and the replacement would go around the guard; "
                "wrap the tokenizer first, and replace the method afterwards"
            )
    for base in type(tokenizer).__mro__:
        own = [method for method in _REPLACED if method in vars(base)]
        if own and base.__module__.partition(".")[0] != "transformers":
            raise InputError(
                f"{base.__name__} has its own {own[0]}, which the guard cannot follow; "
                "load the tokenizer with AutoTokenizer and without remote code, or use guard_request()"
            )
