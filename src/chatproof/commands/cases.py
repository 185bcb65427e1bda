"""Golden cases: requests whose token ids or prompts are recorded in a lock, and replayed against it."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import zip_longest
from typing import Any

from chatproof.api.guard import Guard, core_of
from chatproof.api.reviewed import refuse_dangerous
from chatproof.chat.openai import encode_arguments
from chatproof.guard.loading import Loaded, load_checked
from chatproof.model.surface import Template, with_unix_newlines
from chatproof.pin.lockfile import GoldenCase, Lock
from chatproof.pin.locks import lock_for
from chatproof.probe.confine import Fault, Sandbox
from chatproof.probe.trials import Trial
from chatproof.support import limits
from chatproof.support.errors import DriftError, InputError, RequestError, UnprotectedDelimiters, some_of
from chatproof.support.files import ONE_TO_A_LINE, StrPath, decode, parse_object, read_bytes

# Part of the lock format: a template that prints the date must give the same ids tomorrow.
_CLOCK = datetime(2025, 1, 1)


@dataclass(frozen=True)
class Mismatch:
    #: Counts from 1.
    case: int
    message: str


class _Replayer:
    def __init__(self, source: StrPath, lock: Lock, sandbox: Sandbox) -> None:
        self._surface, self._backend = load_checked(source, lock)  # Only reviewed text is rendered in this process.
        self._sandbox = sandbox
        self._jinja = tuple(each for each in self._surface.templates if each.language == "jinja")

    @cached_property
    def guard(self) -> Guard:
        refuse_dangerous(replace(self._surface, templates=self._jinja))
        loaded = Loaded(replace(self._surface, tokens=self._surface.tokens or ()), self._backend)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnprotectedDelimiters)
            guard = Guard(loaded, cache_bytes=0, fast=False)
        core_of(guard).renderer.stopped_at = _CLOCK
        return guard

    @cached_property
    def _go(self) -> Template | None:
        found = [each for each in self._surface.templates if each.language == "go"]
        if len({each.text for each in found}) > 1:
            places = some_of([each.source for each in found], 5)
            raise InputError(f"{self._surface.source}: has Go templates that differ ({places}); lock one of them")
        return found[0] if found else None

    def record(self, request: Mapping[str, Any]) -> GoldenCase:
        """Uses the Go template where Ollama serves the model with it, or where there is no other."""
        is_ollamas = self._surface.kind in ("ollama", "modelfile")
        if (not self._jinja and self._go) or (is_ollamas and self._go and self._go.used_by):
            return self._with_go(request)
        return self._with_jinja(request, self._backend is not None)

    def replay(self, case: GoldenCase) -> GoldenCase:
        if case.language == "go":
            return self._with_go(case.request)
        return self._with_jinja(case.request, case.ids is not None)

    def _with_jinja(self, request: Mapping[str, Any], as_ids: bool) -> GoldenCase:
        guard, arguments = self.guard, encode_arguments(request)
        if as_ids:
            return GoldenCase(request, ids=tuple(guard.encode(**arguments)))
        return GoldenCase(request, text=core_of(guard).render(**arguments).text)

    def _with_go(self, request: Mapping[str, Any]) -> GoldenCase:
        if self._go is None:
            raise RequestError("the case was recorded with a Go template, and this source has none")
        try:
            outcome = self._sandbox.render(self._go, self._surface, Trial(request, _CLOCK.isoformat()))
        except Fault as fault:
            raise RequestError(fault.finding.message) from None
        if outcome.prompt is None:
            raise RequestError(outcome.error or "")
        return GoldenCase(request, text=outcome.prompt, language="go")

    def mismatch(self, number: int, then: GoldenCase, now: GoldenCase) -> Mismatch:
        if _form(then) != _form(now):
            return Mismatch(number, f"was recorded as {_form(then)}, and is now {_form(now)}")
        old, new = (case.text or "" if case.ids is None else case.ids for case in (then, now))
        at = next(index for index, (a, b) in enumerate(zip_longest(old, new)) if a != b)
        if isinstance(old, str):
            change = f"character {at} was {old[at : at + 20]!r} and is now {new[at : at + 20]!r}"
            return Mismatch(number, f"{change}, after {old[:at][-30:]!r}")
        change = f"token {at} was {self._token(old, at)} and is now {self._token(new, at)}"
        return Mismatch(number, f"{change}, after {self.guard.decode(old[:at][-8:])!r}")

    def _token(self, ids: Any, at: int) -> str:
        if at == len(ids):
            return "the end"
        return f"{ids[at]} {self.guard.decode([ids[at]]) if 0 <= ids[at] < 1 << 32 else ''!r}"


def _form(case: GoldenCase) -> str:
    return "a Go template's text" if case.language == "go" else "text" if case.ids is None else "token ids"


def record_cases(source: StrPath, lock: Lock, path: StrPath) -> tuple[GoldenCase, ...]:
    lines = with_unix_newlines(decode(read_bytes(path, limits.REQUEST_BYTES), path)).split("\n")
    cases = []
    with Sandbox() as sandbox:
        replayer = _Replayer(source, lock, sandbox)
        for number, line in enumerate(lines, 1):
            if line.strip():
                try:
                    cases.append(replayer.record(parse_object(line, f"{path}: line {number}", ONE_TO_A_LINE)))
                except RequestError as error:
                    raise InputError(f"{path}: line {number}: {error}") from None
    if not cases:
        raise InputError(f'{path}: holds no requests; write one to a line, as {{"messages": [...]}}')
    return tuple(cases)


def record_again(source: StrPath, lock: Lock) -> tuple[tuple[GoldenCase, ...], tuple[Mismatch, ...]]:
    """The lock's cases as `source` gives them now, and those that came out differently."""
    cases, mismatches = [], []
    with Sandbox() as sandbox:
        replayer = _Replayer(source, lock, sandbox)
        for number, case in enumerate(lock.cases, 1):
            try:
                cases.append(now := replayer.record(case.request))
            except RequestError as error:
                remedy = "pass --cases FILE with the requests to keep"
                raise InputError(f"{source}: case {number} of the lock now fails ({error}); {remedy}") from None
            if now != case:
                mismatches.append(replayer.mismatch(number, case, now))
    return tuple(cases), tuple(mismatches)


def replay_cases(source: StrPath, lock: Lock) -> Iterator[Mismatch]:
    if not lock.cases:
        raise InputError("the lock has no cases; record some with `chatproof lock --cases FILE`")
    with Sandbox() as sandbox:
        replayer = _Replayer(source, lock, sandbox)
        for number, case in enumerate(lock.cases, 1):
            try:
                now = replayer.replay(case)
            except RequestError as error:
                yield Mismatch(number, f"now fails: {error}")
            else:
                if now != case:
                    yield replayer.mismatch(number, case, now)


def check_cases(source: StrPath, lock: StrPath | None = None) -> int:
    """Checks the lock, then replays its cases. Returns how many there were, or raises DriftError."""
    pinned = lock_for(source, lock)
    if mismatches := [f"case {found.case}: {found.message}" for found in replay_cases(source, pinned)]:
        raise DriftError(some_of(mismatches, 5, "; ") + "; look for an upgrade of Jinja or tokenizers")
    return len(pinned.cases)
