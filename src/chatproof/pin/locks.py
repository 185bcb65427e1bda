"""A lock or a folder of locks, and which of them belongs to a model."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple, NoReturn

from chatproof.model.surface import Surface
from chatproof.pin.lockfile import DEFAULT_FOLDER, DEFAULT_PATH, Lock, default_path, read_lock
from chatproof.sources.addresses import canonical, folders_above, is_local, other_names
from chatproof.sources.engine_files import without_files
from chatproof.sources.errors import Unreadable
from chatproof.support import limits
from chatproof.support.errors import InputError, some_of
from chatproof.support.files import StrPath, parse_object, read_bytes


class Pinned(NamedTuple):
    """A lock, and the file that it was read from."""

    path: str
    lock: Lock

    @property
    def address(self) -> str:
        """Where the model lives, in a form that can be opened from the current folder."""
        return self._openable(self.lock.address or self.lock.surface.source)

    @property
    def searched(self) -> str:
        """What a check with no source reads. Files above a model can apply to it, and new models can appear."""
        return self._openable(self.lock.searched) if self.lock.searched else self.address

    @property
    def recorded(self) -> str:
        """The one model that was read."""
        return self._openable(self.lock.surface.source)

    @property
    def source(self) -> str:
        """That model, or the folder around it if it has since been requantised under another name."""
        return self.address if is_local(self.recorded) and not os.path.lexists(self.recorded) else self.recorded

    def _openable(self, source: str) -> str:
        if not is_local(source) or os.path.lexists(source):
            return source
        # A relative path starts where `lock` was run, which is usually beside the lock or its folder.
        home = os.path.dirname(self.path)
        if os.path.basename(os.path.abspath(home)) == DEFAULT_FOLDER:
            home = os.path.join(home, os.pardir)
        beside = os.path.normpath(os.path.join(home, source))
        return beside if os.path.lexists(beside) else source


class Locks:
    """Every lock at `path`, which is a file or a folder. None means the default places.

    A lock in a file of its own also answers for any model that has none, unless `own_only` is set.
    """

    def __init__(self, path: StrPath | None = None, *, own_only: bool = False) -> None:
        self.path = default_path() if path is None else os.fspath(path)
        files = lock_files(None if path is None else self.path)
        if not files:  # With nothing to check against, every check would pass.
            raise InputError(f"{self.path}: holds no locks; make some with `chatproof lock SOURCE... --reviewed`")
        #: Whether each model is looked up by its name.
        self.is_folder = own_only or files != [self.path]
        self._pinned = [Pinned(file, read_lock(file)) for file in files]
        self.for_any = self._pinned[0] if self.path in files and not own_only else None
        if self.path in files:  # Where the folder has a second lock for its model, the file is the one in force.
            taken = canonical(self._pinned[0].recorded)
            self._pinned[1:] = [pinned for pinned in self._pinned[1:] if canonical(pinned.recorded) != taken]
        self._by_source: dict[str, list[Pinned]] = defaultdict(list)
        self._by_address: dict[str, list[Pinned]] = defaultdict(list)
        for pinned in self._pinned if self.is_folder else ():
            self._by_source[canonical(pinned.recorded)].append(pinned)
            self._by_address[canonical(pinned.address)].append(pinned)

    def __iter__(self) -> Iterator[Pinned]:
        return iter(self._pinned)

    def find(self, source: StrPath, kind: str | None = None) -> Pinned | None:
        return self._own(source, kind) or self.for_any

    def _own(self, source: StrPath, kind: str | None) -> Pinned | None:
        """The model's own lock, or else that of the nearest folder around it."""
        names = list(other_names(os.fspath(source)))
        exact = (index.get(name) for name in names for index in (self._by_source, self._by_address))
        around = (
            self._by_address.get(folder) for name in (os.fspath(source), *names) for folder in folders_above(name)
        )
        found = next(filter(None, chain(exact, around)), [])
        if len(found) > 1:
            found = [pinned for pinned in found if pinned.lock.surface.kind == kind] or found
        if len(found) > 1:
            paths = some_of([pinned.path for pinned in found])
            raise InputError(f"{source}: could belong to several locks ({paths}); pass --lock with one of them")
        return found[0] if found else None

    def share_of(self, model: Surface, pinned: Pinned) -> Surface:
        """What that lock answers for: a Modelfile or a checkpoint with a lock of its own is checked against that."""
        unexpected = (name for name in model.engine_files or () if name not in (pinned.lock.surface.engine_files or ()))
        locked = [name for name in unexpected if canonical(f"{model.home}/{name}") in self._by_source]
        return without_files(model, locked) if locked else model

    def require(self, source: StrPath) -> Pinned:
        return self.find(source) or self._refuse(source)

    def own_of(self, model: Surface | Unreadable) -> Pinned | None:
        """Uses what reading the model has shown: its kind, and the file that a server loaded."""
        if isinstance(model, Unreadable):
            return self._own(model.source, None)
        found = self._own(model.source, model.kind)
        return found or (self._own(model.home, "gguf") if model.kind == "server" and model.home else None)

    def for_model(self, model: Surface | Unreadable, *, own_only: bool = False) -> Pinned:
        return self.own_of(model) or (None if own_only else self.for_any) or self._refuse(model.source)

    def _refuse(self, source: StrPath) -> NoReturn:
        raise InputError(
            f"{source}: has no lock in {self.path}; review it and run `chatproof lock`, "
            "or pass --lock with the file of the lock to check it against"
        )


def lock_files(path: str | None) -> list[str]:
    """`path` itself, or the JSON files in that folder. With None, the default file and those in the default folder."""
    if path is None:
        has_both = default_path() == DEFAULT_PATH and os.path.isdir(DEFAULT_FOLDER)
        return lock_files(default_path()) + (lock_files(DEFAULT_FOLDER) if has_both else [])
    if not os.path.isdir(path):
        return [path]
    return [os.path.join(path, name) for name in sorted(os.listdir(path)) if re.fullmatch(r"(?i)[^.].*\.json", name)]


def holds_locks(path: StrPath) -> bool:
    """Tells a lock, or a folder of nothing but locks, from a model's config or folder."""
    name = os.fspath(path)
    if os.path.isdir(name):
        visible = [entry for entry in os.listdir(name) if not entry.startswith(".") and not entry.endswith(".md")]
        return bool(visible) and all(os.path.isfile(f := os.path.join(name, e)) and holds_locks(f) for e in visible)
    if not name.lower().endswith((".json", ".lock")) or not os.path.isfile(name):
        return False
    document = parse_object(read_bytes(name, limits.LOCK_BYTES), name)
    return document.get("tool") in ("chatproof", "chatpin") and "chat_template" not in document


def lock_for(source: StrPath, path: StrPath | None = None) -> Lock:
    """The lock in the file at `path`, or the one for `source` in the folder at `path`."""
    return Locks(path).require(source).lock
