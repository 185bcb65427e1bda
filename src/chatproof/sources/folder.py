"""A Transformers model folder as a Surface."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from chatproof.model.surface import DEFAULT, Surface, Token, digest_of
from chatproof.sources import config as configs
from chatproof.sources.engines import DECISION_FILES, DECISION_TEMPLATE
from chatproof.sources.folder_templates import PROCESSOR_CONFIGS, TOKEN_MAP, TOKENIZER_CONFIG, folder_templates
from chatproof.sources.generation import GENERATION_CONFIG, INVALID, STOP_IDS, generation_settings
from chatproof.sources.remote_code import code_files
from chatproof.sources.store import Files
from chatproof.sources.tokenizer_file import TOKENIZER, TokenizerFile, json_digest
from chatproof.support import limits
from chatproof.support.errors import some_of
from chatproof.support.files import note_inputs, parse_object

_ADDED, _MODEL_CONFIG = "added_tokens.json", "config.json"
# These choose the tokenizer's class, or a renderer that is built into vLLM or SGLang. Requantising changes the rest.
_CHOOSING_KEYS = (
    "model_type",
    "tokenizer_class",
    "architectures",
    "processor_class",
    "model_name",
    "configuration_files",
)
# These shape images, not text, but can choose the processor, which has templates of its own.
_PREPROCESSOR_CONFIGS = ("preprocessor_config.json", "video_preprocessor_config.json")
_VOCABULARY_FILE = re.compile(
    r"[^/]*\.(?:model(?:\.v[^/]*)?|tiktoken|spm|tokenizer|codes)|(?:merges|vocab|dict)\.txt|"
    r"(?:[^/]*(?:vocab|tekken)[^/]*|tokenizer\.[\w.]+|emoji|normalizer|byte_maps|word_shape|word_pronunciation)\.json"
)


class TokenizerFiles(NamedTuple):
    tokenizer: dict[str, Any]
    #: The config's own token table, if it has one, and the tokens that it names as special.
    declared: set[str] | None
    named: set[str]


def read_folder(store: Files, for_lock: bool = True) -> tuple[Surface, TokenizerFiles | None]:
    """The Surface, and the parsed tokenizer that it describes, so that a guard loads what was checked."""
    surface, file, declared, named = _read(store, for_lock)
    return surface, TokenizerFiles(file.document, declared, named) if file.document else None


def folder_surface(store: Files) -> Surface:
    return _read(store)[0]


def _read(store: Files, for_lock: bool = True) -> tuple[Surface, TokenizerFile, set[str] | None, set[str]]:
    # A fault in one file ends the reading, and the report of it must not replace another.
    note_inputs(*map(store.label, (TOKENIZER, _MODEL_CONFIG, GENERATION_CONFIG, "chat_template.jinja")))
    found = {
        name: _config(store, name)
        for name in (TOKENIZER_CONFIG, *PROCESSOR_CONFIGS, TOKEN_MAP, _ADDED, _MODEL_CONFIG)
        if name in store.names
    }
    templates = folder_templates(store, found)
    config, model_config = found.get(TOKENIZER_CONFIG, {}), found.pop(_MODEL_CONFIG, {})
    data = store.read(TOKENIZER, limits.TOKENIZER_BYTES) if TOKENIZER in store.names else b"{}"
    file = TokenizerFile(data, store.label(TOKENIZER), for_lock)
    declared = configs.declared_tokens(config, store.label(TOKENIZER_CONFIG))
    # Transformers reads the two legacy files only when the config has no token table.
    effective = config if declared is not None else {**config, **found.get(TOKEN_MAP, {})}

    settings = configs.settings_in(config)
    processors = {name: _config(store, name) for name in _PREPROCESSOR_CONFIGS if name in store.names}
    model_configs = {_MODEL_CONFIG: model_config, **_versioned_configs(store, model_config)}
    for name, document in (model_configs | processors).items():
        settings.update({f"{name}: {key}": document[key] for key in _CHOOSING_KEYS if key in document})
    settings.update(_first_templates(store, found))
    settings.update(generation := generation_settings(store, model_configs))
    digests = {
        name: digest_of({key: value for key, value in document.items() if key != "chat_template" or name == _ADDED})
        for name, document in found.items()
        if name != TOKENIZER_CONFIG
    }
    digests.update(file.summary.digests)
    in_config = None
    if declared is not None:
        in_config = {token.content for token in declared}
        digests[f"{TOKENIZER_CONFIG}: added tokens"] = digest_of(declared)
    redirects = config.get("fast_tokenizer_files")
    for name in sorted(store.names):
        if _VOCABULARY_FILE.fullmatch(name) or name in DECISION_FILES + (
            redirects if isinstance(redirects, list) else []
        ):
            digests[name] = _file_digest(store, name)
    classes = [
        c for document in (found | model_configs | processors).values() for c in configs.remote_code_in(document)
    ]
    if classes:
        settings["remote code"] = classes = sorted(set(classes))
        digests.update({name: _file_digest(store, name) for name in code_files(store, classes)})

    if declared is None and (file.summary.digests or _ADDED in found):
        listed = {token.content for token in file.summary.tokens}
        declared = [
            configs.token_from(index, {"content": text}, store.label(_ADDED))
            for text, index in found.get(_ADDED, {}).items()
            if text not in listed
        ]
    unread = [f"remote code in another repository: {name}" for name in classes if "--" in name]
    if code := sorted(name for name in store.names if name.endswith(".py") and name not in digests):
        unread.append(f"Python files that are not the tokenizer's ({some_of(code)})")
    if DECISION_TEMPLATE in digests:
        unread.append(f"the findings in {DECISION_TEMPLATE}, which is pinned by a digest alone")
    if INVALID in generation:
        unread.append(f"the stop tokens in {GENERATION_CONFIG}, which is invalid JSON")
    surface = Surface(
        store.label(),
        "folder",
        templates,
        variables=configs.variables_in(effective),
        settings=settings,
        tokens=None if declared is None else _merged_tokens(file, declared, effective),
        digests=digests,
        replacements=file.summary.replacements,
        remote_code=tuple(classes),
        unread=tuple(unread),
        stop_ids=tuple(each for each in generation.get(STOP_IDS, ()) if type(each) is int),
    )
    return surface, file, in_config, set(configs.special_spellings(effective))


def _config(store: Files, name: str) -> dict[str, Any]:
    return parse_object(store.read(name, limits.CONFIG_BYTES), store.label(name))


def _versioned_configs(store: Files, model_config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Transformers reads one of these in place of config.json, choosing by its own version."""
    names = model_config.get("configuration_files")
    listed = names if isinstance(names, list | dict) else ()
    return {name: _config(store, name) for name in sorted(store.names) if name in listed}


def _first_templates(store: Files, found: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """SGLang takes the first of several named templates for every request, so their order counts."""
    for name in (TOKENIZER_CONFIG, TOKEN_MAP, *PROCESSOR_CONFIGS):
        named = configs.templates_in(found.get(name, {}).get("chat_template"), store.label(name))
        if len(named) > 1 and named[0].name != DEFAULT:
            yield f"{name}: first named template", named[0].name


def _merged_tokens(file: TokenizerFile, declared: list[Token], config: Mapping[str, Any]) -> tuple[Token, ...]:
    """The table after loading: the config's flags win, and a token new to the vocabulary takes the next id."""
    in_file, size = file.summary.tokens, file.summary.vocabulary_size
    if size is None:
        return tuple(declared)
    table = {token.content: token for token in in_file}
    named = set(configs.variables_in(config).values())
    known = {token.content for token in (*in_file, *declared)}
    unlisted = [Token(0, text, True) for text in configs.special_spellings(config) if text not in known]
    free = max(size, 1 + max((token.id for token in in_file), default=-1))
    for token in filter(lambda token: token.content, (*declared, *unlisted)):
        index = table[token.content].id if token.content in table else (file.vocabulary or {}).get(token.content)
        if not isinstance(index, int):
            index, free = free, free + 1
        table[token.content] = token._replace(id=index, special=token.special or token.content in named)
    return tuple(sorted(table.values()))


def _file_digest(store: Files, name: str) -> str:
    data = store.read(name, limits.TOKENIZER_BYTES)
    if name.endswith(".json"):
        return json_digest(data, store.label(name))
    if name.endswith((".txt", ".tiktoken", ".py")):
        data = b"\n".join(data.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n").splitlines())
    return hashlib.sha256(data).hexdigest()
