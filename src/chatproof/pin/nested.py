"""Other models inside a model's folder, such as checkpoints, an ONNX export or a GGUF.

One lock holds one Surface. So that these are not left open, it pins each of them by a digest.
"""

from collections.abc import Callable, Sequence

from chatproof.model.surface import Surface, digest_of
from chatproof.sources.addresses import relative
from chatproof.sources.engine_files import add_engine_files, split_engine_files


def place_inside(outer: Surface, model: Surface) -> str | None:
    """Where `model` lies below the folder of `outer`, if it does. A GGUF there is a quantisation, and has to agree."""
    if outer.engine_files is None or model.kind == "gguf" or outer.home in (None, model.home):
        return None
    place = relative(model.source, outer.home or "")
    return None if place.startswith("../") or "://" in place else place


def with_nested(
    models: Sequence[Surface], nested: Sequence[Surface], as_recorded: Callable[[Surface], Surface] = lambda same: same
) -> list[Surface]:
    """`models` less the nested ones, each with a digest of every nested one."""
    digests = {
        place_inside(models[0], model) or "": Surface("", "config", (), digests={"the model": _digest(model)})
        for model in map(as_recorded, nested)
    }
    outer = [model for model in models if not any(model is each for each in nested)]
    return [add_engine_files(model, digests) if digests else model for model in outer]


def format_digest(model: Surface) -> str:
    """Leaves out the files around the model, which all of its formats share and which are pinned by themselves."""
    return digest_of([_digest(split_engine_files(model)[0]), model.trailing_bytes])


def _digest(model: Surface) -> str:
    model = model.flattened()
    templates = sorted((template.name, template.file, template.sha256) for template in model.templates)
    return digest_of([templates, model.variables, model.injected_texts, model.settings, model.tokens, model.digests])
