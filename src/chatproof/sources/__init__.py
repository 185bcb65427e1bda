"""Turns a SOURCE into Surfaces. Nothing here loads weights, imports model code or runs a template."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from chatproof.model.surface import Surface
from chatproof.sources.config import config_surface
from chatproof.sources.folder import TokenizerFiles, read_folder
from chatproof.sources.folder_templates import read_template_file
from chatproof.sources.gguf import read_gguf, shards_of
from chatproof.sources.store import LocalFolder, Store
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import StrPath, parse_object

# Files that ship beside a language model and hold no tokenizer: projectors and importance matrices.
_COMPANION = re.compile(r"mmproj|imatrix", re.IGNORECASE)


class Unreadable(InputError):
    """One model of a source could not be read."""

    def __init__(self, source: str, message: str) -> None:
        super().__init__(message)
        self.source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, str(self))


class NoTemplate(Unreadable):
    """The model was read and has no chat template."""


def read_models(source: StrPath) -> Iterator[Surface | Unreadable]:
    """Each model in `source`. A bad one is yielded as an error, so that it does not hide the others."""
    try:
        for model in _models(os.fspath(source)):
            yield _no_template(model) if isinstance(model, Surface) and not model.templates else model
    except InputError as error:
        yield Unreadable(os.fspath(source), str(error))


def read_all(source: StrPath) -> list[Surface]:
    models = []
    for model in read_models(source):
        if isinstance(model, Unreadable):
            raise model
        models.append(model)
    return models


def read_tokenizer(source: StrPath) -> tuple[Surface, TokenizerFiles | None]:
    """One model's Surface with its parsed tokenizer.json, where the source has one."""
    address = os.fspath(source)
    if address.startswith("hf://") or os.path.isdir(address):
        store, file, revision = _locate(address)
        if not file:
            surface, tokenizer = read_folder(store)
            if surface.templates or tokenizer:
                return replace(surface, revision=revision), tokenizer
    model = next(_models(address))
    if isinstance(model, Unreadable):
        raise model
    return model, None


def _no_template(model: Surface) -> Unreadable:
    return NoTemplate(
        model.source,
        f"{model.source}: no chat template found, so there is nothing to examine; "
        "name an instruct model, or the template file that you serve it with",
    )


def _models(address: str) -> Iterator[Surface | Unreadable]:
    if address.startswith(("http://", "https://")):
        from chatproof.sources.server import read_server

        yield from read_server(address)
    elif address.startswith("ollama:"):
        from chatproof.sources.ollama import read_ollama

        yield read_ollama(address)
    else:
        store, file, revision = _locate(address)
        for model in [_read_file(store, file)] if file else _models_in(store):
            yield replace(model, revision=revision) if isinstance(model, Surface) else model


def _locate(address: str) -> tuple[Store, str, str | None]:
    """The folder, the file that is named in it if any, and the Hub commit if any."""
    if address.startswith("hf://"):
        from chatproof.sources.hub import open_address

        repository, file = open_address(address)
        if file and not repository.has_file(file) and not Path(file).suffix:
            repository.folder, file = file + "/", ""
        return repository, file, repository.commit
    if os.path.isdir(address):
        return LocalFolder(Path(address)), "", None
    if not os.path.lexists(address):
        looks_like_repo = re.fullmatch(r"\w[\w.-]*/[\w.-]+", address)
        remedy = f"for a Hub repository, write hf://{address}" if looks_like_repo else "check the path"
        raise InputError(f"{address}: no such file or folder; {remedy}")
    return LocalFolder(Path(address).parent), Path(address).name, None


def _read_file(store: Store, name: str) -> Surface:
    label, suffix = store.label(name), Path(name).suffix.lower()
    if suffix in (".jinja", ".jinja2", ".j2"):
        return Surface(label, "template", (replace(read_template_file(store, name), file=""),))
    if suffix == ".gotmpl":
        return Surface(label, "template", (replace(read_template_file(store, name), file="", language="go"),))
    if suffix == ".json":
        return config_surface(parse_object(store.read(name, limits.CONFIG_BYTES), label), label)
    if suffix != ".gguf":
        # Caches store a GGUF under its digest, with no extension.
        with store.open(name)[0] as stream:
            if stream.read(4) != b"GGUF":
                raise InputError(
                    f"{label}: unknown kind of file; name a .gguf, .jinja, .jinja2, .j2 or .json file, "
                    "or a model folder"
                )
    return read_gguf(store, name)


def _models_in(store: Store) -> Iterator[Surface | Unreadable]:
    ggufs = sorted({shards_of(name)[0] for name in store.names if name.lower().endswith(".gguf")})
    models: list[Surface | Unreadable] = []
    try:
        folder, _ = read_folder(store)
        if folder.templates or not ggufs or folder.tokens is not None:
            models.append(folder)
    except InputError as error:
        models.append(Unreadable(store.label(), str(error)))
    for name in ggufs:
        try:
            model = read_gguf(store, name)
        except InputError as error:
            models.append(Unreadable(store.label(name), str(error)))
        else:
            if model.templates or model.tokens is not None or not _COMPANION.search(name):
                models.append(model)
    yield from models or [folder]
