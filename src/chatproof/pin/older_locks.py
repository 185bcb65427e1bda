"""Reads a model as an older lock saw it, so that such a lock keeps passing, and says what that leaves out."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace

from chatproof.model.surface import NOTHING, Surface
from chatproof.pin.alignment import is_ollamas
from chatproof.pin.lockfile import DEFAULT_PATH, Lock
from chatproof.sources.addresses import relative
from chatproof.sources.engine_files import split_engine_files
from chatproof.sources.engines import DECISION_FILES, UNMEASURED, later_promotions
from chatproof.sources.errors import Model
from chatproof.sources.generation import is_new_in_version_3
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


def as_it_saw(lock: Lock, model: Surface) -> tuple[Surface, Surface, tuple[str, ...]]:
    """The locked model and `model`, less what later versions added, and a note on what that leaves open."""
    locked, actual, left_out = _as_version_2(lock.surface, model)
    if lock.version == 1:
        actual, more = _as_version_1(locked, actual)
        left_out = more + left_out
    return locked, actual, _coverage_note(lock, model, left_out)


def _as_version_2(locked: Surface, actual: Surface) -> tuple[Surface, Surface, list[str]]:
    """Both sides without what version 3 added, and the names of what `actual` loses by that."""
    before, actual = actual.flattened(), without_later_pins(actual)
    after = actual.flattened()
    left_out = sorted({*before.settings, *before.digests} - {*after.settings, *after.digests})
    if {actual.kind, locked.kind} == {"folder", "gguf"} and actual.engine_files is not None:
        left_out.append(f"the vocabulary in {actual.source}")
    if UNMEASURED in locked.unread and actual.trailing_bytes != locked.trailing_bytes:
        left_out.append(f"{actual.trailing_bytes:,} bytes after the last tensor")
        actual = replace(actual, trailing_bytes=0)
    if locked.kind == actual.kind and (promoted := later_promotions(locked)):
        # These rows follow from the vocabulary and the token types, whose digests are still compared.
        locked, actual = (
            replace(side, tokens=tuple(token for token in side.tokens or () if token.content not in promoted))
            for side in (locked, actual)
        )
    return locked, actual, left_out


def without_later_pins(model: Surface) -> Surface:
    files = model.engine_files
    return replace(
        model,
        settings={key: value for key, value in model.settings.items() if not is_new_in_version_3(key, model.settings)},
        digests={name: digest for name, digest in model.digests.items() if name not in DECISION_FILES},
        engine_files=files and {name: without_later_pins(held) for name, held in files.items()},
    )


def _as_version_1(locked: Surface, actual: Surface) -> tuple[Surface, list[str]]:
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


def _coverage_note(lock: Lock, model: Surface, left_out: list[str]) -> tuple[str, ...]:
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


def as_version_1_found(models: Sequence[Model], source: str) -> list[Model]:
    """Release 0.1 found a folder's own model, and GGUF files outside hidden folders."""

    def was_found(model: Model) -> bool:
        place = relative(model.source, source)
        return place == "." or (place.lower().endswith(".gguf") and not (place.startswith(".") and "/" in place))

    found = list(filter(was_found, models))
    later = {model.source: NOTHING for model in models if not was_found(model)}
    if not (found and later):
        return list(models)
    # Named among the engine files, they appear in the note on what the lock does not cover.
    return [
        replace(m, engine_files={**(m.engine_files or {}), **later}) if isinstance(m, Surface) else m for m in found
    ]
