"""Lines up two Surfaces whose sources show different things of Ollama, llama.cpp and LM Studio."""

from dataclasses import replace
from typing import Any, NamedTuple

from chatproof.model.surface import NOTHING, Surface
from chatproof.sources.engine_files import OLLAMA_FILES, is_modelfile, split_engine_files
from chatproof.sources.engines import OLLAMA
from chatproof.sources.ollama_parts import GO_TEMPLATE, PARAMETER, PLACEHOLDER, ROUTING, shapes_the_prompt


class Aligned(NamedTuple):
    expected: Surface
    actual: Surface
    #: What each side's engine files hold, where those are compared one for one.
    files: tuple[Surface, Surface] | None = None
    skipped: tuple[str, ...] = ()


def is_ollamas(surface: Surface) -> bool:
    if surface.kind == "server":
        return surface.engine == OLLAMA or any(OLLAMA in template.used_by for template in surface.templates)
    return surface.kind in ("ollama", "modelfile")


def aligned(expected: Surface, actual: Surface) -> Aligned:
    if is_ollamas(expected) and actual.engine_files:
        return Aligned(expected, _as_ollama_builds(actual, keep_the_rest=True))
    if is_ollamas(actual) or actual.kind in ("server", "template"):
        # An engine shows the outcome of the files, so their templates count as reviewed copies.
        return Aligned(_as_ollama_builds(expected, keep_the_rest=False), _without_placeholder(expected, actual))
    (old, old_files), (new, new_files) = split_engine_files(expected), split_engine_files(actual)
    if actual.engine_files is not None:
        return Aligned(old, new, (old_files, new_files))
    unseen = [f"{name}, as only a search of the whole folder reads it" for name in expected.engine_files or ()]
    return Aligned(old, new, skipped=tuple(unseen))


def _as_ollama_builds(surface: Surface, keep_the_rest: bool) -> Surface:
    """With what the folder gives Ollama under the names that the store uses."""
    if not surface.engine_files:
        return surface
    files = list(filter(is_modelfile, surface.engine_files))[:1] or [*OLLAMA_FILES]
    injected, settings, rest = dict(surface.injected), dict(surface.settings), {}
    for name, held in surface.engine_files.items():
        if name in files:
            injected |= held.injected
            settings |= held.settings
        rest[name] = held if keep_the_rest and name not in files else NOTHING
    return replace(surface, injected=injected, settings=settings, engine_files=rest)


def _without_placeholder(expected: Surface, actual: Surface) -> Surface:
    """A running Ollama shows a stand-in for a model that has no Go template."""
    if actual.kind == "server" and expected.kind in ("ollama", "modelfile") and GO_TEMPLATE not in expected.names:
        return replace(actual, templates=tuple(t for t in actual.templates if t.text != PLACEHOLDER))
    return actual


def ollama_settings(expected: Surface, actual: Surface) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """Each side's settings that the other can show too, and the names of those that it cannot."""
    sides = [{key: value for key, value in s.settings.items() if shapes_the_prompt(key)} for s in (expected, actual)]
    old, new = sides
    unseen = [key for key in old if not _would_show(actual, key)] + [k for k in new if not _would_show(expected, k)]
    old, new = ({key: value for key, value in side.items() if key not in unseen} for side in sides)
    return old, new, unseen


def _would_show(surface: Surface, setting: str) -> bool:
    if setting in ROUTING or setting in surface.settings:
        return True
    if surface.kind == "modelfile" or any(map(is_modelfile, surface.engine_files or ())):
        return setting != PARAMETER + "stop"  # `ollama create` adds stop strings for a template that it recognises.
    return is_ollamas(surface)
