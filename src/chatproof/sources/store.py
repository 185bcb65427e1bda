"""A folder of model files, on disk or on the Hub."""

import os
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Protocol

from chatproof.support.errors import InputError
from chatproof.support.files import open_regular, read_bytes


class Store(Protocol):
    @property
    def names(self) -> Collection[str]:
        """Paths relative to the folder, down to one subfolder, and GGUF files at any depth."""

    def label(self, name: str = "") -> str: ...

    def read(self, name: str, limit: int) -> bytes: ...

    def open(self, name: str) -> tuple[BinaryIO, int]:
        """A stream and its size, for a file too large to read whole."""


class LocalFolder:
    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def names(self) -> Collection[str]:
        found = set()
        try:
            for entry in os.listdir(self._root):
                found.add(entry)
                if not entry.startswith(".") and os.path.isdir(self._root / entry):
                    found.update(f"{entry}/{child}" for child in os.listdir(self._root / entry))
                    deeper = (self._root / entry).glob("*/**/*.[gG][gG][uU][fF]")
                    found.update(path.relative_to(self._root).as_posix() for path in deeper)
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}; make the folder readable") from None
        return found

    def label(self, name: str = "") -> str:
        return str(self._root / name)

    def read(self, name: str, limit: int) -> bytes:
        return read_bytes(self._root / name, limit)

    def open(self, name: str) -> tuple[BinaryIO, int]:
        file = open_regular(self._root / name)
        return file, os.fstat(file.fileno()).st_size
