"""The Parquet file that `prepare` writes."""

import json
from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet

from chatproof.data.readers import Chunk
from chatproof.support.errors import InputError

# The last two are numbers, since collators make a tensor of every column.
_OWN_COLUMNS = {
    **dict.fromkeys(("input_ids", "labels"), pyarrow.list_(pyarrow.int32())),
    **dict.fromkeys(("source_file", "source_row"), pyarrow.int64()),
}
_ROW_GROUP_BYTES = 32 << 20
_UNFIT = (pyarrow.ArrowException, OverflowError, UnicodeError, TypeError, ValueError)


def output_schema(keep: Sequence[str], chunks: Iterable[Chunk]) -> Any:
    """A Parquet file has one schema, so the types of the kept columns come from a pass over all the rows."""
    if own := [name for name in keep if name in _OWN_COLUMNS]:
        raise InputError(f"--keep {own[0]}: the output has a column of that name already; rename it in the data")
    found: dict[str, Any] = {}
    for chunk in chunks if keep else ():
        rows = [] if chunk.is_arrow else [row for _, row in chunk.rows() if isinstance(row, dict)]
        for name in keep:
            if chunk.is_arrow and name in chunk.content.schema.names:
                found[name] = _widened(found.get(name), chunk.content.schema.field(name).type)
            elif values := [row[name] for row in rows if name in row]:
                found[name] = _widened(found.get(name), _type_of(values))
    if missing := [name for name in keep if name not in found]:
        raise InputError(f"--keep {missing[0]}: no row has this column; check its name")
    return pyarrow.schema([*_OWN_COLUMNS.items(), *((name, _storable(found[name])) for name in keep)])


def _type_of(values: list[Any]) -> Any:
    try:
        return pyarrow.array(values).type
    except _UNFIT:
        return pyarrow.string()


def _widened(known: Any, new: Any) -> Any:
    """A column whose values share no type is written as text."""
    if known is None or known == new:
        return new
    try:
        schemas = [pyarrow.schema([("column", kind)]) for kind in (known, new)]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").field(0).type
    except _UNFIT:
        return pyarrow.string()


def _storable(kind: Any) -> Any:
    try:
        pyarrow.parquet.ParquetWriter(pyarrow.BufferOutputStream(), pyarrow.schema([("column", kind)])).close()
    except _UNFIT:  # Parquet cannot hold an object with no keys.
        return pyarrow.string()
    return kind


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return text.encode(errors="backslashreplace").decode()


def _id_lists(rows: Sequence["array[int]"]) -> Any:
    """Built from the arrays' own bytes, which is many times faster than from Python's numbers."""
    offsets = array("i", accumulate(map(len, rows), initial=0))
    values = pyarrow.Array.from_buffers(pyarrow.int32(), offsets[-1], [None, pyarrow.py_buffer(b"".join(rows))])
    return pyarrow.ListArray.from_arrays(pyarrow.array(offsets, pyarrow.int32()), values)


def record_batch(schema: Any, chunk: Chunk, written: Sequence[tuple[int, Any, Any]]) -> Any:
    """`written` holds, for each sequence, its row's number, that row, and its ids and labels."""
    numbers, _, sequences = zip(*written, strict=True)
    columns = [*map(_id_lists, zip(*sequences, strict=True)), [chunk.file_index] * len(numbers), numbers]
    for field in list(schema)[len(_OWN_COLUMNS) :]:
        source = chunk.content.schema if chunk.is_arrow else None
        if source is not None and field.name in source.names and source.field(field.name).type == field.type:
            columns.append(chunk.content.column(field.name).take([number - chunk.start for number in numbers]))
            continue
        values = [row.get(field.name) for _, row, _ in written]
        try:
            columns.append(pyarrow.array(map(_as_text, values) if field.type == "string" else values, field.type))
        except _UNFIT as error:
            raise InputError(f"{chunk.file}: --keep {field.name}: {error}; give the column one type") from None
    return pyarrow.record_batch(columns, schema=schema)


class Writer:
    """Gathers small batches into row groups."""

    def __init__(self, file: BinaryIO, schema: Any) -> None:
        self._writer = pyarrow.parquet.ParquetWriter(file, schema, write_statistics=False)
        self._group: list[Any] = []
        self._bytes = self.rows = 0

    def add(self, batch: Any) -> None:
        self._group.append(batch)
        self.rows += batch.num_rows
        # A batch of one row takes far more memory than its values do.
        self._bytes += max(batch.nbytes, 4096)
        if self._bytes >= _ROW_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._group:
            self._writer.write_table(pyarrow.Table.from_batches(self._group))
        self._group, self._bytes = [], 0

    def close(self) -> None:
        self._writer.close()
