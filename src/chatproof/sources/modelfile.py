"""A Modelfile as a Surface: what `ollama create` would make of it."""

import os
import posixpath
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from chatproof.model.surface import Surface, Template
from chatproof.sources.folder import folder_surface
from chatproof.sources.gguf import read_gguf
from chatproof.sources.modelfile_format import parse_modelfile
from chatproof.sources.ollama import as_ollama_serves
from chatproof.sources.ollama_parts import GO_TEMPLATE, PARSER, RENDERER, injected_text, shaping_parameters
from chatproof.sources.store import LocalFolder, Store
from chatproof.support import limits
from chatproof.support.errors import InputError

_HOLDS_NO_PROMPT = ("license", "requires", "draft")
_ONCE = ("template", "system", "renderer", "parser")
_REPEATED = ("model", "message", "adapter", "capability", "stop")


def read_modelfile(store: Store, name: str, *, in_search: bool = False) -> Surface:
    """With the tokenizer and the Jinja templates of the file or folder that FROM names, where that is at hand.

    `in_search` leaves out a model that a search of this folder reads by itself.
    """
    label = store.label(name)
    last: dict[str, str] = {}
    every: dict[str, list[str]] = {command: [] for command in _REPEATED}
    for command in parse_modelfile(store.read(name, limits.CONFIG_BYTES), label):
        if command.name in _REPEATED:
            every[command.name].append(command.value)
        elif command.name not in _HOLDS_NO_PROMPT:
            last[command.name] = command.value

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
    go = Template(GO_TEMPLATE, last["template"], label, "TEMPLATE", "go") if last.get("template") else None
    origins = [origin for origin in every["model"] if not (in_search and _is_found_by_search(store, origin))]
    base = replace(_base(store, origins, label), source=label, kind="modelfile")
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
        if (model := _read_origin(store, origin)) is None:
            absent.append(origin)
        elif model.templates or model.tokens is not None:  # A projector has neither.
            found[model.source] = model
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


def _read_origin(store: Store, origin: str) -> Surface | None:
    if isinstance(store, LocalFolder):
        path = Path(store.label(os.path.expanduser(origin)))
        if os.path.isdir(path):
            return folder_surface(LocalFolder(path))
        return read_gguf(LocalFolder(path.parent), path.name) if os.path.exists(path) else None
    # In a repository, a path means something only if it stays inside.
    folder, name = posixpath.split(posixpath.normpath(origin))
    inner = store.inside(folder + "/" if folder else "")
    if name == ".":
        return folder_surface(inner)
    return read_gguf(inner, name) if name in inner.names else None
