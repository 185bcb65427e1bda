"""The models that a commit's files belong to, for a pre-commit hook."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from chatproof.model.surface import Surface
from chatproof.sources import NoTemplate, Unreadable, read_models
from chatproof.sources.engine_files import is_engine_file, is_modelfile
from chatproof.sources.folder_templates import TEMPLATE_SUFFIXES
from chatproof.sources.search import MODEL_FILES, TEMPLATE_FOLDERS, is_model_folder, models_in
from chatproof.sources.store import LocalFolder


def changed_models(files: Iterable[str]) -> Iterator[Surface | Unreadable]:
    """A file that is part of a model stands for that model. One that turns out to hold no prompt text is skipped."""
    for source, is_folder in dict.fromkeys(map(_model_of, filter(_can_hold_a_prompt, files))):
        for model in models_in(LocalFolder(Path(source)), deep=False) if is_folder else read_models(source):
            if model.shapes_a_prompt if isinstance(model, Surface) else not isinstance(model, NoTemplate):
                yield model


def _can_hold_a_prompt(file: str) -> bool:
    """The hook's pattern also matches a page about Modelfiles, such as Modelfile.md."""
    name = os.path.basename(file).lower()
    is_template = name.endswith((*TEMPLATE_SUFFIXES, ".gguf"))
    return is_modelfile(name) or is_template or not name.startswith("modelfile")


def _model_of(file: str) -> tuple[str, bool]:
    """What to read for this file, and whether that is its folder."""
    path = Path(file)
    if not os.path.isfile(path) or is_modelfile(path.name) or path.name == "system":
        return file, False
    if path.parent.name in TEMPLATE_FOLDERS and is_model_folder(os.listdir(path.parent.parent)):
        return str(path.parent.parent), True
    if path.name.lower() in (*MODEL_FILES, "special_tokens_map.json") or is_engine_file(path.name):
        return str(path.parent), True
    return file, False
