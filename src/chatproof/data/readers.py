"""Streams a file's rows in chunks of about a megabyte."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from chatproof.data.arrow_rows import arrow_rows
from chatproof.data.messages import WrittenNumber
from chatproof.data.text_files import text_rows
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import ONE_TO_A_LINE, open_regular, parse_json, parse_object

CHUNK_BYTES, CHUNK_ROWS = limits.MIB, 1000
_BATCH_ROWS = 128
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
_COMPRESSION_ENDING = re.compile(r"\.(?:gz|zstd?)$")


@dataclass
class Chunk:
    file: str
    #: The number of the first row, from 1.
    start: int
    #: JSON that is still to be parsed, parsed rows, errors, or an Arrow batch.
    content: Any
    size: int
    file_index: int = 0

    @property
    def is_arrow(self) -> bool:
        return not isinstance(self.content, list)

    def rows(self) -> Iterator[tuple[int, Any]]:
        """Each row's number, and the row or why it cannot be read. Parsing happens here, in the worker."""
        for number, row in enumerate(arrow_rows(self.content) if self.is_arrow else self.content, self.start):
            if isinstance(row, bytes):
                if not row.strip():
                    continue
                try:
                    # Only `parse_object` checks the depth, which a row with few brackets cannot exceed.
                    if row.count(b"{") + row.count(b"[") > limits.NESTING:
                        parse_object(row.rstrip(), "this row", ONE_TO_A_LINE)
                    row = parse_json(row.rstrip(), "this row", ONE_TO_A_LINE, WrittenNumber)
                except InputError as error:
                    row = error
            yield number, row


def read_chunks(path: str) -> Iterator[Chunk]:
    """A file that stops being readable ends with an error in place of its next row."""
    number, pending, size = 1, [], 0
    try:
        with open_regular(path) as raw:
            magic = raw.read(8)
            raw.seek(0)
            if magic.startswith((_PARQUET, _ARROW_FILE, _ARROW_STREAM)):
                for batch in _batches(raw, magic):
                    yield Chunk(path, number, batch, batch.nbytes)
                    number += batch.num_rows
                return
            name = _COMPRESSION_ENDING.sub("", path.lower())
            for row, length in text_rows(_decompressed(raw, magic), name):
                pending.append(row)
                if (size := size + length) >= CHUNK_BYTES or len(pending) >= CHUNK_ROWS:
                    yield Chunk(path, number, pending, size)
                    number, pending, size = number + len(pending), [], 0
    except InputError as error:
        pending.append(error)
    except (OSError, EOFError, UnicodeError, zlib.error, pyarrow.ArrowException) as error:
        cause = str(error).strip().partition("\n")[0]
        pending.append(InputError(f"the file cannot be read from this row on ({cause}); repair it"))
    if pending:
        yield Chunk(path, number, pending, size)


def _decompressed(raw: Any, magic: bytes) -> Any:
    if magic.startswith(_GZIP):
        return gzip.GzipFile(fileobj=raw)  # A further buffer would lose the rows just before a break in the file.
    return io.BufferedReader(pyarrow.CompressedInputStream(raw, "zstd") if magic.startswith(_ZSTD) else raw, 1 << 16)


def _batches(raw: Any, magic: bytes) -> Iterator[Any]:
    if magic.startswith(_PARQUET):
        # Without a buffer size, a whole column of a row group is read at once.
        file = pyarrow.parquet.ParquetFile(raw, buffer_size=CHUNK_BYTES, pre_buffer=False)
        yield from file.iter_batches(batch_size=_BATCH_ROWS, use_threads=False)
        return
    if magic.startswith(_ARROW_FILE):
        reader = pyarrow.ipc.open_file(raw)
        batches = map(reader.get_batch, range(reader.num_record_batches))
    else:
        batches = pyarrow.ipc.open_stream(raw)
    for batch in batches:
        batch.validate(full=True)  # This format's offsets come straight from the file.
        for start in range(0, batch.num_rows, _BATCH_ROWS):
            # A slice would take the whole batch with it to a worker, so the rows are copied.
            yield batch.take(list(range(start, min(start + _BATCH_ROWS, batch.num_rows))))
