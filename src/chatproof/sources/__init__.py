"""Turns a SOURCE into Surfaces. Nothing here loads weights, imports model code or runs a template.

Each kind of source has its reader imported when it is first needed, so that `check` starts fast.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from chatproof.model.surface import Surface
from chatproof.sources.addresses import is_server
from chatproof.sources.config import config_surface
from chatproof.sources.engine_files import is_engine_file, read_engine_file, split_engine_files, without_weights
from chatproof.sources.errors import Missing, all_read
from chatproof.sources.errors import NoTemplate as NoTemplate
from chatproof.sources.errors import Unreadable as Unreadable
from chatproof.sources.folder_templates import TEMPLATE_SUFFIXES, read_template_file
from chatproof.sources.store import LocalFolder, Store
from chatproof.support import limits
from chatproof.support.errors import InputError, some_of
from chatproof.support.files import StrPath, parse_object

if TYPE_CHECKING:
    from chatproof.sources.folder import TokenizerFiles


def read_models(source: StrPath) -> Iterator[Surface | Unreadable]:
    """Each model in `source`. A bad one is yielded as an error, so that it does not hide the others."""
    try:
        for model in _models(os.fspath(source)):
            yield _no_template(model) if isinstance(model, Surface) and not model.shapes_a_prompt else model
    except InputError as error:
        yield error if isinstance(error, Unreadable) else Unreadable(os.fspath(source), str(error))


def read_all(source: StrPath) -> list[Surface]:
    return list(all_read(read_models(source)))


def read_tokenizer(source: StrPath, for_lock: bool = True) -> "tuple[Surface, TokenizerFiles | None]":
    """One model's Surface with its parsed tokenizer.json, if any. That file's digests are made only `for_lock`."""
    from chatproof.sources.folder import read_folder

    address = os.fspath(source)
    if address.startswith("hf://") or os.path.isdir(address):
        store, file, revision = _locate(address)
        if not file:
            surface, tokenizer = read_folder(store, for_lock)
            if surface.templates or tokenizer:
                return replace(surface, revision=revision), tokenizer
    models = _models(address)
    model = next(all_read(models))
    if model.kind == "folder" and model.tokens is not None:  # It lies deeper in the folder.
        if others := list(models):
            sources = some_of([each.source for each in (model, *others)])
            raise InputError(f"{address}: holds several models ({sources}); name one of them")
        return read_tokenizer(model.source, for_lock)
    return model, None


def source_of(model: Surface) -> str:
    """What to read in order to render this model again. That is its folder if only a file there holds a template."""
    own, _ = split_engine_files(model)
    return model.home if model.home and model.engine_files and not own.templates else model.source


def _no_template(model: Surface) -> Unreadable:
    return NoTemplate(
        model.source,
        f"{model.source}: no chat template found, so there is nothing to examine; "
        "name an instruct model, or the template file that you serve it with",
    )


def _models(address: str) -> Iterator[Surface | Unreadable]:
    if is_server(address):
        from chatproof.sources.server import served_models

        yield from served_models(address)
    elif address.startswith("ollama:"):
        from chatproof.sources.ollama import read_ollama

        yield read_ollama(address)
    else:
        from chatproof.sources.search import models_in

        store, file, revision = _locate(address)
        for model in [_read_file(store, file)] if file else models_in(store):
            if isinstance(model, Surface):
                model = replace(model, revision=revision, unread=(*model.unread, *store.unread))
            yield model


def _locate(address: str) -> tuple[Store, str, str | None]:
    """The folder, the file that is named in it if any, and the Hub commit if any."""
    if address.startswith("hf://"):
        from chatproof.sources.hub import open_address

        repository, file = open_address(address)
        if file and not repository.has_file(file) and not Path(file).suffix:
            repository.folder, file = file + "/", ""
        folder, _, name = file.rpartition("/")
        return repository.inside(folder + "/") if folder else repository, name, repository.commit
    if os.path.isdir(address):
        return LocalFolder(Path(address)), "", None
    if not os.path.lexists(address):
        looks_like_repo = re.fullmatch(r"\w[\w.-]*/[\w.-]+", address)
        remedy = f"for a Hub repository, write hf://{address}" if looks_like_repo else "check the path"
        raise Missing(address, f"{address}: no such file or folder; {remedy}")
    return LocalFolder(Path(address).parent), Path(address).name, None


def _read_file(store: Store, name: str) -> Surface:
    label, suffix = store.label(name), Path(name).suffix.lower()
    if suffix in TEMPLATE_SUFFIXES or name == "template":
        template = replace(read_template_file(store, name), file="")
        return Surface(
            label, "template", (replace(template, language="go") if suffix in (".gotmpl", "") else template,)
        )
    if is_engine_file(name):
        model = read_engine_file(store, name)
        return model if model.kind == "modelfile" else without_weights(model)
    if suffix == ".json":
        return config_surface(parse_object(store.read(name, limits.CONFIG_BYTES), label), label)
    if suffix != ".gguf":
        # Caches store a GGUF under its digest, with no extension.
        with store.open(name)[0] as stream:
            if stream.read(4) != b"GGUF":
                raise InputError(
                    f"{label}: unknown kind of file; name a .gguf, .jinja, .jinja2, .j2, .gotmpl or .json file, "
                    "a Modelfile, or a model folder"
                )
    from chatproof.sources.gguf import read_gguf

    model = read_gguf(store, name)
    return replace(model, unread=(*model.unread, *_beside(store)))


def _beside(store: Store) -> tuple[str, ...]:
    """What an engine might add to a GGUF from the files around it."""
    try:
        files = sorted(filter(is_engine_file, next(store.walk()).files))
    except InputError:
        return ()  # A file can be readable in a folder that cannot be listed.
    return (f"the files beside it ({some_of(files)}); name the folder to read them",) if files else ()
