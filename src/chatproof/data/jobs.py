"""Runs audit or prepare over whole files."""

import os
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from chatproof.api.guard import Guard, core_of
from chatproof.data.auditing import Audited, Auditor
from chatproof.data.output import Writer, output_schema, record_batch
from chatproof.data.preparing import IGNORED, Choices, Prepared, Preparer, preparer_for
from chatproof.data.readers import Chunk, read_chunks
from chatproof.data.running import run_in_order
from chatproof.masks.checks import Remark
from chatproof.support.errors import InputError
from chatproof.support.files import atomic_output, open_regular, refuse_same_file
from chatproof.support.workers import cores

EXAMPLES = 3
_INDEX = re.compile(r"\[\d+\]")


class Shown(NamedTuple):
    file: str
    row: int
    #: The row's ids, decoded in stretches, each with whether it is trained.
    stretches: list[tuple[str, bool]]


@dataclass
class ChunkResult:
    file: str
    rows: int = 0
    #: (row, field, marker)
    findings: list[tuple[int, str, str]] = field(default_factory=list)
    #: (row, reason)
    unreadable: list[tuple[int, str]] = field(default_factory=list)
    expected: int = 0
    #: The numbers of the rows that each kind of remark applies to.
    remarks: dict[Remark, list[int]] = field(default_factory=dict)
    #: How many written sequences have each length, in tokens.
    lengths: Counter[int] = field(default_factory=Counter)
    trained: int = 0
    #: The written sequences as an Arrow batch, and the numbers of their rows.
    written: Any = None
    numbers: list[int] = field(default_factory=list)


def field_kind(path: str) -> str:
    return _INDEX.sub("[]", path)


def _count(result: ChunkResult, number: int, outcome: Audited | Prepared) -> None:
    result.rows += 1
    result.findings += [(number, *finding) for finding in outcome.findings]
    if outcome.error:
        result.unreadable.append((number, outcome.error))


def _audit_chunk(auditor: Auditor, chunk: Chunk) -> ChunkResult:
    result = ChunkResult(chunk.file)
    for number, row in chunk.rows():
        outcome = auditor(row)
        _count(result, number, outcome)
        result.expected += outcome.expected
    return result


def _prepare_chunk(preparer: Preparer, schema: Any, chunk: Chunk) -> ChunkResult:
    result, written = ChunkResult(chunk.file), []
    for number, row in chunk.rows():
        outcome = preparer(row)
        _count(result, number, outcome)
        if not outcome.error:
            written += [(number, row, sequence) for sequence in outcome.sequences]
            result.lengths.update([len(ids) for ids, _ in outcome.sequences])
            result.trained += outcome.trained
            for remark in dict.fromkeys(each._replace(field=field_kind(each.field)) for each in outcome.remarks):
                result.remarks.setdefault(remark, []).append(number)
    if written:
        result.written, result.numbers = record_batch(schema, chunk, written), [number for number, _, _ in written]
    return result


def _check_files(files: Sequence[str]) -> None:
    """A mistyped name should not wait for the files before it."""
    for file in files:
        open_regular(file).close()
        if not any(True for chunk in read_chunks(file) for _ in chunk.rows()):
            raise InputError(f"{file}: has no rows, so nothing in it was examined; check the file")


def _chunks(files: Sequence[str]) -> Iterator[Chunk]:
    return (replace(chunk, file_index=n) for n, file in enumerate(files) for chunk in read_chunks(file))


def audit(
    files: Sequence[str], guard: Guard, workers: int | None, ray: str | None
) -> Generator[ChunkResult, None, None]:
    _check_files(files)
    yield from run_in_order(partial(_audit_chunk, Auditor(core_of(guard))), _chunks(files), workers, ray)


def prepare(
    files: Sequence[str],
    guard: Guard,
    workers: int | None,
    ray: str | None,
    output: str | None,
    force: bool,
    choices: Choices | None = None,
) -> Generator[ChunkResult, None, None]:
    """Without an output, the rows are only looked at."""
    choices, core = choices or Choices(), core_of(guard)
    encoder = core.encoder  # Fails now if the model has no tokenizer.
    if not core.renderer.templates:
        raise InputError(f"{core.surface.source}: has no chat template; pass one with --template")
    _check_files(files)
    schema = output_schema(choices.keep, _chunks(files))
    work = partial(_prepare_chunk, preparer_for(guard, choices), schema)
    if output is None:
        yield from map(work, _chunks(files))
        return
    refuse_same_file(output, files)
    encoder.expect(sum(map(os.path.getsize, files)) // (workers or cores()))
    with suppress(_NothingToWrite), atomic_output(output, force=force) as file, closing(Writer(file, schema)) as writer:
        for result in run_in_order(work, _chunks(files), workers, ray):
            if result.written is not None:
                writer.add(result.written)
            yield result
        if not writer.rows:
            raise _NothingToWrite
        writer.flush()


class _NothingToWrite(Exception):
    """Abandons the output, so that whatever was at its path stays there."""


def shown(result: ChunkResult, guard: Guard, most: int) -> Iterator[Shown]:
    """Decoded from what is written, so that it shows the labels themselves."""
    for index, number in enumerate(result.numbers[:most]):
        ids, labels = (result.written.column(name)[index].as_py() for name in ("input_ids", "labels"))
        whole, stretches, count, position = guard.decode(ids), [], 0, 0
        for is_trained, group in groupby(labels, key=lambda label: label != IGNORED):
            count += len(list(group))
            # Decoding a stretch alone would lose the space that some tokenizers strip from the start.
            end = len(guard.decode(ids[:count]))
            stretches.append((whole[position:end], is_trained))
            position = end
        yield Shown(result.file, number, stretches)
