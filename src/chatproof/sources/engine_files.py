"""Files beside the weights from which Ollama, llama.cpp or LM Studio take prompt text.

In a folder's Surface, whatever comes from such a file has `(in FILE)` after its name.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from chatproof.model.surface import Surface, Template
from chatproof.sources.engines import OLLAMA
from chatproof.sources.ollama_parts import GO_TEMPLATE, shaping_parameters
from chatproof.sources.store import Store
from chatproof.support import limits
from chatproof.support.files import decode, parse_object

#: `ollama run hf.co/…` takes these from the repository.
OLLAMA_FILES = ("template", "system", "params")
PRESET, MODEL_YAML = "preset.ini", "model.yaml"
# Pages and programs about Modelfiles, and files of other kinds.
_NOT_A_MODELFILE = "md mdx rst html py pyc go js ts rs sh json gguf png jinja jinja2 j2 gotmpl".split()


def is_modelfile(name: str) -> bool:
    """`Modelfile`, and the names that people give to several: `Modelfile.q4`, `Modelfile-chat`, `a.modelfile`."""
    name = name.lower()
    extension = name.rpartition(".")[2]
    has_prefix = name.startswith(("modelfile.", "modelfile-", "modelfile_"))
    return extension == "modelfile" or (has_prefix and extension not in _NOT_A_MODELFILE)


def is_engine_file(name: str) -> bool:
    return name.lower() in (*OLLAMA_FILES, PRESET, MODEL_YAML) or is_modelfile(name)


def read_engine_file(store: Store, name: str, *, in_search: bool = False) -> Surface:
    """What one file says, under plain names. `in_search` says that the models around it are being read too."""
    label, kind = store.label(name), name.lower()
    if is_modelfile(name):
        from chatproof.sources.modelfile import read_modelfile

        return read_modelfile(store, name, in_search=in_search)
    if kind in (PRESET, MODEL_YAML):
        from chatproof.sources.presets import read_model_yaml, read_preset

        return read_preset(store, name) if kind == PRESET else read_model_yaml(store, name)
    data = store.read(name, limits.TEMPLATE_BYTES)
    if kind == "params":
        return Surface(label, "config", (), settings=shaping_parameters(parse_object(data, label)))
    text = decode(data, label, "utf-8")
    if kind == "system":
        return Surface(label, "config", (), injected={"system": text} if text else {})
    return Surface(label, "config", (Template(GO_TEMPLATE, text, label, "", "go", (OLLAMA,)),))


def without_weights(files: Surface) -> Surface:
    """Engine files that were read apart from their model. If they hold no template, that model's is used."""
    if files.templates:
        return files
    elsewhere = "the template of the model that these settings are for"
    return replace(files, rendered_by=elsewhere, unread=(*files.unread, elsewhere))


def add_engine_files(model: Surface, files: Mapping[str, Surface]) -> Surface:
    """`model`, and what each of `files` adds to it."""
    model = replace(model, engine_files=(*(model.engine_files or ()), *files))
    for name, part in files.items():
        templates = (replace(t, file=_in_file(t.file, name) if t.file else name) for t in part.templates)
        model = replace(
            model,
            templates=(*model.templates, *templates),
            injected={**model.injected, **_all_in_file(part.injected, name)},
            settings={**model.settings, **_all_in_file(part.settings, name)},
            digests={**model.digests, **_all_in_file(part.digests, name)},
            unread=tuple(dict.fromkeys((*model.unread, *part.unread))),
            rendered_by=model.rendered_by or part.rendered_by,
        )
    return model


def _in_file(key: str, file: str) -> str:
    return f"{key} (in {file})"


def _all_in_file(values: Mapping[str, Any], file: str) -> dict[str, Any]:
    return {_in_file(key, file): value for key, value in values.items()}


def from_files(values: Mapping[str, Any], files: Iterable[str]) -> dict[str, Any]:
    """The values that come from these files, under their plain names."""
    endings = [_in_file("", file) for file in files]
    return {key.removesuffix(end): value for end in endings for key, value in values.items() if key.endswith(end)}


def split_engine_files(model: Surface) -> tuple[Surface, Surface]:
    """The model without its engine files, and what those files add."""
    files = model.engine_files or ()
    endings = tuple(_in_file("", file) for file in files)

    def part(base: Surface, from_a_file: bool) -> Surface:
        def chosen(values: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in values.items() if key.endswith(endings) == from_a_file}

        return replace(
            base,
            templates=tuple(t for t in model.templates if (t.file in files or t.file.endswith(endings)) == from_a_file),
            injected=chosen(model.injected),
            settings=chosen(model.settings),
            digests=chosen(model.digests),
        )

    return part(replace(model, engine_files=None), False), part(Surface(model.source, "config", ()), True)
