"""Work that can be stopped: in worker processes, or for a moment in the gateway's own."""

import asyncio
import contextlib
import multiprocessing
import pickle
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from chatproof.support.workers import become_worker

Result = TypeVar("Result")
# A new worker is slow to start, so work that nobody waits for gets up to this long to end by itself.
_POLL_SECONDS = 0.25


class Interrupted(BaseException):
    """Not an Exception, so that code which catches a template's errors lets it through."""


class WorkerDied(Exception):
    pass


class Briefly:
    """Calls a function in the main thread, and raises Interrupted once it has had `seconds` of the processor."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._is_running = seconds, False
        if hasattr(signal, "setitimer"):
            signal.signal(signal.SIGVTALRM, self._interrupt)

    def _interrupt(self, *_: Any) -> None:
        if self._is_running:  # Python can deliver a signal after the call has ended.
            self._is_running = False
            raise Interrupted

    def __call__(self, function: Callable[..., Result], *args: Any) -> Result:
        if not hasattr(signal, "setitimer"):
            raise Interrupted
        try:
            self._is_running = True
            signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds)
            return function(*args)
        finally:
            self._is_running = False
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _work(pipe: Connection) -> None:
    """Each message is a pickled function, or the arguments to call it with."""
    become_worker()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            job, answer = pipe.recv(), None
            try:
                if isinstance(job, bytes):
                    function = pickle.loads(job)
                else:
                    answer = function(*job)
            except Exception as error:  # Its message could quote a request.
                answer = WorkerDied(f"a worker process of the gateway failed ({type(error).__name__}); try again")
            pipe.send(answer)


class _Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")  # Forking a process that has threads can deadlock.
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=_work, args=(theirs,), daemon=True)
        with theirs:
            self.process.start()
        self._function = b""

    def call(self, function: bytes, args: tuple[Any, ...], abandoned: threading.Event) -> Any:
        # Loading is never cut short, or a deadline that is shorter than it would keep every worker from starting.
        if function is not self._function:
            self._exchange(function, threading.Event())
            self._function = function
        return None if abandoned.is_set() else self._exchange(args, abandoned)

    def _exchange(self, job: Any, abandoned: threading.Event) -> Any:
        self._pipe.send(job)
        while not self._pipe.poll(_POLL_SECONDS):
            if abandoned.is_set():
                self.process.kill()
                self.process.join()
        if isinstance(answer := self._pipe.recv(), WorkerDied):
            raise answer
        return answer


class Workers:
    """Up to `size` processes, each with a thread that waits for it. Cancelling a call stops its work."""

    def __init__(self, size: int) -> None:
        self._threads = ThreadPoolExecutor(size)
        self._workers: dict[int, _Worker] = {}
        self._function: Any = None
        self._pickled = b""

    async def run(self, function: Callable[..., Result], *args: Any) -> Result:
        """A process is sent each function only once, since it may hold a tokenizer."""
        if function is not self._function:
            self._function, self._pickled = function, pickle.dumps(function)
        abandoned = threading.Event()
        try:
            return await asyncio.wrap_future(self._threads.submit(self._call, self._pickled, args, abandoned))
        except (OSError, EOFError):
            raise WorkerDied("a worker process of the gateway ended, or could not start; try again") from None
        finally:
            abandoned.set()

    def _call(self, function: bytes, args: tuple[Any, ...], abandoned: threading.Event) -> Any:
        thread = threading.get_ident()
        if thread not in self._workers or not self._workers[thread].process.is_alive():
            self._workers[thread] = _Worker()
        return self._workers[thread].call(function, args, abandoned)

    def stop(self) -> None:
        for worker in list(self._workers.values()):
            worker.process.kill()
        self._threads.shutdown(cancel_futures=True)
