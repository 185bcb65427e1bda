"""Runs templates in Jinja's sandbox, in a separate process with limits on time, memory and output."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import IO, Any

from chatproof.chat.context import template_context
from chatproof.chat.forms import Handover
from chatproof.model.surface import Surface, Template
from chatproof.probe.ollama import preset_of
from chatproof.probe.trials import Outcome, Trial
from chatproof.scan.rules.render_fault import fault_finding
from chatproof.support.errors import InputError

#: The processor time that one render may take. A busy or suspended machine uses none of it.
SECONDS = 3
_WAIT_SECONDS = 90
_AHEAD = 16
# Compiling takes time in proportion to the template, and is not the template's fault.
_COMPILE_SECONDS_PER_BYTE = 2e-5
_STAND_IN_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


class Fault(Exception):
    """A render hung, overran a limit or crashed."""

    def __init__(self, what: str, trial: Trial, is_quick: bool = False) -> None:
        #: Whether the sandbox stopped the render at once, as it does an endless recursion.
        self.is_quick = is_quick
        self.trial = trial
        self.finding = fault_finding(what)


class Sandbox:
    """One worker serves many renders, and is replaced after a fault."""

    def __init__(self) -> None:
        self.unenforced: list[str] = []
        #: The processor time that all its renders have taken.
        self.seconds = 0.0
        self._today = date.today().isoformat()
        self._process: subprocess.Popen[bytes] | None = None
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._loaded: tuple[str, str] | None = None

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _start(self) -> "subprocess.Popen[bytes]":
        # -I keeps the working folder, which may be the model's, off the import path. No secret is passed on.
        paths = [path for path in sys.path if os.path.isabs(path) and path != os.getcwd()]
        code = f"import sys; sys.path[:] = {paths!a}; from chatproof.probe.worker import main; main()"
        environment = {key: os.environ[key] for key in ("SYSTEMROOT", "LD_LIBRARY_PATH") if key in os.environ}
        pipe = subprocess.PIPE
        process = self._process = subprocess.Popen(
            [sys.executable, "-I", "-c", code],
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.DEVNULL,
            env=environment,
        )
        self._replies, self._loaded = queue.SimpleQueue(), None
        threading.Thread(target=_relay, args=(process.stdout, self._replies), daemon=True).start()
        if not (ready := self._reply(_WAIT_SECONDS)):
            raise InputError("the process that renders templates did not start; check the installation")
        self.unenforced = ready["unenforced"]
        return process

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                process.stdin and process.stdin.close()

    def _reply(self, seconds: float) -> Any:
        """Returns None on a time-out. Returns an empty dictionary if the worker exited."""
        try:
            return json.loads(self._replies.get(timeout=seconds) or b"{}")
        except queue.Empty:
            return None

    def render(self, template: Template, model: Surface, trial: Trial) -> Outcome:
        self._send(template, model, trial)
        return self._receive(template, trial)

    @contextlib.contextmanager
    def rendering(
        self, template: Template, model: Surface, trials: Sequence[Trial]
    ) -> Iterator[Iterator[Outcome | Fault]]:
        """Each trial's result, in order. The worker renders the next few while the caller reads one."""
        sent = received = 0

        def results() -> Iterator[Outcome | Fault]:
            nonlocal sent, received
            for trial in trials:
                if not self._process:  # What was sent to a worker that has since been stopped is lost.
                    sent = received
                while sent < min(received + _AHEAD, len(trials)):
                    self._send(template, model, trials[sent])
                    sent += 1
                received += 1
                try:
                    yield self._receive(template, trial)
                except Fault as fault:
                    yield fault

        try:
            yield results()
        finally:
            if sent > received:  # Nobody will read those replies.
                self._stop()

    def _send(self, template: Template, model: Surface, trial: Trial) -> None:
        process = self._process or self._start()
        source = None if self._loaded == (template.language, template.text) else template.text
        job: dict[str, Any] = {
            "template": source,
            "language": template.language,
            "now": trial.now or self._today,
            "seed": trial.seed,
            "seconds": SECONDS + len(source or "") * _COMPILE_SECONDS_PER_BYTE,
        }
        if template.language == "go":
            job.update(request=dict(trial.request), preset=preset_of(template, model))
        else:
            job.update(
                is_raw=trial.raw,
                variables=template_context(own_variables(model), trial.request, None if trial.raw else Handover()),
            )
        assert process.stdin
        with contextlib.suppress(OSError):  # A dead worker shows below, as an empty reply.
            process.stdin.write(json.dumps(job).encode() + b"\n")
            process.stdin.flush()
        self._loaded = template.language, template.text

    def _receive(self, template: Template, trial: Trial) -> Outcome:
        process = self._process
        assert process
        reply = self._reply(_WAIT_SECONDS + SECONDS + len(template.text) * _COMPILE_SECONDS_PER_BYTE)
        if reply is None:
            self._stop()
            raise InputError(
                f"{template.source}: a render did not finish in {_WAIT_SECONDS} s; try again on a less busy machine"
            )
        self.seconds += reply.pop("seconds", 0)
        if "overrun" in reply:
            raise Fault(reply["overrun"], trial, is_quick=True)
        if not reply or "fault" in reply:
            self._stop()
            is_slow = hasattr(signal, "SIGPROF") and process.returncode == -signal.SIGPROF
            what = f"took more than {SECONDS} s of processor time" if is_slow else reply.get("fault", "crashed")
            raise Fault(what, trial)
        return Outcome(**reply)


def own_variables(model: Surface) -> Mapping[str, str]:
    return model.variables if model.kind != "template" else _STAND_IN_TOKENS


def _relay(stream: IO[bytes], replies: "queue.SimpleQueue[bytes]") -> None:
    with stream:
        for line in stream:
            replies.put(line if line.endswith(b"\n") else b"")
    replies.put(b"")
