"""Files beside the weights from which Ollama, llama.cpp or LM Studio take prompt text."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from chatproof.model.surface import Injected, Surface, Template, in_file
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
        return Surface(label, "config", (), injected={"system": Injected(text)} if text else {})
    return Surface(label, "config", (Template(GO_TEMPLATE, text, label, "", "go", (OLLAMA,)),))


def without_weights(files: Surface) -> Surface:
    """Engine files that were read apart from their model. If they hold no template, that model's is used."""
    if files.templates:
        return files
    elsewhere = "the template of the model that these settings are for"
    return replace(files, rendered_by=elsewhere, unread=(*files.unread, elsewhere))


def add_engine_files(model: Surface, files: Mapping[str, Surface]) -> Surface:
    """`model`, and what each of `files` adds to it."""
    held = dict(model.engine_files or {})
    for name, part in files.items():
        flat = part.flattened()
        held[name] = Surface(name, "config", (), injected=flat.injected, settings=flat.settings, digests=flat.digests)
        templates = (
            replace(t, file=in_file(t.file, name) if t.file else name, engine_file=name) for t in part.templates
        )
        model = replace(
            model,
            templates=(*model.templates, *templates),
            unread=tuple(dict.fromkeys((*model.unread, *part.unread))),
            rendered_by=model.rendered_by or part.rendered_by,
        )
    return replace(model, engine_files=held)


def without_files(model: Surface, names: Collection[str]) -> Surface:
    return replace(
        model,
        templates=tuple(template for template in model.templates if template.engine_file not in names),
        engine_files={name: held for name, held in (model.engine_files or {}).items() if name not in names},
    )


def split_engine_files(model: Surface) -> tuple[Surface, Surface]:
    """The model without its engine files, and what those files add."""
    files = model.engine_files or {}
    theirs = tuple(template for template in model.templates if template.engine_file in files)
    own = replace(without_files(model, files), engine_files=None)
    return own, Surface(model.source, "config", theirs, engine_files=files).flattened()
