"""A Transformers model folder as a Surface."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from chatproof.model.surface import Surface, Token, digest_of
from chatproof.sources import config as configs
from chatproof.sources.folder_templates import PROCESSOR_CONFIGS, TOKENIZER_CONFIG, folder_templates
from chatproof.sources.store import Store
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import parse_object

TOKENIZER = "tokenizer.json"
_TOKEN_MAP, _ADDED, _MODEL_CONFIG = "special_tokens_map.json", "added_tokens.json", "config.json"
_GENERATION_CONFIG = "generation_config.json"
# These shape images, not text, but can name a remote processor.
_PREPROCESSOR_CONFIGS = ("preprocessor_config.json", "video_preprocessor_config.json")
_VOCABULARY_FILE = re.compile(
    r"[^/]*\.(?:model(?:\.v\d+)?|tiktoken|spm)|(?:vocab|tekken|tokenizer\.[\w.]+)\.json|(?:merges|vocab)\.txt"
)
_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+\.([\w.]*)[ \t]+import[ \t(]+([\w, ]*)", re.MULTILINE)


class TokenizerFiles(NamedTuple):
    tokenizer: dict[str, Any]
    #: The config's own token table, if it has one, and the tokens that it names as special.
    declared: set[str] | None
    named: set[str]


def read_folder(store: Store) -> tuple[Surface, TokenizerFiles | None]:
    """The Surface, and the parsed tokenizer that it describes, so that a guard loads what was checked."""
    found = {
        name: _config(store, name)
        for name in (TOKENIZER_CONFIG, *PROCESSOR_CONFIGS, _TOKEN_MAP, _ADDED, _MODEL_CONFIG)
        if name in store.names
    }
    templates = folder_templates(store, found)
    config, model_config = found.get(TOKENIZER_CONFIG, {}), found.pop(_MODEL_CONFIG, {})
    tokenizer = _large_object(store, TOKENIZER) if TOKENIZER in store.names else {}
    in_file = _file_tokens(tokenizer, store.label(TOKENIZER))
    declared = configs.declared_tokens(config, store.label(TOKENIZER_CONFIG))
    # Transformers reads the two legacy files only when the config has no token table.
    effective = config if declared is not None else {**config, **found.get(_TOKEN_MAP, {})}

    settings = configs.settings_in(config)
    for key in ("model_type", "tokenizer_class"):
        if key in model_config:
            settings[f"{_MODEL_CONFIG}: {key}"] = model_config[key]
    digests = {
        name: digest_of({key: value for key, value in document.items() if key != "chat_template"})
        for name, document in found.items()
        if name != TOKENIZER_CONFIG
    }
    if tokenizer:
        digests.update(_stage_digests(tokenizer, in_file))
    in_config = None
    if declared is not None:
        in_config = {token.content for token in declared}
        digests[f"{TOKENIZER_CONFIG}: added tokens"] = digest_of(declared)
    redirects = config.get("fast_tokenizer_files")
    for name in sorted(store.names):
        if _VOCABULARY_FILE.fullmatch(name) or (isinstance(redirects, list) and name in redirects):
            digests[name] = _file_digest(store, name)
    processors = [_config(store, name) for name in _PREPROCESSOR_CONFIGS if name in store.names]
    classes = [c for document in (*found.values(), model_config, *processors) for c in configs.remote_code_in(document)]
    if classes:
        settings["remote code"] = classes = sorted(set(classes))
        digests.update(_code_digests(store, classes))

    if declared is None and (tokenizer or _ADDED in found):
        listed = {token.content for token in in_file}
        declared = [
            configs.token_from(index, {"content": text}, store.label(_ADDED))
            for text, index in found.get(_ADDED, {}).items()
            if text not in listed
        ]
    surface = Surface(
        store.label(),
        "folder",
        templates,
        variables=configs.variables_in(effective),
        settings=settings,
        tokens=None if declared is None else _merged_tokens(in_file, declared, effective, tokenizer),
        digests=digests,
        replacements=tuple(_replacements(tokenizer)),
        remote_code=tuple(classes),
        unread=tuple(f"remote code in another repository: {name}" for name in classes if "--" in name),
        stop_ids=_stop_ids(store),
    )
    return surface, TokenizerFiles(
        tokenizer, in_config, set(configs.special_spellings(effective))
    ) if tokenizer else None


def _config(store: Store, name: str) -> dict[str, Any]:
    return parse_object(store.read(name, limits.CONFIG_BYTES), store.label(name))


def _stop_ids(store: Store) -> tuple[int, ...]:
    ids = _config(store, _GENERATION_CONFIG).get("eos_token_id") if _GENERATION_CONFIG in store.names else None
    ids = ids if isinstance(ids, list) else [] if ids is None else [ids]
    if any(type(each) is not int for each in ids):
        raise InputError(f"{store.label(_GENERATION_CONFIG)}: eos_token_id is not an id or a list of ids; repair it")
    return tuple(ids)


def _large_object(store: Store, name: str) -> dict[str, Any]:
    return parse_object(store.read(name, limits.TOKENIZER_BYTES), store.label(name))


def _file_tokens(tokenizer: Mapping[str, Any], label: str) -> list[Token]:
    entries = tokenizer.get("added_tokens") or []
    if not isinstance(entries, list) or not isinstance(tokenizer.get("model", {}), dict):
        raise InputError(f"{label}: not a tokenizer (its model or added_tokens is malformed); get a fresh copy")
    return sorted(configs.token_from(e.get("id") if isinstance(e, dict) else None, e, label) for e in entries)


def _merged_tokens(
    in_file: list[Token], declared: list[Token], config: Mapping[str, Any], tokenizer: Mapping[str, Any]
) -> tuple[Token, ...]:
    """The table after loading: the config's flags win, and a token new to the vocabulary takes the next id."""
    vocabulary = tokenizer.get("model", {}).get("vocab")
    if isinstance(vocabulary, list):
        vocabulary = {str(row[0]): i for i, row in enumerate(vocabulary) if isinstance(row, list) and row}
    if not isinstance(vocabulary, dict):
        return tuple(declared)
    table = {token.content: token for token in in_file}
    named = set(configs.variables_in(config).values())
    known = {token.content for token in (*in_file, *declared)}
    unlisted = [Token(0, text, True) for text in configs.special_spellings(config) if text not in known]
    free = max(len(vocabulary), 1 + max((token.id for token in in_file), default=-1))
    for token in filter(lambda token: token.content, (*declared, *unlisted)):
        index = table[token.content].id if token.content in table else vocabulary.get(token.content)
        if not isinstance(index, int):
            index, free = free, free + 1
        table[token.content] = token._replace(id=index, special=token.special or token.content in named)
    return tuple(sorted(table.values()))


def _stage_digests(tokenizer: Mapping[str, Any], tokens: list[Token]) -> dict[str, str]:
    model = dict(tokenizer.get("model", {}))
    merges = model.pop("merges", None)
    if isinstance(merges, list):
        # Older files write a merge as "a b", newer ones as ["a", "b"].
        merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]
    parts = {"vocabulary": model.pop("vocab", None), "merges": merges, "added tokens": tokens}
    parts["model"] = {key: value for key, value in model.items() if value}
    for stage in ("normalizer", "pre_tokenizer", "post_processor", "decoder", "truncation", "padding"):
        parts[stage] = tokenizer.get(stage)
    return {f"{TOKENIZER}: {part}": digest_of(value) for part, value in parts.items()}


def _file_digest(store: Store, name: str) -> str:
    if name.endswith(".json"):
        return digest_of(_large_object(store, name))
    data = store.read(name, limits.TOKENIZER_BYTES)
    if name.endswith((".txt", ".tiktoken", ".py")):
        data = b"\n".join(data.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n").splitlines())
    return hashlib.sha256(data).hexdigest()


def _code_digests(store: Store, classes: list[str]) -> dict[str, str]:
    """The modules that define `classes`, and every module in the folder that they import."""
    digests: dict[str, str] = {}
    modules = [name.rpartition("--")[2].rpartition(".")[0] for name in classes]
    while modules:
        file = modules.pop().replace(".", "/") + ".py"
        if file in store.names and file not in digests:
            digests[file] = _file_digest(store, file)
            for module, members in _RELATIVE_IMPORT.findall(store.read(file, limits.CONFIG_BYTES)):
                modules += re.findall(r"[\w.]+", (module or members).decode())
    return digests


def _replacements(tokenizer: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for stage in ("normalizer", "decoder"):
        steps = [tokenizer.get(stage)]
        for step in steps:
            if not isinstance(step, dict):
                continue
            if isinstance(children := step.get(stage + "s"), list):
                steps += children
            if isinstance(pattern := step.get("pattern"), dict):
                yield stage, "".join(map(str, pattern.values())), str(step.get("content", ""))
            if "prepend" in step:
                yield stage, "", str(step["prepend"])
