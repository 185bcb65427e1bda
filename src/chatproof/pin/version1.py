"""Reads a model as a version 1 lock saw it, so that such a lock keeps passing, and says what that leaves out."""

import re
import shlex
from dataclasses import replace

from chatproof.model.surface import Surface
from chatproof.pin.alignment import is_ollamas
from chatproof.pin.lockfile import DEFAULT_PATH, Lock
from chatproof.sources.addresses import relative
from chatproof.sources.engine_files import split_engine_files
from chatproof.sources.errors import Unreadable
from chatproof.sources.ollama_parts import NAMED_LAYERS, PARAMETER, PARSER, RENDERER, ROUTING
from chatproof.support.errors import some_of

# A setting from any file but the tokenizer's config has that file's name before it. Version 1 had two of those.
_FILE_SETTINGS_THEN = ("config.json: model_type", "config.json: tokenizer_class")
_FILES_THEN = re.compile(
    r".*: .*|tokenizer\.ggml\..*|[^/]*\.(?:model(?:\.v\d+)?|tiktoken|spm)|(?:merges|vocab)\.txt|"
    r"(?:vocab|tekken|tokenizer\.[\w.]+|special_tokens_map|added_tokens|processor_config|chat_template)\.json"
)
_OLLAMA_SETTINGS_THEN = (PARAMETER, RENDERER, PARSER, "ollama adapters")
_OPEN_TO_CHANGE = {
    1: {
        "folder": "stop tokens, suppressed and forced tokens, architectures, and files such as a Modelfile",
        "gguf": "the architecture, and files beside the model, such as a Modelfile",
        "ollama": "the rest of Ollama's config",
        "server": "Ollama's parameters and renderer",
    },
    2: {"folder": "suppressed and forced tokens, and a decision template"},
}


def as_version_1(locked: Surface, actual: Surface) -> tuple[Surface, list[str]]:
    """`actual` without what version 2 added, and the names of what it loses by that."""
    left_out = list(actual.engine_files or ())
    actual, _ = split_engine_files(actual)
    if NAMED_LAYERS in actual.settings and locked.kind in ("ollama", "server"):
        left_out.append("the tokenizer's layers")
        go = tuple(template for template in actual.templates if template.language == "go")
        settings = {key: value for key, value in actual.settings.items() if key.startswith("ollama ")}
        actual = replace(actual, templates=go, settings=settings, variables={}, tokens=None, digests={})
    later = [key for key in actual.settings if _is_later(key, locked)]
    actual = replace(actual, settings={key: value for key, value in actual.settings.items() if key not in later})
    if actual.kind == "folder":
        files = [name for name in actual.digests if name not in locked.digests and not _FILES_THEN.fullmatch(name)]
        actual = replace(actual, digests={name: value for name, value in actual.digests.items() if name not in files})
        left_out += files
    return actual, [*left_out, *(key for key in later if key != NAMED_LAYERS)]


def _is_later(key: str, locked: Surface) -> bool:
    if not key.startswith("ollama "):
        return key == "general.architecture" or (".json: " in key and key not in _FILE_SETTINGS_THEN)
    if locked.kind != "ollama":
        return True
    # A model that had weights of its own did not also send its chats to another host.
    return not key.startswith(_OLLAMA_SETTINGS_THEN) and not (key in ROUTING and locked.digests)


def coverage_note(lock: Lock, model: Surface, left_out: list[str]) -> tuple[str, ...]:
    """What the lock leaves open, if that is anything, and the command that renews it."""
    locked = lock.surface
    is_complete = locked.kind == "server" and not is_ollamas(locked)
    could_change = None if is_complete else _OPEN_TO_CHANGE[lock.version].get(locked.kind)
    if not (what := some_of(left_out, 10) or could_change):
        return ()
    if locked.kind == "gguf" and could_change and not model.engine_files:
        what = ", ".join([*(name for name in left_out if name != "general.architecture"), could_change])
    return (f"{what}, which a version {lock.version} lock does not cover; {renewal(lock, model)}",)


def renewal(lock: Lock, model: Surface) -> str:
    locked = lock.surface
    # A server shows less than the files do, so the lock is renewed from its own kind of source.
    source = lock.address or locked.source
    if model.kind == locked.kind:
        source = model.home if model.engine_files is not None and model.home else model.source
    output = [] if lock.path == DEFAULT_PATH else ["-o", lock.path]
    only = ["--template", lock.only] if lock.only and locked.kind != "template" else []
    command = shlex.join(["chatproof", "lock", source, "--reviewed", "--force", *output, *only])
    return f"review the model, then renew the lock with `{command}`"


def was_found_then(model: Surface | Unreadable, source: str) -> bool:
    """Release 0.1 found a folder's own model, and GGUF files outside hidden folders."""
    place = relative(model.source, source)
    return place == "." or (place.lower().endswith(".gguf") and not (place.startswith(".") and "/" in place))
