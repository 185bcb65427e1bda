"""A tokenizer that is already in memory, from Transformers, `tokenizers` or tiktoken, as a Surface."""

import json
from pathlib import Path
from typing import Any

from chatproof.model.surface import TOKEN_FLAGS, Surface, Token
from chatproof.sources.config import templates_in
from chatproof.support.errors import InputError


def loaded_surface(tokenizer: Any) -> Surface:
    source = str(getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__)
    named = getattr(tokenizer, "special_tokens_map", {})
    return Surface(
        source,
        "loaded",
        tuple(templates_in(getattr(tokenizer, "chat_template", None), source)),
        variables={name: value for name, value in named.items() if isinstance(value, str)},
        tokens=_tokens(tokenizer),
        stop_ids=_stop_ids(str(getattr(tokenizer, "name_or_path", ""))),
    )


def _stop_ids(name: str) -> tuple[int, ...]:
    """A tokenizer does not know where generation stops, so this looks beside it: in its folder or the Hub's cache."""
    from huggingface_hub import try_to_load_from_cache

    file = "generation_config.json"
    try:
        path = Path(name, file) if name and Path(name).is_dir() else try_to_load_from_cache(name, file)
        ids = json.loads(Path(path).read_bytes())["eos_token_id"] if isinstance(path, str | Path) else []
    except (OSError, ValueError, LookupError, TypeError):
        return ()
    return tuple(each for each in (ids if isinstance(ids, list) else [ids]) if type(each) is int)


def _tokens(tokenizer: Any) -> tuple[Token, ...] | None:
    if hasattr(tokenizer, "special_tokens_set"):
        ids = {text: tokenizer.encode_single_token(text) for text in tokenizer.special_tokens_set}
        return tuple(sorted(Token(index, text, True) for text, index in ids.items()))
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        table = tokenizer.get_added_tokens_decoder()
    elif (table := getattr(tokenizer, "added_tokens_decoder", None)) is None:
        return None
    special = set(getattr(tokenizer, "all_special_tokens", ()))
    tokens = (
        Token(index, token.content, *(getattr(token, flag, False) for flag in TOKEN_FLAGS))
        for index, token in sorted(table.items())
    )
    return tuple(token._replace(special=True) if token.content in special else token for token in tokens)


def template_sources(tokenizer: Any) -> dict[str, str]:
    """A loaded tokenizer's templates by name. A lone template is named `default`."""
    templates = templates_in(getattr(tokenizer, "chat_template", None), type(tokenizer).__name__)
    if not templates:
        raise InputError("the tokenizer has no chat template; load an instruct model, or set chat_template")
    return {template.name: template.text for template in templates}
