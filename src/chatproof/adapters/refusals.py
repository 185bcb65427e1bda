"""Which tokenizers and processors cannot be wrapped, and why."""

from typing import Any

from chatproof.support.errors import InputError

#: A wrapped tokenizer puts its own code in place of these, so a subclass's version would be skipped.
_REPLACED = ("apply_chat_template", "_encode_plus")
#: Set on the tokenizer itself, one of these would come before the guard and could go around it.
_ENTRANCES = (*_REPLACED, "encode", "tokenize")
#: The function that Transformers' processors render with.
STOCK_RENDERER = "render_jinja_template"


def refuse_unguardable_processor(processor: Any) -> None:
    name = type(processor).__name__
    if not getattr(processor, "chat_template", None) or not hasattr(processor, "tokenizer"):
        raise InputError(
            f"{name} is a processor with no chat template, so nothing in its input marks what is request text; "
            "set its chat_template, or wrap its tokenizer if that renders the chats"
        )
    if "apply_chat_template" in vars(processor):
        raise InputError("this processor's apply_chat_template has been replaced; wrap it first, and replace it then")
    for base in getattr(processor, "_stock_class", type(processor)).__mro__:
        if method := vars(base).get("apply_chat_template"):
            names = getattr(getattr(method, "__code__", None), "co_names", ())
            needed = {STOCK_RENDERER} if base.__name__ == "ProcessorMixin" else {"super", "apply_chat_template"}
            if base.__module__.partition(".")[0] != "transformers" or not needed.issubset(names):
                raise InputError(
                    f"{base.__name__} renders chats in its own way, which the guard cannot follow; "
                    "pass the messages through guard_request()"
                )


def refuse_unguardable(tokenizer: Any) -> None:
    name = type(tokenizer).__name__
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
