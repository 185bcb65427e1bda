"""What Transformers' JSON configs say about templates, variables and added tokens."""

from collections.abc import Iterator, Mapping
from typing import Any

from chatproof.model.surface import DEFAULT, TOKEN_FLAGS, Surface, Template, Token
from chatproof.support.errors import InputError

# Pinned elsewhere in the Surface, or notes on where and how the file was saved.
_NOT_SETTINGS = {
    "chat_template", "added_tokens_decoder", "name_or_path", "_name_or_path", "_commit_hash", "is_local",
    "local_files_only", "special_tokens_map_file", "transformers_version", "backend",
}  # fmt: skip


def templates_in(entry: Any, source: str, file: str = "") -> list[Template]:
    """The templates in a `chat_template` entry: a string, a mapping, or a list of name/template objects."""
    if entry is None:
        return []
    if isinstance(entry, list):
        if not all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in entry):
            raise InputError(f"{source}: each item of chat_template needs a name and a template; add them")
        named = {item["name"]: item.get("template") for item in entry}
        if len(named) != len(entry):
            raise InputError(f"{source}: chat_template lists a duplicate name; keep one of each")
        entry = named
    if not isinstance(entry, Mapping):
        entry = {DEFAULT: entry}
    return [Template(name, text, source, file) for name, text in entry.items()]


def spelling(token: Any) -> str | None:
    """A token is saved either as its text or as an object with flags."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def variables_in(config: Mapping[str, Any]) -> dict[str, str]:
    extra = config.get("extra_special_tokens")
    entries = {key: value for key, value in config.items() if key.endswith("_token")}
    for named in (extra, config.get("model_specific_special_tokens")):
        entries.update(named if isinstance(named, dict) else {})
    return {key: text for key, value in entries.items() if (text := spelling(value)) is not None}


def special_spellings(config: Mapping[str, Any]) -> Iterator[str]:
    yield from variables_in(config).values()
    for key in ("additional_special_tokens", "extra_special_tokens"):
        if isinstance(config.get(key), list):
            yield from filter(None, map(spelling, config[key]))


def settings_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """Unknown keys count too: tokenizer classes read whichever they like."""
    variables = variables_in(config)
    return {
        key: value
        for key, value in config.items()
        if key not in _NOT_SETTINGS and not (isinstance(value, str) and variables.get(key) == value)
    }


def token_from(index: Any, entry: Any, source: str) -> Token:
    valid_id = isinstance(index, int | str) and str(index).isdecimal() and len(str(index)) < 11
    if not (valid_id and isinstance(entry, dict) and isinstance(entry.get("content"), str)):
        raise InputError(f"{source}: added token {index!r:.40} needs a whole-number id and content; repair it")
    flags = {"normalized": not entry.get("special"), **entry}
    return Token(int(index), entry["content"], *(bool(flags.get(flag)) for flag in TOKEN_FLAGS))


def declared_tokens(config: Mapping[str, Any], source: str) -> list[Token] | None:
    table = config.get("added_tokens_decoder")
    if table is None:
        return None
    if not isinstance(table, dict):
        raise InputError(f"{source}: added_tokens_decoder is not an object of id to token; repair it")
    return sorted(token_from(index, entry, source) for index, entry in table.items())


def remote_code_in(config: Mapping[str, Any]) -> list[str]:
    """The classes, as `module.Class`, that loading with trust_remote_code would run on prompts."""
    entry = config.get("auto_map")
    if isinstance(entry, dict):
        entry = [entry.get("AutoTokenizer"), entry.get("AutoProcessor")]
    groups = entry if isinstance(entry, list) else []
    names = [name for group in groups for name in (group if isinstance(group, list) else [group])]
    return [name for name in names if isinstance(name, str)]


def config_surface(config: Mapping[str, Any], source: str) -> Surface:
    tokens = declared_tokens(config, source)
    return Surface(
        source,
        "config",
        tuple(templates_in(config.get("chat_template"), source)),
        variables=variables_in(config),
        settings=settings_in(config),
        tokens=None if tokens is None else tuple(tokens),
        remote_code=tuple(remote_code_in(config)),
        unread=("the model's other files, whose templates override this one; name the folder to read them",),
    )
