"""Runs audit or prepare over whole files, in order, on this machine's cores or on a Ray cluster."""

import os
import pickle
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow
import pyarrow.parquet

from chatproof.data.readers import Chunk, read_chunks
from chatproof.data.rows import RowResult, audit_row, prepare_row
from chatproof.guard.guard import Guard
from chatproof.support.errors import InputError, missing_extra
from chatproof.support.files import atomic_output, open_regular, refuse_same_file
from chatproof.support.workers import call_prepared, cores, worker_pool

_SCHEMA = pyarrow.schema([(name, pyarrow.list_(pyarrow.int32())) for name in ("input_ids", "labels")])
_ROW_GROUP_BYTES = 32 << 20
# Starting workers takes a second or two, which a few chunks do not repay.
_FEW_CHUNKS = 4


@dataclass
class ChunkResult:
    file: str
    rows: int = 0
    #: (row, field, marker)
    findings: list[tuple[int, str, str]] = field(default_factory=list)
    #: (row, reason)
    unreadable: list[tuple[int, str]] = field(default_factory=list)
    expected: int = 0
    #: How often the template left out each kind of field.
    dropped: Counter[str] = field(default_factory=Counter)
    without_end_marker: int = 0
    written: Any = None


def field_kind(path: str) -> str:
    return re.sub(r"\[\d+\]", "[]", path)


def _process(handle: Callable[[Any, Guard], RowResult], guard: Guard, chunk: Chunk) -> ChunkResult:
    result, prepared = ChunkResult(chunk.file), []
    for number, row in chunk.rows():
        outcome = RowResult(error=str(row)) if isinstance(row, InputError) else handle(row, guard)
        result.rows += 1
        result.findings += [(number, *finding) for finding in outcome.findings]
        result.expected += outcome.expected
        result.without_end_marker += not outcome.has_end_markers
        if outcome.dropped:
            result.dropped.update(map(field_kind, outcome.dropped))
        if outcome.error:
            result.unreadable.append((number, outcome.error))
        elif outcome.input_ids:
            prepared.append(outcome)
    if prepared:
        result.written = pyarrow.record_batch(
            [[getattr(row, name) for row in prepared] for name in _SCHEMA.names], _SCHEMA
        )
    return result


def _in_order(submit: Callable[[Chunk], Any], chunks: Iterable[Chunk], window: int) -> Iterator[ChunkResult]:
    """Only `window` chunks are in flight, which keeps memory flat."""
    pending: deque[Any] = deque()
    for chunk in chunks:
        pending.append(submit(chunk))
        if len(pending) >= window:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


def _results(
    handle: Callable[[Any, Guard], RowResult],
    files: Sequence[str],
    guard: Guard,
    workers: int | None,
    ray: str | None,
) -> Iterator[ChunkResult]:
    for file in files:
        open_regular(file).close()  # A mistyped name should not wait for the files before it.
        if not any(True for chunk in read_chunks(file) for _ in chunk.rows()):
            raise InputError(f"{file}: has no rows, so nothing in it was examined; check the file")
    work, size = partial(_process, handle, guard), workers or cores()
    chunks: Iterator[Chunk] = chain.from_iterable(map(read_chunks, files))
    first = list(islice(chunks, _FEW_CHUNKS))
    is_small, chunks = len(first) < _FEW_CHUNKS, chain(first, chunks)
    if ray is not None:
        yield from _on_ray(work, chunks, ray, workers)
    elif size == 1 or is_small:
        yield from map(work, chunks)
    else:
        pool = worker_pool(work, size)
        try:
            yield from _in_order(partial(pool.submit, call_prepared), chunks, 2 * size)
        except BrokenExecutor:
            raise InputError("a worker process died, perhaps for want of memory; try fewer --workers") from None
        finally:
            pool.shutdown(cancel_futures=True)


_on_this_worker: dict[bytes, Callable[[Chunk], ChunkResult]] = {}


def _ray_task(job: bytes, work: bytes, chunk: Chunk) -> ChunkResult:
    if job not in _on_this_worker:  # Loading a tokenizer takes longer than a chunk does.
        _on_this_worker.clear()
        _on_this_worker[job] = pickle.loads(work)
    return _on_this_worker[job](chunk)


def _on_ray(work: Any, chunks: Iterable[Chunk], address: str, workers: int | None) -> Iterator[ChunkResult]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise missing_extra("ray", error) from None
    if address in ("", "local"):
        raise InputError("--ray takes the address of a running cluster; leave it out to use this machine's cores")
    try:
        ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise InputError(f"{address}: cannot join a Ray cluster ({error}); check the address and the token") from None
    try:
        # The lambda keeps `_ray_task` a reference, so that its cache is the worker's own module's.
        task = ray.remote(lambda *args: _ray_task(*args))
        job, shared = os.urandom(16), ray.put(pickle.dumps(work))
        window = 2 * (workers or int(ray.cluster_resources().get("CPU", 1)))
        yield from _in_order(lambda chunk: task.remote(job, shared, chunk).future(), chunks, window)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise InputError(f"{address}: the cluster failed ({cause}); install this chatproof on every node") from None
    finally:
        ray.shutdown()


def audit(files: Sequence[str], guard: Guard, workers: int | None, ray: str | None) -> Iterator[ChunkResult]:
    return _results(audit_row, files, guard, workers, ray)


def prepare(
    files: Sequence[str], guard: Guard, workers: int | None, ray: str | None, output: str, force: bool
) -> Iterator[ChunkResult]:
    refuse_same_file(output, files)
    guard.decode([])  # Fails now, and not on every row, if the model has no tokenizer.
    with atomic_output(output, force=force) as file, pyarrow.parquet.ParquetWriter(file, _SCHEMA) as writer:
        group: list[Any] = []
        for result in _results(prepare_row, files, guard, workers, ray):
            group += [result.written] if result.written is not None else []
            if sum(batch.nbytes for batch in group) >= _ROW_GROUP_BYTES:
                writer.write_table(pyarrow.Table.from_batches(group))
                group = []
            yield result
        writer.write_table(pyarrow.Table.from_batches(group, _SCHEMA))
