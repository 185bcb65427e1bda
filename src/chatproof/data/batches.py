"""Batch functions for `datasets.Dataset.map(batched=True)` and Ray Data's `map_batches`."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from chatproof.data.rows import audit_row, prepare_row
from chatproof.guard.guard import Guard, for_training_data


def _plain(value: Any) -> Any:
    """Arrow gives every struct in a column the keys of all the others, as nulls, so nulls are dropped."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {key: item for key, item in zip(value, map(_plain, value.values()), strict=True) if item is not None}
    if hasattr(value, "tolist"):  # Ray's default batches hold NumPy arrays.
        value = value.tolist()
    if isinstance(value, float) and math.isnan(value):  # NumPy's null.
        return None
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def rows_of(batch: Any) -> Iterator[dict[str, Any]]:
    columns = batch.to_pydict() if hasattr(batch, "to_pydict") else {name: batch[name] for name in batch}
    return (_plain(dict(zip(columns, values, strict=True))) for values in zip(*columns.values(), strict=True))


def audit_batch(batch: Any, guard: Guard) -> dict[str, list[Any]]:
    """For each row: `findings` (a JSON list of field and marker), `expected` (a count) and `error`."""
    guard = for_training_data(guard)
    results = [audit_row(row, guard) for row in rows_of(batch)]
    return {
        # JSON, since Arrow cannot tell the type of a column from a first batch that has no findings.
        "findings": [json.dumps([{"field": f, "marker": m} for f, m in result.findings]) for result in results],
        "expected": [result.expected for result in results],
        "error": [result.error for result in results],
    }


def prepare_batch(batch: Any, guard: Guard) -> dict[str, list[Any]]:
    """For each row: `input_ids`, `labels` and `error`. A row with an error has no ids, and must be filtered out."""
    guard = for_training_data(guard)
    results = [prepare_row(row, guard) for row in rows_of(batch)]
    return {name: [getattr(result, name) for result in results] for name in ("input_ids", "labels", "error")}
