"""Batch functions for `datasets.Dataset.map(batched=True)` and Ray Data's `map_batches`."""

import json
from array import array
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from chatproof.api.guard import Guard, core_of
from chatproof.chat.validation import checked_variables
from chatproof.data.auditing import Auditor
from chatproof.data.messages import plain_scalar
from chatproof.data.preparing import Choices, Prepared, preparer_for
from chatproof.masks.checks import Remark

_SEVERAL = 'the template rewrites history, so this row needs several sequences; pass turns="each" and remove_columns'


def _plain(value: Any) -> Any:
    """Arrow gives every struct in a column the keys of all the others, as nulls, so nulls are dropped."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {key: item for key, item in zip(value, map(_plain, value.values()), strict=True) if item is not None}
    if hasattr(value, "tolist"):  # Ray's default batches hold NumPy arrays.
        value = value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple) else plain_scalar(value)


def _rows_of(batch: Any) -> Iterable[Any]:
    if hasattr(batch, "to_pydict"):
        from chatproof.data.arrow_rows import arrow_rows

        return arrow_rows(batch)
    columns = {name: batch[name] for name in batch}
    return (_plain(dict(zip(columns, values, strict=True))) for values in zip(*columns.values(), strict=True))


def audit_batch(batch: Any, guard: Guard) -> dict[str, list[Any]]:
    """For each row: `findings` (a JSON list of field and marker), `expected` (a count) and `error`."""
    results = list(map(Auditor(core_of(guard)), _rows_of(batch)))
    return {
        # JSON, since Arrow cannot tell the type of a column from a first batch that has no findings.
        "findings": [json.dumps([{"field": f, "marker": m} for f, m in result.findings]) for result in results],
        "expected": [result.expected for result in results],
        "error": [result.error for result in results],
    }


def prepare_batch(
    batch: Any,
    guard: Guard,
    *,
    turns: str | None = None,
    allow: Collection[str] = (),
    variables: Mapping[str, Any] | None = None,
) -> dict[str, list[Any]]:
    """`input_ids`, `labels`, `remarks` (a JSON list) and `error`. Filter out the results with an error.

    By default there is one result for each row, and a row that needs several sequences gets an error. With
    `turns="each"` there is one for each sequence, and `source_row` is its row's index in the batch.
    """
    choices = Choices(turns=turns or "each", allow=frozenset(allow), variables=checked_variables(dict(variables or {})))
    names = ("input_ids", "labels", "remarks", "error", *(["source_row"] if turns == "each" else []))
    columns: dict[str, list[Any]] = {name: [] for name in names}
    for index, result in enumerate(map(preparer_for(guard, choices), _rows_of(batch))):
        if turns is None and len(result.sequences) > 1:
            result = Prepared(_SEVERAL, result.findings)
        stray = [Remark("stray", *finding) for finding in result.findings]
        remarks = json.dumps([remark._asdict() for remark in result.remarks + stray])
        for ids, labels in result.sequences or [(array("i"), array("i"))]:
            for name, value in zip(names, (ids.tolist(), labels.tolist(), remarks, result.error, index), strict=False):
                columns[name].append(value)
    return columns
