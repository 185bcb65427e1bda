"""Streams JSON Lines, JSON and Parquet in chunks of about a megabyte."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ijson
import pyarrow
import pyarrow.parquet

from chatproof.data.batches import rows_of
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import ONE_TO_A_LINE, open_regular, parse_json

_CHUNK_BYTES, _CHUNK_ROWS = limits.MIB, 1000


class _JsonObject(dict[str, Any]):
    #: Noted, not raised: ijson's C parser does not pass exceptions on, and builds rows ahead of the one it yields.
    duplicate: str | None = None

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self:
            self.duplicate = key
        super().__setitem__(key, value)


def _duplicate_key_error(row: Any) -> InputError | None:
    pending = [row]
    while pending:
        value = pending.pop()
        if isinstance(value, _JsonObject):
            if value.duplicate is not None:
                return InputError(f"duplicate key {value.duplicate[:80]!r} in this row; keep one")
            pending.extend(value.values())
        elif isinstance(value, list):
            pending.extend(value)
    return None


@dataclass
class Chunk:
    file: str
    #: The number of the first row, from 1.
    start: int
    #: Lines that are still to be parsed, parsed rows, errors, or an Arrow batch.
    content: Any

    def rows(self) -> Iterator[tuple[int, Any]]:
        """Each row's number, and the row or why it cannot be read. Parsing happens here, in the worker."""
        for number, row in enumerate(
            self.content if isinstance(self.content, list) else rows_of(self.content), self.start
        ):
            if isinstance(row, bytes):
                if not row.strip():
                    continue
                try:
                    row = parse_json(row.rstrip(), "this line", ONE_TO_A_LINE)
                except InputError as error:
                    row = error
            yield number, row


def read_chunks(path: str) -> Iterator[Chunk]:
    """A file that stops being readable ends with an error in place of its next row."""
    number, pending, size = 1, [], 0
    try:
        with open_regular(path) as raw:
            magic = raw.read(4)
            raw.seek(0)
            if magic == b"PAR1":
                for batch in _parquet_batches(raw):
                    yield Chunk(path, number, batch)
                    number += batch.num_rows
                return
            for row, length in _json_rows(gzip.GzipFile(fileobj=raw) if magic[:2] == b"\x1f\x8b" else raw, path):
                pending.append(row)
                if (size := size + length) >= _CHUNK_BYTES or len(pending) >= _CHUNK_ROWS:
                    yield Chunk(path, number, pending)
                    number, pending, size = number + len(pending), [], 0
    except InputError as error:
        pending.append(error)
    except (OSError, EOFError, UnicodeError, zlib.error, ijson.JSONError, pyarrow.ArrowException) as error:
        cause = str(error).strip().partition("\n")[0]
        pending.append(InputError(f"the file cannot be read from this row on ({cause}); repair it"))
    if pending:
        yield Chunk(path, number, pending)


def _parquet_batches(raw: Any) -> Iterator[Any]:
    # Without a buffer size, a whole column of a row group is read at once.
    file = pyarrow.parquet.ParquetFile(raw, buffer_size=_CHUNK_BYTES, pre_buffer=False)
    yield from file.iter_batches(batch_size=128, use_threads=False)


def _json_rows(stream: Any, path: str) -> Iterator[tuple[Any, int]]:
    head = stream.read(4096)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError("the file is UTF-16; save it as UTF-8")
    stream.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    head = head.removeprefix(codecs.BOM_UTF8).lstrip()
    name = path.lower().removesuffix(".gz")
    first_line = head.partition(b"\n")[0].strip()
    if first_line == b"[" or not name.endswith((".jsonl", ".ndjson")):
        if head[:1] not in (b"[", b"{", b""):
            raise InputError("not JSON Lines, JSON or Parquet; convert it to one of them")
        # Many files named .json hold JSON Lines. An array, or an object that spans lines, is not that.
        if head.startswith(b"[") or first_line == b"{":
            position = 0
            for row in ijson.items(
                stream,
                "item" if head[:1] == b"[" else "",
                use_float=True,
                multiple_values=head[:1] != b"[",
                map_type=_JsonObject,
            ):
                yield _duplicate_key_error(row) or row, -position + (position := stream.tell())
            return
    while line := stream.readline(limits.ROW_BYTES + 1):
        if len(line) > limits.ROW_BYTES and not line.endswith(b"\n"):
            while (rest := stream.readline(_CHUNK_BYTES)) and not rest.endswith(b"\n"):
                pass
            yield (
                InputError(f"the line is longer than the {limits.ROW_BYTES // limits.MIB} MiB limit; split it"),
                0,
            )
        else:
            yield line, len(line)
