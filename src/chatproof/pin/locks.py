"""A lock or a folder of locks, and which of them belongs to a model."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from chatproof.pin.lockfile import DEFAULT_FOLDER, Lock, default_path, read_lock
from chatproof.sources.addresses import canonical, is_local, other_names
from chatproof.support.errors import InputError, some_of
from chatproof.support.files import StrPath


class Pinned(NamedTuple):
    """A lock, and the file that it was read from."""

    path: str
    lock: Lock

    @property
    def source(self) -> str:
        """The recorded source, in a form that can be opened from the current folder."""
        recorded = self.lock.surface.source
        if not is_local(recorded) or os.path.lexists(recorded):
            return recorded
        # A relative path starts where `lock` was run, which is usually beside the lock or its folder.
        home = os.path.dirname(self.path)
        if os.path.basename(os.path.abspath(home)) == DEFAULT_FOLDER:
            home = os.path.join(home, os.pardir)
        beside = os.path.normpath(os.path.join(home, recorded))
        return beside if os.path.lexists(beside) else recorded


class Locks:
    """Every lock at `path`, which is a file or a folder. None means the default place."""

    def __init__(self, path: StrPath | None = None) -> None:
        self.path = default_path() if path is None else os.fspath(path)
        self.is_folder = os.path.isdir(self.path)
        self._pinned = [Pinned(file, read_lock(file)) for file in lock_files(self.path)]

    def __iter__(self) -> Iterator[Pinned]:
        return iter(self._pinned)

    def find(self, source: StrPath) -> Pinned | None:
        """The lock for a model, if it has one. A single lock file answers for every source."""
        if not self.is_folder:
            return self._pinned[0]
        for name in other_names(os.fspath(source)):
            found = [pinned for pinned in self._pinned if canonical(pinned.source) == name]
            if len(found) > 1:
                paths = some_of([pinned.path for pinned in found])
                raise InputError(f"{source}: has several locks ({paths}); pass --lock with the one that you mean")
            if found:
                return found[0]
        return None

    def require(self, source: StrPath) -> Pinned:
        if pinned := self.find(source):
            return pinned
        raise InputError(
            f"{source}: has no lock in {self.path}; review it and run `chatproof lock`, "
            "or pass --lock with the file of the lock to check it against"
        )


def lock_files(path: str) -> list[str]:
    """`path` itself, or the locks in that folder. An empty folder is an error, as it would let every check pass."""
    if not os.path.isdir(path):
        return [path]
    names = sorted(name for name in os.listdir(path) if re.fullmatch(r"(?i)[^.].*\.json", name))
    if not names:
        raise InputError(f"{path}: holds no locks; make some with `chatproof lock SOURCE... --reviewed`")
    return [os.path.join(path, name) for name in names]


def lock_for(source: StrPath, path: StrPath | None = None) -> Lock:
    """The lock in the file at `path`, or the one for `source` in the folder at `path`."""
    return Locks(path).require(source).lock
