"""Arrow's values as the ones that JSON would give."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow
from pyarrow import types

from chatproof.data.messages import plain_scalar
from chatproof.support.errors import InputError
from chatproof.support.files import parse_json

Convert = Callable[[Any], Any]


def arrow_rows(batch: Any) -> list[dict[str, Any] | InputError]:
    """A row that cannot be read is an error in its place."""
    names = batch.schema.names
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        return [InputError(f"the column {repeated[:80]!r} appears twice; keep one")] * int(batch.num_rows)
    try:
        columns = [_values(name, column) for name, column in zip(names, batch.columns, strict=True)]
    except (ValueError, OverflowError, pyarrow.ArrowException) as error:
        if batch.num_rows > 1:
            return [row for index in range(batch.num_rows) for row in arrow_rows(batch.slice(index, 1))]
        return [error if isinstance(error, InputError) else InputError(f"the row cannot be read ({error}); repair it")]
    return [{n: v for n, v in zip(names, row, strict=True) if v is not None} for row in zip(*columns, strict=True)]


def _values(name: str, column: Any) -> list[Any]:
    convert = _converter(name, column.type)
    if (plain := _without_times(column.type)) != column.type:
        column = column.cast(plain)
    return [None if value is None else convert(value) for value in column.to_pylist()]


def _is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _without_times(kind: Any) -> Any:
    """Python's times hold no nanoseconds and need a time zone database, so Arrow turns them into text."""
    if types.is_struct(kind):
        return pyarrow.struct([field.with_type(_without_times(field.type)) for field in kind])
    if types.is_map(kind) and (item := _without_times(kind.item_type)) != kind.item_type:
        return pyarrow.map_(kind.key_type, item)
    if _is_list(kind) and (item := _without_times(kind.value_type)) != kind.value_type:
        return pyarrow.large_list(item)
    if types.is_duration(kind):
        return pyarrow.int64()
    is_time = types.is_timestamp(kind) or types.is_date(kind) or types.is_time(kind)
    return pyarrow.string() if is_time or types.is_decimal(kind) else kind


def _converter(name: str, kind: Any) -> Convert:
    if getattr(kind, "extension_name", "") == "arrow.json":
        return lambda text: _json_value(text, name)
    if types.is_dictionary(kind):
        return _converter(name, kind.value_type)
    if types.is_struct(kind):
        # Arrow gives every struct in a column the keys of all the others, as nulls.
        fields = {field.name: _converter(name, field.type) for field in kind}
        return lambda value: {key: fields[key](item) for key, item in value.items() if item is not None}
    if types.is_map(kind):
        convert = _converter(name, kind.item_type)
        return lambda pairs: {str(plain_scalar(key)): None if item is None else convert(item) for key, item in pairs}
    if _is_list(kind):
        convert = _converter(name, kind.value_type)
        return lambda items: [None if item is None else convert(item) for item in items]
    return plain_scalar


def _json_value(text: str, name: str) -> Any:
    with suppress(InputError):
        return parse_json(text, name)
    return text  # The layouts refuse it where they expect anything but text.
