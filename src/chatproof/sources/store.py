"""A folder of model files, on disk or on the Hub."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import open_regular, read_bytes


class Files(Protocol):
    @property
    def names(self) -> Collection[str]:
        """Paths relative to the folder, down to one subfolder."""

    def label(self, name: str = "") -> str: ...

    def read(self, name: str, limit: int) -> bytes: ...


class Listing(NamedTuple):
    #: Relative to where the walk began. It ends with a slash, or is empty for that folder itself.
    folder: str
    files: Collection[str]
    subfolders: Collection[str] = ()


class Store(Files, Protocol):
    @property
    def unread(self) -> tuple[str, ...]:
        """What the folder may hold and cannot show."""

    def open(self, name: str) -> tuple[BinaryIO, int]:
        """A stream and its size, for a file too large to read whole."""

    def inside(self, folder: str) -> "Store": ...

    def walk(self) -> Iterator[Listing]:
        """This folder first, and then each one below it."""


class LocalFolder:
    unread = ()

    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def names(self) -> Collection[str]:
        top = self._listing("")
        found = {*top.files, *top.subfolders}
        for folder in top.subfolders:
            if not folder.startswith("."):
                inner = self._listing(folder)
                found.update(f"{folder}/{name}" for name in (*inner.files, *inner.subfolders))
        return found

    def _listing(self, folder: str) -> Listing:
        files: list[str] = []
        subfolders: list[str] = []
        try:
            with os.scandir(self._root / folder) as entries:
                for entry in entries:
                    is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                    (subfolders if is_folder else files).append(entry.name)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}; make the folder readable") from None
        return Listing(folder, sorted(files), sorted(subfolders))

    def walk(self) -> Iterator[Listing]:
        waiting, seen, entries = deque([""]), set(), 0
        while waiting:
            folder = waiting.popleft()
            if (real := os.path.realpath(self._root / folder)) in seen:
                continue
            seen.add(real)
            listing = self._listing(folder)
            entries += len(listing.files) + len(listing.subfolders)
            if entries > limits.FOLDER_ENTRIES:
                raise InputError(
                    f"{self._root}: holds more than the limit of {limits.FOLDER_ENTRIES:,} files; name its models"
                )
            yield listing
            if is_python_environment(listing):
                continue
            for name in listing.subfolders:
                if not self._is_bookkeeping(listing, name):
                    # Links wait until last, so that a folder with two names is known by its real one.
                    enqueue = waiting.append if os.path.islink(self._root / folder / name) else waiting.appendleft
                    enqueue(f"{folder}{name}/")

    def _is_bookkeeping(self, listing: Listing, name: str) -> bool:
        """Git's objects, and the empty files by which the Hub cache remembers what a repository lacks."""
        if name == ".git":
            return os.path.lexists(self._root / listing.folder / name / "HEAD")
        return name == ".no_exist" and not {"snapshots", "refs"}.isdisjoint(listing.subfolders)

    def inside(self, folder: str) -> "LocalFolder":
        return LocalFolder(self._root / folder) if folder else self

    def label(self, name: str = "") -> str:
        return str(self._root / name)

    def read(self, name: str, limit: int) -> bytes:
        return read_bytes(self._root / name, limit)

    def open(self, name: str) -> tuple[BinaryIO, int]:
        file = open_regular(self._root / name)
        return file, os.fstat(file.fileno()).st_size


def is_python_environment(listing: Listing) -> bool:
    """Packages ship tokenizers of their own, so a search stops at a virtual environment and says so."""
    return bool(listing.folder) and "pyvenv.cfg" in listing.files
