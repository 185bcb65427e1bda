"""A pool of processes that each hold one prepared function."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_function: Callable[..., Any]


def become_worker() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # The pool is the parallelism.
    os.environ["FASTOKENS_BPE_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _start(pickled: Any) -> None:
    global _function
    become_worker()
    _function = pickle.loads(pickled.raw)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def call_prepared(*args: Any) -> Any:
    """Submit this to the pool, so that the function, which holds a tokenizer, is sent only once."""
    return _function(*args)


class _Pool(ProcessPoolExecutor):
    _call_queue: Any

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        # Before Python 3.11.5, a broken pool goes on sending to its dead workers for ever (CPython gh-94777).
        if sys.version_info < (3, 11, 5) and self._broken and self._call_queue:
            self._call_queue._reader.close()
        super().shutdown(wait, cancel_futures=cancel_futures)


def worker_pool(function: Callable[..., Any], size: int) -> ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")  # Forking a process that has threads can deadlock.
    # In shared memory, since sending more than a pipe holds blocks for ever if the worker dies as it starts.
    data = pickle.dumps(function)
    pickled = context.RawArray("c", len(data))
    memoryview(pickled).cast("B")[:] = data
    return _Pool(size, context, _start, (pickled,))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
