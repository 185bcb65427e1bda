"""Reads a GGUF header in order, without building the large arrays or touching the weights."""

import hashlib
import math
import re
import struct
import sys
from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from chatproof.support import limits
from chatproof.support.errors import InputError

_STRING, _ARRAY = 8, 9
_SCALARS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_CHUNK = limits.MIB
# Tensor type: (weights in a block, bytes in a block).
_BLOCKS = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34), 9: (32, 40),
    10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210), 15: (256, 292),
    16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18), 21: (256, 110),
    22: (256, 82), 23: (256, 136), 24: (1, 1), 25: (1, 2), 26: (1, 4), 27: (1, 8), 28: (1, 8),
    29: (256, 56), 30: (1, 2), 34: (256, 54), 35: (256, 66), 39: (32, 17), 40: (64, 36), 41: (128, 18),
    42: (64, 18), 43: (1, 1),
}  # fmt: skip


@dataclass(frozen=True)
class Strings:
    """An array of strings, left where it lies in the header."""

    data: bytearray
    #: Where each item's length starts, and then where the array ends, in the file where it was first met.
    bounds: "array[int]"
    big_endian: bool
    #: How much later it lies in this file.
    shift: int
    sha256: str

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> bytes:
        return bytes(self.data[self.shift + self.bounds[index] + 8 : self.shift + self.bounds[index + 1]])

    def indexes_of(self, items: Collection[bytes]) -> Iterator[int]:
        anywhere = re.compile(b"|".join(map(re.escape, items)))
        for match in anywhere.finditer(self.data, self.shift + self.bounds[0], self.shift + self.bounds[-1]):
            index = bisect_right(self.bounds, match.start() - self.shift) - 1
            if self[index] == match[0]:
                yield index

    def digest(self) -> str:
        """The same for either byte order."""
        if not self.big_endian:
            return self.sha256
        digest = hashlib.sha256()
        for item in map(self.__getitem__, range(len(self))):
            digest.update(len(item).to_bytes(8, "little") + item)
        return digest.hexdigest()


class Header(NamedTuple):
    #: Values are numbers, bytes, Strings, arrays of numbers, or lists of those.
    metadata: dict[str, Any]
    #: None when a tensor's type is unknown, so that the end of the weights is too.
    trailing_bytes: int | None


# The models of a fleet share a few vocabularies, and finding where each string starts is most of the work of reading
# one. So the bounds of a large array are kept, under its length and byte order, with the digest of its bytes.
_met_before: dict[tuple[int, str], tuple["array[int]", str]] = {}
_SMALLEST_KEPT, _MOST_KEPT = 10_000, 16


def read_header(stream: BinaryIO, size: int, label: str) -> Header:
    return _Reader(stream, size, label).header()


class _Reader:
    def __init__(self, stream: BinaryIO, size: int, label: str) -> None:
        self.stream, self.size, self.label = stream, size, label
        self.data = bytearray()
        self.position = 0
        self.order = "<"
        self.place = "the header"
        self.items_left = 4 * limits.GGUF_ARRAY_ITEMS
        self.arrays_left = 2 * limits.GGUF_KEYS

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.label}: {cause}; download or convert the model again")

    def load_to(self, end: int) -> None:
        if end > self.size:
            raise self.error(f"truncated: the file ends at byte {self.size:,}, inside {self.place}")
        if end > limits.GGUF_METADATA_BYTES:
            limit = limits.GGUF_METADATA_BYTES // limits.MIB
            raise self.error(f"metadata is larger than the {limit} MiB limit, at {self.place}")
        while len(self.data) < end:
            chunk = self.stream.read(_CHUNK)
            if not chunk:
                raise self.error(f"truncated while reading {self.place}")
            self.data += chunk

    def take(self, count: int) -> bytes:
        start, self.position = self.position, self.position + count
        self.load_to(self.position)
        return bytes(self.data[start : self.position])

    def number(self, code: str) -> Any:
        return struct.unpack(self.order + code, self.take(struct.calcsize(self.order + code)))[0]

    def count(self, limit: int, what: str) -> int:
        count: int = self.number("Q")
        if count > limit:
            raise self.error(f"{self.place} declares {count:,} {what}, above the limit of {limit:,}")
        return count

    def strings(self, count: int) -> Strings:
        start = self.position
        bounds, sha256 = _met_before.get((count, self.order), (array("Q", [0]), ""))
        if self.sha256(start, start + bounds[-1] - bounds[0]) != sha256:
            bounds = self.bounds_of_strings(count)
            sha256 = self.sha256(start, bounds[-1]) or ""
        if count >= _SMALLEST_KEPT:
            if len(_met_before) >= _MOST_KEPT:
                _met_before.clear()
            _met_before[count, self.order] = bounds, sha256
        self.position = start + bounds[-1] - bounds[0]
        return Strings(self.data, bounds, self.order == ">", start - bounds[0], sha256)

    def sha256(self, start: int, end: int) -> str | None:
        if end > min(self.size, limits.GGUF_METADATA_BYTES):
            return None
        self.load_to(end)
        with memoryview(self.data) as view:
            return hashlib.sha256(view[start:end]).hexdigest()

    def bounds_of_strings(self, count: int) -> "array[int]":
        unpack, data, position = struct.Struct(self.order + "Q").unpack_from, self.data, self.position
        bounds = array("Q")
        append = bounds.append
        while len(bounds) < count:
            self.load_to(position + 8)
            # The hot loop has no checks of its own: running off the buffer means "load more".
            try:
                for _ in range(count - len(bounds)):
                    (length,) = unpack(data, position)
                    append(position)
                    position += length + 8
            except (struct.error, OverflowError):
                continue
        self.load_to(position)
        append(position)
        return bounds

    def value(self, kind: int, depth: int = 0) -> Any:
        if kind in _SCALARS:
            return self.number(_SCALARS[kind])
        if kind == _STRING:
            return self.take(self.number("Q"))
        if kind != _ARRAY:
            raise self.error(f"{self.place} has unknown value type {kind}")
        kind = self.number("I")
        count = self.count(min(limits.GGUF_ARRAY_ITEMS, self.items_left), "items")
        self.items_left -= count
        self.arrays_left -= 1
        if depth >= limits.NESTING or self.arrays_left < 0:
            raise self.error(f"{self.place} nests more arrays than the limit")
        if kind == _STRING:
            return self.strings(count)
        if kind not in _SCALARS:
            return [self.value(kind, depth + 1) for _ in range(count)]
        numbers = array(_SCALARS[kind].replace("?", "B"))
        numbers.frombytes(self.take(count * numbers.itemsize))
        if (self.order == ">") != (sys.byteorder == "big"):
            numbers.byteswap()
        return numbers

    def key(self) -> str:
        raw = self.take(self.count(65535, "bytes"))
        if b"\0" in raw:
            # llama.cpp cuts a key at NUL, so this could shadow the template that other readers show.
            raise self.error(f"key {raw[:80]!r} holds a NUL byte")
        try:
            return raw.decode()
        except UnicodeDecodeError:
            raise self.error(f"key {raw[:80]!r} is invalid UTF-8") from None

    def header(self) -> Header:
        if self.take(4) != b"GGUF":
            raise self.error("not a GGUF file (a Git LFS pointer or an error page, perhaps)")
        version = self.number("I")
        if version == 3 << 24:
            self.order = ">"
        elif version not in (2, 3):
            raise self.error(f"GGUF version {version} is not supported (2 and 3 are)")
        tensors = self.count(limits.GGUF_TENSORS, "tensors")
        metadata: dict[str, Any] = {}
        for index in range(self.count(limits.GGUF_KEYS, "keys")):
            self.place = f"key number {index + 1}"
            key = self.key()
            if key in metadata:
                raise self.error(f"duplicate key {key!r}")
            self.place = f"key {key[:80]!r}"
            metadata[key] = self.value(self.number("I"))
        return Header(metadata, self.trailing_bytes(tensors, metadata.get("general.alignment", 32)))

    def trailing_bytes(self, tensors: int, alignment: Any) -> int | None:
        if type(alignment) is not int or alignment <= 0 or alignment & (alignment - 1):
            raise self.error("key 'general.alignment' is not a power of two")
        self.place = "the tensor table"
        weights, known = 0, True
        for _ in range(tensors):
            self.take(self.count(65535, "bytes"))
            rank = self.number("I")
            if rank > 8:
                raise self.error(f"a tensor declares {rank} dimensions")
            elements = math.prod(self.number("Q") for _ in range(rank))
            kind, offset = self.number("I"), self.number("Q")
            per_block, block_bytes = _BLOCKS.get(kind, (1, 0))
            known &= kind in _BLOCKS
            weights = max(weights, offset + elements // per_block * block_bytes)
        end = self.position + (-self.position % alignment + weights if tensors else 0)
        if end > self.size:
            raise self.error(f"truncated: the file ends at byte {self.size:,}, and its tensors at {end:,}")
        return max(0, self.size - end - -end % alignment) if known else None
