"""Work that can be stopped: in worker processes, or for a moment in the gateway's own."""

import asyncio
import contextlib
import multiprocessing
import os
import pickle
import signal
import socket
import struct
from collections.abc import Callable
from typing import Any, TypeVar

from chatproof.support.workers import become_worker

Result = TypeVar("Result")
_LENGTH = struct.Struct("!Q")
_HAS_SIGNALS = hasattr(signal, "setitimer")
# A worker that has not stopped after this many signals is inside native code, and is killed.
_SIGNALS, _SECONDS_BETWEEN_SIGNALS = 40, 0.05
_may_interrupt = False


class Interrupted(BaseException):
    """Not an Exception, so that code which catches a template's errors lets it through."""


class WorkerDied(Exception):
    pass


def _interrupt(*_: Any) -> None:
    global _may_interrupt
    if _may_interrupt:
        _may_interrupt = False
        raise Interrupted


def _interruptible(function: Callable[..., Result], *args: Any) -> Result:
    global _may_interrupt
    try:
        _may_interrupt = True
        return function(*args)
    finally:
        _may_interrupt = False


class Briefly:
    """Calls a function in the main thread, and raises Interrupted once it has had `seconds` of the processor."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        if _HAS_SIGNALS:
            signal.signal(signal.SIGVTALRM, _interrupt)

    def __call__(self, function: Callable[..., Result], *args: Any) -> Result:
        if not _HAS_SIGNALS:
            raise Interrupted
        signal.setitimer(signal.ITIMER_VIRTUAL, self._seconds)
        try:
            return _interruptible(function, *args)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _framed(value: Any) -> bytes:
    data = pickle.dumps(value)
    return _LENGTH.pack(len(data)) + data


def _work(channel: socket.socket) -> None:
    become_worker()
    if _HAS_SIGNALS:
        signal.signal(signal.SIGUSR1, _interrupt)
    channel.setblocking(True)
    with contextlib.suppress(ConnectionError), channel.makefile("rb") as jobs:
        while header := jobs.read(_LENGTH.size):
            job = pickle.loads(jobs.read(*_LENGTH.unpack(header)))
            outcome: tuple[Any, str | None] = (None, None)
            try:
                if isinstance(job, bytes):
                    function = pickle.loads(job)
                else:
                    outcome = (_interruptible(function, *job), None)
            except (Exception, Interrupted) as error:
                outcome = (None, type(error).__name__)
            channel.sendall(_framed(outcome))


class _Worker:
    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        # Forking a process that has threads can deadlock.
        self._process = multiprocessing.get_context("spawn").Process(target=_work, args=(theirs,), daemon=True)
        with theirs:
            self._process.start()
        self._function = b""

    async def _receive(self, size: int) -> bytearray:
        buffer = bytearray(size)
        rest = memoryview(buffer)
        while rest:
            if not (count := await asyncio.get_running_loop().sock_recv_into(self._channel, rest)):
                raise ConnectionResetError
            rest = rest[count:]
        return buffer

    async def _exchange(self, job: Any) -> Any:
        await asyncio.get_running_loop().sock_sendall(self._channel, _framed(job))
        return pickle.loads(await self._receive(*_LENGTH.unpack(await self._receive(_LENGTH.size))))

    async def run(self, function: bytes, args: tuple[Any, ...], abandoned: asyncio.Future[None]) -> Any:
        """The result, and the name of any exception. Raises OSError if the process has ended."""
        if function is not self._function:
            if (outcome := await self._exchange(function))[1]:
                return outcome
            self._function = function
        if abandoned.done():
            return None, None
        exchange = asyncio.ensure_future(self._exchange(args))
        await asyncio.wait([exchange, abandoned], return_when=asyncio.FIRST_COMPLETED)
        for _ in range(_SIGNALS if _HAS_SIGNALS else 0):
            if exchange.done() or not self.is_alive():
                break
            assert self._process.pid
            os.kill(self._process.pid, signal.SIGUSR1)
            await asyncio.wait([exchange], timeout=_SECONDS_BETWEEN_SIGNALS)
        if not exchange.done():
            self._process.kill()
        return await exchange

    def is_alive(self) -> bool:
        return self._process.is_alive()

    def kill(self) -> None:
        self._process.kill()
        self._process.join()

    def close(self) -> None:
        self.kill()
        self._channel.close()


class Workers:
    """Up to `size` processes that run one function. Cancelling a call stops its work."""

    def __init__(self, size: int) -> None:
        self._free = asyncio.Semaphore(size)
        self._idle: list[_Worker] = []
        self._busy: dict[asyncio.Future[Any], _Worker] = {}
        self._function = b""

    def prepare(self, function: Callable[..., Any]) -> None:
        """Each process is sent the function once, since it may hold a tokenizer."""
        self._function = pickle.dumps(function)

    async def run(self, *args: Any) -> Any:
        await self._free.acquire()
        abandoned: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        try:
            worker = self._take()
        except OSError as error:
            self._free.release()
            raise WorkerDied(f"a worker process could not be started ({error.strerror})") from None
        # The job outlives a cancelled call, until its worker has stopped and can be used again.
        job = asyncio.ensure_future(worker.run(self._function, args, abandoned))
        self._busy[job] = worker
        job.add_done_callback(self._release)
        try:
            await asyncio.wait([job])
        finally:
            abandoned.set_result(None)
        result, failure = (None, "it ended") if job.exception() else job.result()
        if failure:
            raise WorkerDied(f"a worker process of the gateway failed ({failure}); try again")
        return result

    def _take(self) -> _Worker:
        while self._idle:
            if (worker := self._idle.pop()).is_alive():
                return worker
            worker.close()
        return _Worker()

    def _release(self, job: asyncio.Future[Any]) -> None:
        worker = self._busy.pop(job)
        if job.cancelled() or job.exception():
            worker.close()
        else:
            self._idle.append(worker)
        self._free.release()

    async def stop(self) -> None:
        for worker in self._busy.values():
            worker.kill()
        await asyncio.gather(*self._busy, return_exceptions=True)
        while self._idle:
            self._idle.pop().close()
