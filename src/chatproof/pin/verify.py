"""Checks sources against a lock. This imports no Jinja, so that `check` starts fast."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from chatproof.model.surface import Surface
from chatproof.pin import older_locks
from chatproof.pin.compare import Comparison, compare, raise_on_drift
from chatproof.pin.lockfile import Lock
from chatproof.pin.locks import Locks, Pinned, lock_for
from chatproof.pin.nested import format_digest, place_inside, with_nested
from chatproof.sources import Unreadable, read_all, read_models
from chatproof.sources.addresses import canonical, folders_above
from chatproof.sources.engines import TRANSFORMERS
from chatproof.sources.errors import Missing, Model, all_read
from chatproof.sources.loaded import loaded_surface
from chatproof.support.errors import InputError
from chatproof.support.files import StrPath


class ModelsDiffer(InputError):
    """A source that was to be one model holds several."""


def read_one(source: StrPath) -> Surface:
    return as_one(source, read_all(source))


def as_one(source: StrPath, models: Sequence[Surface]) -> Surface:
    """The model in `source`. Several quantisations are one model, as long as they agree."""
    nested = [model for model in models if place_inside(models[0], model) and compare(models[0], model).changes]
    first, *others = with_nested(models, nested)
    unread = [f"the findings in {model.source}, which is pinned by a digest alone" for model in nested]
    for other in others:
        if changes := compare(first, other).changes:
            raise ModelsDiffer(
                f"{source}: holds models that differ ({other.source}: {changes[0]}); "
                "name one of them, or give each a lock with `chatproof lock -o chatproof.locks/`"
            )
    formats: dict[str, str] = {format_digest(other): other.kind for other in others if other.kind != first.kind}
    return replace(first, unread=(*first.unread, *unread), other_formats={**first.other_formats, **formats})


def against_lock(lock: Lock, model: Surface, template: str | None = None) -> Comparison:
    if template not in (None, lock.only or template) and lock.surface.kind != "template":
        raise InputError(f"the lock pins only template {lock.only!r}, not {template!r}; leave out --template")
    is_renamed = lock.only is not None or (template is not None and lock.surface.kind == "template")
    names = (lock.only or template, template) if is_renamed else (template, None)
    if lock.version > 2:
        return compare(lock.surface, model, *names)
    locked, actual, note = older_locks.as_it_saw(lock, model)
    comparison = compare(locked, actual, *names)
    return comparison if names[0] else replace(comparison, not_compared=(*comparison.not_compared, *note))


def as_locked(lock: Lock, source: str, models: Sequence[Model]) -> list[Model]:
    """The models that a search of `source` found, grouped as they were when the lock was made."""
    if lock.version == 1:
        return older_locks.as_version_1_found(models, source)
    read = [model for model in models if isinstance(model, Surface)]
    nested = [model for model in read if place_inside(read[0], model) in (lock.surface.engine_files or ())]
    outer = (
        with_nested(read, nested, older_locks.without_later_pins) if lock.version == 2 else with_nested(read, nested)
    )
    return [*outer, *(model for model in models if isinstance(model, Unreadable))]


def locked_models(sources: Sequence[str], locks: Locks) -> Iterator[tuple[Pinned, Surface] | Unreadable]:
    """Each model in `sources` with its lock. With no sources, the models that the locks record."""
    used: set[str] = set()
    for source in sources:
        yield from _with_locks(source, locks, used)
    if sources and not locks.is_folder:
        return
    # A model that has left a folder does not turn up in a search, so its lock has to ask for it.
    named = set(map(canonical, sources))
    waiting = [pinned for pinned in locks if not sources or named & {*folders_above(pinned.address)}]
    waiting = [pinned for pinned in waiting if pinned.path not in used]
    turns: dict[str, list[Pinned]] = {}
    for pinned in waiting:
        # One lock by itself would be held against every model in the folder.
        turns.setdefault(pinned.searched if locks.is_folder and not sources else pinned.address, []).append(pinned)
    for address, owners in turns.items():
        results = list(_with_locks(address, locks, used, owners))
        yield from results
        failed = {canonical(result.source) for result in results if isinstance(result, Unreadable)}
        for pinned in owners:
            if pinned.path not in used and failed.isdisjoint(folders_above(pinned.recorded)):
                gone = pinned.lock.surface.source
                yield Missing(gone, f"{gone}: is no longer in {address}; restore it, or delete {pinned.path}")


def _with_locks(
    source: str, locks: Locks, used: set[str], owners: Sequence[Pinned] | None = None
) -> Iterator[tuple[Pinned, Surface] | Unreadable]:
    """With `owners`, leaves out the models of other locks, which have a turn of their own."""
    groups: dict[str, tuple[Pinned, list[Model]]] = {}
    found = list(read_models(source))
    for model in found:
        try:
            pinned = locks.for_model(model, own_only=owners is not None and locks.is_folder)
        except InputError as error:
            yield model if isinstance(model, Unreadable) else Unreadable(model.source, str(error))
            continue
        if owners is None or any(pinned.path == owner.path for owner in owners):
            share = model if isinstance(model, Unreadable) else locks.share_of(model, pinned)
            groups.setdefault(pinned.path, (pinned, []))[1].append(share)
    used.update(groups)
    for pinned, models in groups.values():
        if isinstance(outer := models[0], Surface):  # It may pin a model inside it that also has a lock of its own.
            own, inside = {model.source for model in models}, pinned.lock.surface.engine_files or ()
            others = (model for model in found if isinstance(model, Surface) and model.source not in own)
            models += [model for model in others if place_inside(outer, model) in inside]
        for model in as_locked(pinned.lock, pinned.address if locks.is_folder else source, models):
            yield model if isinstance(model, Unreadable) else (pinned, model)


def check_source(source: StrPath, lock: StrPath | None = None, *, template: str | None = None) -> list[Comparison]:
    """Raises DriftError unless every model in `source` matches. The results say what was not compared."""
    results = all_read(locked_models([os.fspath(source)], Locks(lock)))
    return [raise_on_drift(against_lock(pinned.lock, model, template)) for pinned, model in results]


def check_models(source: StrPath, lock: Lock, template: str | None = None) -> list[Comparison]:
    models = all_read(as_locked(lock, os.fspath(source), list(read_models(source))))
    return [raise_on_drift(against_lock(lock, model, template)) for model in models]


def check_tokenizer(tokenizer: Any, lock: StrPath | None = None) -> Comparison:
    """Raises DriftError unless a loaded Transformers tokenizer matches the lock."""
    return _match_loaded(tokenizer, lock)[1]


def checked_lock(tokenizer: Any, lock: StrPath) -> Lock:
    """The lock that a loaded tokenizer matches. It is read once, so that what is enforced is what was checked."""
    return _match_loaded(tokenizer, lock)[0]


def _match_loaded(tokenizer: Any, path: StrPath | None) -> tuple[Lock, Comparison]:
    loaded = loaded_surface(tokenizer)
    lock = lock_for(loaded.source, path)
    return lock, raise_on_drift(against_lock(lock, replace(loaded, source="the loaded tokenizer", engine=TRANSFORMERS)))
