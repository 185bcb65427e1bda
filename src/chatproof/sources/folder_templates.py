"""Every template in a model folder, and which engine would take which copy."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from chatproof.model.surface import DEFAULT, Template
from chatproof.sources.config import templates_in
from chatproof.sources.store import Files
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import decode

TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".gotmpl")
TOKENIZER_CONFIG, TOKEN_MAP = "tokenizer_config.json", "special_tokens_map.json"
PROCESSOR_CONFIGS = ("processor_config.json", "chat_template.json")
_MAIN = "chat_template.jinja"
_ADDITIONAL = "additional_chat_templates/"


def read_template_file(store: Files, file: str, name: str = DEFAULT) -> Template:
    text = decode(store.read(file, limits.TEMPLATE_BYTES), store.label(file), "utf-8")
    return Template(name, text, store.label(file), file)


def folder_templates(store: Files, configs: Mapping[str, Mapping[str, Any]]) -> tuple[Template, ...]:
    """Sorted by name, with the copy that a Transformers tokenizer loads first."""
    names = {}
    for file in sorted(store.names):
        if file.lower() == _MAIN:
            names[file] = DEFAULT
        elif file.startswith((_ADDITIONAL, "chat_templates/")) and file.lower().endswith(".jinja"):
            names[file] = file.partition("/")[2][: -len(".jinja")]
    if len(names) > limits.TEMPLATES:
        raise InputError(f"{store.label()}: more than the limit of {limits.TEMPLATES} templates; check it")
    copies = [read_template_file(store, file, name) for file, name in names.items()]
    # Transformers keys this file as `chat_template_file`, which is also its key for the default.
    copies += [replace(t, name=DEFAULT) for t in copies if t.file == _ADDITIONAL + "file.jinja"]
    for file in (TOKENIZER_CONFIG, TOKEN_MAP, *PROCESSOR_CONFIGS):
        copies += templates_in(configs.get(file, {}).get("chat_template"), store.label(file), file)
    users = _users(copies, "added_tokens_decoder" not in configs.get(TOKENIZER_CONFIG, {}))
    copies = [replace(t, used_by=tuple(users[t.name, t.file])) for t in copies]
    return tuple(sorted(copies, key=lambda t: (t.name != DEFAULT, t.name, "Transformers" not in t.used_by, t.file)))


def _users(copies: list[Template], reads_token_map: bool) -> dict[tuple[str, str], list[str]]:
    def among(*places: str) -> dict[str, str]:
        """Name to file, where a later place overrides an earlier one."""
        return {t.name: t.file for place in places for t in copies if t.file.startswith(place)}

    tokenizer = among(_MAIN, _ADDITIONAL, _ADDITIONAL + "file.jinja") or among(TOKENIZER_CONFIG)
    tokenizer.pop("file", None)
    if reads_token_map:  # Transformers lays every key of that file over the config, whether or not it names a token.
        tokenizer = among(TOKEN_MAP) or tokenizer
    processor = among(PROCESSOR_CONFIGS[0]) or among(PROCESSOR_CONFIGS[1]) or among(_ADDITIONAL, _MAIN)
    users = defaultdict(list)
    for name, file in tokenizer.items():
        users[name, file].append("Transformers")
        if processor.get(name, file) == file:
            users[name, file] += ["vLLM", "SGLang"]
        else:
            users[name, file] += ["vLLM (with tools or no processor)", "SGLang (with no processor)"]
    for name, file in processor.items():
        if tokenizer.get(name) != file:
            users[name, file] += ["Transformers processors", "vLLM (without tools)", "SGLang"]
    return users
