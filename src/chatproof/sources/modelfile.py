"""A Modelfile as a Surface: what `ollama create` would make of it."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from chatproof.model.surface import Surface, Template, digest_of
from chatproof.sources.folder import folder_surface
from chatproof.sources.gguf import read_gguf, shards_of
from chatproof.sources.modelfile_format import parse_modelfile
from chatproof.sources.ollama import as_ollama_serves
from chatproof.sources.ollama_parts import GO_TEMPLATE, PARSER, RENDERER, injected_text, shaping_parameters
from chatproof.sources.store import LocalFolder, Store
from chatproof.support import limits
from chatproof.support.errors import InputError

_HOLDS_NO_PROMPT = ("license", "requires", "draft")
_CONVERTED_WEIGHTS = re.compile(r"(?:model|consolidated).*\.safetensors|pytorch_model.*\.bin|consolidated.*\.pth")
_ONCE = ("template", "system", "renderer", "parser")
_REPEATED = ("model", "message", "adapter", "capability", "stop")


def read_modelfile(store: Store, name: str, *, in_search: bool = False) -> Surface:
    """With the tokenizer and the Jinja templates of the file or folder that FROM names, where that is at hand.

    `in_search` leaves out a model that a search of this folder reads by itself.
    """
    label = store.label(name)
    last: dict[str, str] = {}
    last_template = None
    every: dict[str, list[str]] = {command: [] for command in _REPEATED}
    for command in parse_modelfile(store.read(name, limits.CONFIG_BYTES), label):
        if command.name in _REPEATED:
            every[command.name].append(command.value)
        elif command.name not in _HOLDS_NO_PROMPT:
            last[command.name] = command.value
            if command.name == "template":
                last_template = command

    parameters = {key: _typed(value) for key, value in last.items() if key not in _ONCE}
    settings = {
        RENDERER: last.get("renderer"),
        PARSER: last.get("parser"),
        "ollama adapters": every["adapter"],
        "ollama capabilities": every["capability"],
        **shaping_parameters({**parameters, "stop": every["stop"]}),
    }
    settings = {key: value for key, value in settings.items() if value not in (None, "", [])}
    messages = [dict(zip(("role", "content"), text.split(": ", 1), strict=False)) for text in every["message"]]
    go = None
    if last_template and last_template.value:
        go = Template(GO_TEMPLATE, last_template.value, label, "TEMPLATE", "go", text_before=last_template.text_before)
    origins = [origin for origin in every["model"] if not (in_search and _is_found_by_search(store, origin))]
    base = replace(_base(store, origins, label), source=label, kind="modelfile")
    if beside := [m for origin in every["model"] if origin not in origins for m in _read_origin(store, origin)]:
        # The folder may hold models that differ, so it matters which is named. Its file name does not.
        templates = sorted({(t.name, t.sha256) for model in beside for t in model.templates})
        base = replace(base, digests={**base.digests, "the templates of FROM": digest_of(templates)})
    if go:
        base = replace(base, rendered_by=None)
    return as_ollama_serves(base, go, injected_text(last.get("system"), messages, label), settings)


def _typed(value: str) -> Any:
    """Whole numbers as numbers, which is how the store keeps them."""
    return int(value) if value.isascii() and value.isdecimal() and len(value) < 19 else value


def _is_found_by_search(store: Store, origin: str) -> bool:
    if isinstance(store, LocalFolder):
        origin = os.path.relpath(store.label(os.path.expanduser(origin)), store.label())
    path = posixpath.normpath(origin)
    return path == "." or (path.lower().endswith(".gguf") and not path.startswith(".") and path in store.names)


def _base(store: Store, origins: Iterable[str], label: str) -> Surface:
    found: dict[str, Surface] = {}
    absent = []
    for origin in origins:
        if not (models := _read_origin(store, origin)):
            absent.append(origin)
        # A projector has neither templates nor tokens.
        found.update({model.source: model for model in models if model.templates or model.tokens is not None})
    if len(found) > 1:
        raise InputError(f"{label}: its FROM lines name several language models; keep one")
    base = next(iter(found.values()), Surface(label, "modelfile", ()))
    if not absent:
        return base
    # The name is pinned, and not looked up in the store, so that the lock is the same on every machine.
    inherited = f"the model that FROM names ({', '.join(absent)}), whose template and system prompt it can inherit"
    return replace(
        base,
        settings={**base.settings, "ollama FROM": absent},
        unread=(*base.unread, inherited),
        rendered_by=None if base.templates else inherited,
    )


def _read_origin(store: Store, origin: str) -> list[Surface]:
    """The models at that path, or none if it is not at hand."""
    if isinstance(store, LocalFolder):
        path = Path(store.label(os.path.expanduser(origin)))
        if os.path.isdir(path):
            return _read_folder(LocalFolder(path))
        return [read_gguf(LocalFolder(path.parent), path.name)] if os.path.exists(path) else []
    # In a repository, a path means something only if it stays inside.
    inner = store.inside(posixpath.normpath(origin) + "/")
    if inner.names:
        return _read_folder(inner)
    folder, name = posixpath.split(posixpath.normpath(origin))
    inner = store.inside(folder + "/" if folder else "")
    return [read_gguf(inner, name)] if name in inner.names else []


def _read_folder(store: Store) -> list[Surface]:
    """Ollama converts a folder's safetensors or PyTorch weights. If it has none, Ollama takes its GGUF files."""
    names = [name for name in store.names if "/" not in name]
    ggufs = sorted({shards_of(name)[0] for name in names if name.endswith(".gguf")})
    if not ggufs or any(_CONVERTED_WEIGHTS.fullmatch(name) for name in names):
        return [folder_surface(store)]
    return [read_gguf(store, name) for name in ggufs]
