"""Checks sources against a lock. This imports no Jinja, so that `check` starts fast."""

from dataclasses import replace
from typing import Any

from chatproof.model.surface import Surface
from chatproof.pin.compare import Comparison, compare, raise_on_drift
from chatproof.pin.lockfile import Lock
from chatproof.pin.locks import Locks, lock_for
from chatproof.sources import read_all
from chatproof.sources.engines import TRANSFORMERS
from chatproof.sources.loaded import loaded_surface
from chatproof.support.errors import InputError
from chatproof.support.files import StrPath


def read_one(source: StrPath) -> Surface:
    """The model in `source`. Several quantisations are one model, as long as they agree."""
    first, *others = read_all(source)
    for other in others:
        if other.kind != first.kind:
            first = replace(
                first, unread=(*first.unread, f"the vocabulary in {other.source}, which needs its own lock")
            )
        if changes := compare(first, other).changes:
            raise InputError(f"{source}: holds models that differ ({other.source}: {changes[0]}); name one of them")
    return first


def against_lock(lock: Lock, model: Surface, template: str | None = None) -> Comparison:
    if template not in (None, lock.only or template) and lock.surface.kind != "template":
        raise InputError(f"the lock pins only template {lock.only!r}, not {template!r}; leave out --template")
    if lock.only is not None or (template is not None and lock.surface.kind == "template"):
        return compare(lock.surface, model, lock.only or template, template)
    return compare(lock.surface, model, template)


def check_source(source: StrPath, lock: StrPath | None = None, *, template: str | None = None) -> list[Comparison]:
    """Raises DriftError unless every model in `source` matches. The results say what was not compared."""
    locks = Locks(lock)
    return [
        raise_on_drift(against_lock(locks.require(model.source).lock, model, template)) for model in read_all(source)
    ]


def check_models(source: StrPath, lock: Lock, template: str | None = None) -> list[Comparison]:
    return [raise_on_drift(against_lock(lock, model, template)) for model in read_all(source)]


def check_tokenizer(tokenizer: Any, lock: StrPath | None = None) -> Comparison:
    """Raises DriftError unless a loaded Transformers tokenizer matches the lock."""
    loaded = loaded_surface(tokenizer)
    pinned = lock_for(loaded.source, lock)
    return raise_on_drift(against_lock(pinned, replace(loaded, source="the loaded tokenizer", engine=TRANSFORMERS)))
