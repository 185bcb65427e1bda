"""Finds every model in a folder, at any depth. What it does not examine, it lists."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from chatproof.model.surface import Surface
from chatproof.sources.engine_files import (
    add_engine_files,
    is_engine_file,
    is_modelfile,
    read_engine_file,
    without_weights,
)
from chatproof.sources.errors import Model, Unreadable
from chatproof.sources.folder import folder_surface
from chatproof.sources.folder_templates import TEMPLATE_SUFFIXES
from chatproof.sources.other_models import unread_models
from chatproof.sources.store import Listing, Store, is_python_environment
from chatproof.support import limits
from chatproof.support.errors import InputError, some_of

TEMPLATE_FOLDERS = ("additional_chat_templates", "chat_templates")
MODEL_FILES = (
    "chat_template.jinja", "chat_template.json", "tokenizer.json", "tokenizer_config.json", "processor_config.json",
    "tekken.json",
)  # fmt: skip
# Files that ship beside a language model and hold no tokenizer: projectors and importance matrices.
_COMPANIONS = ("mmproj", "imatrix")
_WEIGHTS = (".safetensors", ".bin", ".pth", ".onnx")


class _Folder:
    def __init__(self, store: Store, listing: Listing) -> None:
        self.store, self.listing = store, listing
        self.models: list[Model] = []
        #: What each of its engine files says, and whether some model has taken them on.
        self.files: dict[str, Surface] = {}
        self.files_are_used = False


def models_in(store: Store, *, deep: bool = True) -> list[Model]:
    listings = sorted(store.walk()) if deep else [next(store.walk())]
    unread = [f"the Python environment in {store.label(s.folder)}" for s in listings if is_python_environment(s)]
    folders = {s.folder: _Folder(store.inside(s.folder), s) for s in listings if not is_python_environment(s)}
    for folder in folders.values():
        _read_weights_and_tokenizers(folder)
    near_models = {path for inner, f in folders.items() if f.models for path in (inner, *_ancestors(inner))}
    if deep:
        near_models.add("")
    for path, folder in folders.items():  # A folder comes before those inside it.
        if path in near_models or _has_model_of_its_own(folder):
            _read_engine_files(folder)
        folder.models = [_with_files(model, folder, folders) for model in folder.models]
    for folder in folders.values():
        if folder.files and not folder.files_are_used:
            below = (m for path, f in folders.items() if path.startswith(folder.listing.folder) for m in f.models)
            folder.models += _files_alone(folder, any(isinstance(m, Surface) and m.kind == "gguf" for m in below))

    models = []
    for path, folder in folders.items():
        for model in folder.models:
            # A model can keep an encoder or a second tokenizer in a subfolder. No one chats with that.
            if _is_templateless_folder(model) and any(folders[above].models for above in _ancestors(path)):
                unread.append(f"the model in {model.source}, which has no chat template")
            else:
                models.append(model)
    if loose := [store.label(name) for name in _loose_templates(folders)]:
        unread.append(f"template files that belong to no model ({some_of(loose)}); name them to examine them")
    if others := list(unread_models(store, ((f.listing, bool(f.models)) for f in folders.values()))):
        unread.append(f"files that may be other models ({some_of(others)}); name a GGUF among them to examine it")
    return _with_unread(models or [Surface(store.label(), "folder", ())], unread)


def is_model_folder(names: Collection[str]) -> bool:
    """Whether a folder with these entries is one that Transformers would load."""
    has_weights = "config.json" in names and any(name.endswith(_WEIGHTS) for name in names)
    return has_weights or TEMPLATE_FOLDERS[0] in names or any(name.lower() in MODEL_FILES for name in names)


def _read_weights_and_tokenizers(folder: _Folder) -> None:
    store, listing = folder.store, folder.listing
    entries = (*listing.files, *listing.subfolders)
    ggufs = [name for name in entries if name.lower().endswith(".gguf")]
    if is_model_folder(entries) or not listing.folder:
        try:
            model = folder_surface(store)
        except InputError as error:
            folder.models.append(Unreadable(store.label(), str(error)))
        else:
            if model.templates or model.tokens is not None or (is_model_folder(entries) and not ggufs):
                folder.models.append(model)
    if ggufs:
        _read_ggufs(folder, ggufs)


def _read_ggufs(folder: _Folder, names: list[str]) -> None:
    from chatproof.sources.gguf import read_gguf, shards_of

    store = folder.store
    for name in sorted({shards_of(name)[0] for name in names}):
        try:
            model = read_gguf(store, name)
        except InputError as error:
            folder.models.append(Unreadable(store.label(name), str(error)))
        else:
            if model.templates or model.tokens is not None or not any(word in name.lower() for word in _COMPANIONS):
                folder.models.append(model)


def _has_model_of_its_own(folder: _Folder) -> bool:
    """Away from any weights, `system`, `params` and `model.yaml` are usually some other program's files."""
    for name in folder.listing.files:
        if is_modelfile(name) or name.lower() in ("template", "preset.ini"):
            return True
        if name.lower() == "model.yaml":
            try:
                return bool(re.search(rb"llm\.prediction|(?m:^base:)", folder.store.read(name, limits.CONFIG_BYTES)))
            except InputError:
                return True  # Reading it again reports the fault.
    return False


def _read_engine_files(folder: _Folder) -> None:
    for name in filter(is_engine_file, folder.listing.files):
        try:
            folder.files[name] = read_engine_file(folder.store, name, in_search=True)
        except InputError as error:
            folder.models.append(Unreadable(folder.store.label(name), str(error)))


def _ancestors(path: str) -> Iterator[str]:
    """The folders above `path`, with the nearest first."""
    while path:
        path = path[: path.rfind("/", 0, -1) + 1]
        yield path


def _with_files(model: Model, folder: _Folder, folders: dict[str, _Folder]) -> Model:
    if isinstance(model, Unreadable):
        return model
    home = folder
    if model.kind == "gguf" and not folder.files:
        # A repository keeps its quantisations in subfolders, and the files that apply to all of them at the top.
        home = next((folders[above] for above in _ancestors(folder.listing.folder) if folders[above].files), folder)
    home.files_are_used = True
    try:
        return replace(add_engine_files(model, home.files), home=home.store.label())
    except InputError as error:
        return Unreadable(model.source, str(error))


def _files_alone(folder: _Folder, is_above_a_gguf: bool) -> Iterator[Model]:
    """With no weights to belong to, each Modelfile is a model, and the other files together are one."""
    store = folder.store
    for name in filter(is_modelfile, folder.files):
        try:
            yield replace(read_engine_file(store, name), home=store.label())
        except InputError as error:
            yield Unreadable(store.label(name), str(error))
    others = {name: part for name, part in folder.files.items() if not is_modelfile(name)}
    if any(p.templates or p.injected or p.unread or (p.settings and is_above_a_gguf) for p in others.values()):
        yield without_weights(add_engine_files(Surface(store.label(), "folder", (), home=store.label()), others))


def _is_templateless_folder(model: Model) -> bool:
    return isinstance(model, Surface) and model.kind == "folder" and not model.shapes_a_prompt


def _loose_templates(folders: dict[str, _Folder]) -> Iterator[str]:
    models = [(f.store, m) for f in folders.values() for m in f.models if isinstance(m, Surface)]
    read = {t.source for _, model in models for t in model.templates}
    read |= {store.label(name) for store, model in models for name in model.digests}
    for path, folder in folders.items():
        for name in folder.listing.files:
            if name.lower().endswith(TEMPLATE_SUFFIXES) and folder.store.label(name) not in read:
                yield path + name


def _with_unread(models: list[Model], unread: list[str]) -> list[Model]:
    """The first model that was read reports what the search left out."""
    for index, model in enumerate(models):
        if isinstance(model, Surface) and model.shapes_a_prompt:
            models[index] = replace(model, unread=(*model.unread, *unread))
            break
    return models
