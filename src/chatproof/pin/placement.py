"""Decides which models get a lock, and which file each lock goes in."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from chatproof.model.surface import Surface
from chatproof.pin.compare import compare
from chatproof.pin.lockfile import DEFAULT_FOLDER, DEFAULT_PATH, Lock, read_lock
from chatproof.pin.locks import Pinned, lock_files
from chatproof.pin.verify import read_one
from chatproof.sources import NoTemplate, read_models
from chatproof.sources.addresses import HUB_ADDRESS, canonical, folders_above, in_hub_cache, is_local
from chatproof.sources.errors import all_read
from chatproof.sources.installed import NONE_INSTALLED
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import guarding_inputs, read_bytes


class Destination(NamedTuple):
    model: Surface
    #: Where a `check` with no source will look for the model.
    address: str
    path: str
    #: The lock that is there now.
    previous: Lock | None
    #: The folder that was named, if the model lies deeper in it.
    searched: str | None = None


def place(sources: Sequence[str], output: str | None, installed: Sequence[str] = ()) -> list[Destination]:
    """Among the `installed` sources, one with no chat template is passed over."""
    is_one = len(sources) == 1 and not installed
    folder = DEFAULT_FOLDER if output is None else output
    if is_one and not os.path.isdir(folder) and not folder.endswith(("/", os.sep)):
        path = DEFAULT_PATH if output is None else output
        return [Destination(read_one(sources[0]), _tidied(sources[0]), path, _existing(path))]
    if not os.path.isdir(folder) and (os.path.lexists(folder) or folder.lower().endswith(".json")):
        raise InputError(f"{folder}: each of several models gets a lock of its own; pass -o with a folder")
    found = {
        canonical(model.source): (model, home, source)
        for source in (*sources, *installed)
        for model, home in _models(source, is_named=source in sources)
    }
    if not found:
        raise InputError(NONE_INSTALLED)
    files = lock_files(folder) if os.path.isdir(folder) else []
    files += [DEFAULT_PATH] if output is None and os.path.lexists(DEFAULT_PATH) else []
    placed = _in_folder([(model, home) for model, home, _ in found.values()], folder, files)
    return [
        each._replace(searched=_tidied(source)) if canonical(source) in [*folders_above(home)][1:] else each
        for each, (_, home, source) in zip(placed, found.values(), strict=True)
    ]


@guarding_inputs()
def _existing(path: str) -> Lock | None:
    """None if there is no file, or one that never was a lock. A damaged lock may be this model's, so it stops all."""
    try:
        return read_lock(path)
    except InputError as error:
        # Without its NUL bytes, a lock that was saved as UTF-16 shows its keys too.
        data = read_bytes(path, limits.LOCK_BYTES).replace(b"\0", b"") if os.path.isfile(path) else b""
        if b'"schema_version":' in data or b'"reviewed":' in data:
            raise InputError(f"{error}. Nothing was written, so that its note and cases are not lost") from None
        return None


def _tidied(source: str) -> str:
    return Path(source).as_posix() if is_local(source) else source


def _models(source: str, is_named: bool) -> Iterator[tuple[Surface, str]]:
    """Each model with its address. The quantisations in one folder are one model, as long as they agree."""
    homes: dict[str, list[Surface]] = {}
    for model in all_read(each for each in read_models(source) if is_named or not isinstance(each, NoTemplate)):
        home = model.home if model.engine_files is not None or model.kind == "modelfile" else None
        homes.setdefault(home or model.source, []).append(model)
    for home, (first, *others) in homes.items():
        agree = all(other.kind == first.kind and compare(first, other).matches for other in others)
        for model in [first] if agree else [first, *others]:
            yield model, _at_named_revision(_tidied(home), source)


def _at_named_revision(label: str, source: str) -> str:
    """A label names the commit that was read, which can never change. A check should follow the branch."""
    read, named = HUB_ADDRESS.fullmatch(label), HUB_ADDRESS.fullmatch(source)
    return label.replace(f"@{read[2]}", f"@{named[2]}" if named[2] else "", 1) if read and named else label


def _in_folder(models: list[tuple[Surface, str]], folder: str, files: list[str]) -> list[Destination]:
    """A model that already has a lock keeps that one of `files`, even if its weights have another name now."""
    locks = {file: _existing(file) for file in files}
    existing = [Pinned(file, lock) for file, lock in locks.items() if lock]
    by_source = {canonical(pinned.recorded): pinned.path for pinned in existing}
    paths = [by_source.pop(canonical(model.source), None) for model, _ in models]
    by_address = {(canonical(p.address), p.lock.surface.kind): p.path for p in existing if p.path not in paths}
    taken = {pinned.path.lower() for pinned in existing}
    placed = []
    for (model, address), path in zip(models, paths, strict=True):
        is_alone = [each for _, each in models].count(address) == 1
        path = path or by_address.pop((canonical(address), model.kind), None)
        path = path or _new_path(folder, address if is_alone else model.source, taken)
        taken.add(path.lower())
        placed.append(Destination(model, address, path, locks.get(path)))
    return placed


def _new_path(folder: str, address: str, taken: set[str]) -> str:
    if is_local(address := in_hub_cache(address) or address):
        path = Path(address)
        steps = Path(os.path.abspath(path)).parts[-1:] if path.is_absolute() or not path.name else path.parts
        address = "/".join(steps)
    else:
        address = canonical(address)
    stem = re.sub(r"[^\w.]+", "-", address, flags=re.ASCII)[-100:].strip(".-") or "model"
    while (name := os.path.join(folder, f"{stem}.lock.json")).lower() in taken:
        stem += "-" + hashlib.sha256(f"{address} {stem}".encode(errors="replace")).hexdigest()[:6]
    return name
