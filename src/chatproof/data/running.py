"""Runs a function on each chunk, in order, on this machine's cores or on a Ray cluster."""

import os
import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from chatproof.data.readers import CHUNK_BYTES, CHUNK_ROWS, Chunk
from chatproof.support.errors import InputError, missing_extra
from chatproof.support.workers import call_prepared, cores, worker_pool

Result = TypeVar("Result")
# Starting workers takes a second or two, which this many full chunks do not repay.
_FEW_CHUNKS = 4


def run_in_order(
    work: Callable[[Chunk], Result], chunks: Iterator[Chunk], workers: int | None, ray: str | None
) -> Iterator[Result]:
    size, first, load = workers or cores(), [], 0.0
    while load < _FEW_CHUNKS and (chunk := next(chunks, None)):
        first.append(chunk)
        load += max(chunk.size / CHUNK_BYTES, len(chunk.content) / CHUNK_ROWS)
    chunks = chain(first, chunks)
    if ray is not None:
        yield from _on_ray(work, chunks, ray, workers)
    elif size == 1 or load < _FEW_CHUNKS:
        yield from map(work, chunks)
    else:
        pool = worker_pool(work, size)
        try:
            yield from _in_order(partial(pool.submit, call_prepared), Future.result, chunks, 2 * size)
        except BrokenExecutor:
            raise InputError("a worker process died, perhaps for want of memory; try fewer --workers") from None
        finally:
            pool.shutdown(cancel_futures=True)


def _in_order(submit: Callable[[Chunk], Any], wait: Any, chunks: Iterable[Chunk], window: int) -> Iterator[Any]:
    """Only `window` chunks are in flight, which keeps memory flat."""
    pending: deque[Any] = deque()
    for chunk in chunks:
        pending.append(submit(chunk))
        if len(pending) >= window:
            yield wait(pending.popleft())
    while pending:
        yield wait(pending.popleft())


_on_this_worker: dict[bytes, Callable[[Chunk], Any]] = {}


def _ray_task(job: bytes, work: bytes, chunk: Chunk) -> bytes:
    """Pickled, since Ray would only lend a result's Arrow buffers, and reuse their memory once the job has left."""
    if job not in _on_this_worker:  # Loading a tokenizer takes longer than a chunk does.
        _on_this_worker.clear()
        _on_this_worker[job] = pickle.loads(work)
    return pickle.dumps(_on_this_worker[job](chunk))


def _on_ray(work: Any, chunks: Iterable[Chunk], address: str, workers: int | None) -> Iterator[Any]:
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
        # `ray.get` unpacks results on this thread. Futures would do it on Ray's own, even while it shuts down.
        yield from map(pickle.loads, _in_order(partial(task.remote, job, shared), ray.get, chunks, window))
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise InputError(f"{address}: the cluster failed ({cause}); install this chatproof on every node") from None
    finally:
        ray.shutdown()
