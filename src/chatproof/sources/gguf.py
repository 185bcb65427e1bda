"""A GGUF model as a Surface."""

import hashlib
import re
from array import array
from typing import Any

from chatproof.model.surface import DEFAULT, Surface, Template, Token, digest_of
from chatproof.sources.engines import ALWAYS_MATCHED_BY_LLAMA_CPP, UNMEASURED, promoted_by_llama_cpp
from chatproof.sources.gguf_format import Header, Strings, read_header
from chatproof.sources.store import Store
from chatproof.support.errors import InputError
from chatproof.support.files import decode

ARCHITECTURE = "general.architecture"
_TEMPLATE = "tokenizer.chat_template"
_TOKENS, _TYPES = "tokenizer.ggml.tokens", "tokenizer.ggml.token_type"
_SHARD = re.compile(r"(.*-)\d{5}(-of-(\d{5})\.gguf)", re.IGNORECASE)
_UNKNOWN, _USER_DEFINED = 2, 4  # CONTROL lies between them.
_VARIABLES = {"bos": "bos_token", "eos": "eos_token", "unknown": "unk_token", "padding": "pad_token"}


def shards_of(name: str) -> list[str]:
    """Every file of the model that `name` belongs to. Only the first holds the tokenizer."""
    if match := _SHARD.fullmatch(name):
        return [f"{match[1]}{n:05}{match[2]}" for n in range(1, int(match[3]) + 1)] or [name]
    return [name]


def read_gguf(store: Store, name: str) -> Surface:
    headers = [_header(store, shard) for shard in shards_of(name)]
    metadata, label = headers[0].metadata, store.label(shards_of(name)[0])
    if metadata.get("split.no", 0) != 0:
        raise InputError(f"{label}: a later shard of a split model; restore its -0000N-of-0000M.gguf name")
    settings: dict[str, Any] = {}
    digests = {}
    for key, value in metadata.items():
        if not key.startswith("tokenizer.") or key.startswith(_TEMPLATE):
            continue
        if isinstance(value, int):
            settings[key] = value
        elif isinstance(value, bytes) and len(value) <= 200:
            settings[key] = _text(value)
        else:
            digests[key] = _digest(value)
    # llama.cpp strips whitespace after markers for a model with this name.
    if re.search("phi-?3", _text(metadata.get("general.name")), re.IGNORECASE):
        settings["general.name holds phi-3"] = True
    # Ollama takes this as the model's family, which can switch on a built-in renderer.
    if ARCHITECTURE in metadata:
        settings[ARCHITECTURE] = _text(metadata[ARCHITECTURE])
    variables, tokens = _tokens(metadata, promoted_by_llama_cpp(settings), label)
    unmeasured = any(header.trailing_bytes is None for header in headers)
    return Surface(
        label,
        "gguf",
        _templates(metadata, label),
        variables=variables,
        settings=settings,
        tokens=tokens,
        digests=digests,
        trailing_bytes=sum(header.trailing_bytes or 0 for header in headers),
        unread=(UNMEASURED,) if unmeasured else (),
        hints={
            key: _text(value)
            for key, value in metadata.items()
            if re.fullmatch(r"general\.base_model\.\d+\.repo_url", key)
        },
    )


def is_later_shard(store: Store, name: str) -> bool:
    metadata = _header(store, name).metadata
    return metadata.get("split.no", 0) != 0 and not any(key.startswith("tokenizer.") for key in metadata)


def _header(store: Store, name: str) -> Header:
    stream, size = store.open(name)
    with stream:
        return read_header(stream, size, store.label(name))


def _text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else ""


def _digest(value: Any) -> str:
    if isinstance(value, Strings):
        return value.digest()
    if isinstance(value, array):
        # One width for all, since converters differ in the integer type that they write.
        return hashlib.sha256(array("d", value)).hexdigest()
    if isinstance(value, list):
        return digest_of([_digest(item) for item in value])
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else digest_of(value)


def _templates(metadata: dict[str, Any], label: str) -> tuple[Template, ...]:
    found = []
    for key in sorted(metadata):
        if key != _TEMPLATE and not key.startswith(_TEMPLATE + "."):
            continue
        value, place = metadata[key], f"{label}: key {key!r}"
        if not isinstance(value, bytes):
            raise InputError(f"{place} is not a string, so llama.cpp would ignore it; convert the model again")
        if b"\0" in value:
            raise InputError(f"{place} holds a NUL byte, where llama.cpp would cut it; do not use this file")
        text = decode(value, place, "utf-8")
        if key == _TEMPLATE + "." + DEFAULT:
            found.append(Template(DEFAULT, text, label, file=key))
        else:
            name = DEFAULT if key == _TEMPLATE else key.removeprefix(_TEMPLATE + ".")
            used = name in (DEFAULT, "tool_use", "rerank")
            found.append(Template(name, text, label, file=key, used_by=("llama.cpp",) if used else ()))
    return tuple(found)


def _tokens(
    metadata: dict[str, Any], promoted: frozenset[str], label: str
) -> tuple[dict[str, str], tuple[Token, ...] | None]:
    if _TOKENS not in metadata:
        return {}, None

    def invalid(key: str, cause: str) -> InputError:
        return InputError(f"{label}: key {key!r} {cause}; convert the model again")

    vocabulary, types = metadata[_TOKENS], metadata.get(_TYPES)
    if not isinstance(vocabulary, Strings):
        raise invalid(_TOKENS, "is not an array of strings")
    if types is None:
        types = array("B", bytes(len(vocabulary)))
    if not isinstance(types, array) or types.typecode in "fd" or len(types) != len(vocabulary):
        raise invalid(_TYPES, "is not one integer for each token")
    special = {i: kind != _USER_DEFINED for i, kind in enumerate(types) if _UNKNOWN <= kind <= _USER_DEFINED}
    for index in vocabulary.indexes_of([*map(str.encode, promoted | ALWAYS_MATCHED_BY_LLAMA_CPP)]):
        special[index] = special.get(index) or _text(vocabulary[index]) in promoted
    variables = {}
    for short, variable in _VARIABLES.items():
        key = f"tokenizer.ggml.{short}_token_id"
        index = metadata.get(key, -1)
        if index in (-1, 0xFFFFFFFF):
            continue
        if type(index) is not int or not 0 <= index < len(vocabulary):
            raise invalid(key, f"is not an id in the vocabulary of {len(vocabulary):,} tokens")
        variables[variable] = _text(vocabulary[index])
        special.setdefault(index, True)
    return variables, tuple(Token(i, _text(vocabulary[i]), special[i]) for i in sorted(special))
