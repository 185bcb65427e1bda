"""A pool of processes that each hold one prepared function."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

_function: Callable[..., Any]


def _start(pickled: Any) -> None:
    global _function
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # The pool is the parallelism.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _function = pickle.loads(pickled.raw)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def call_prepared(*args: Any) -> Any:
    """Submit this to the pool, so that the function, which holds a tokenizer, is sent only once."""
    return _function(*args)


def worker_pool(function: Callable[..., Any], size: int) -> ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")  # Forking a process that has threads can deadlock.
    # In shared memory, since sending more than a pipe holds blocks for ever if the worker dies as it starts.
    data = pickle.dumps(function)
    pickled = context.RawArray("c", len(data))
    memoryview(pickled).cast("B")[:] = data
    return ProcessPoolExecutor(size, context, _start, (pickled,))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
