"""Golden cases: requests whose token ids are recorded in a lock, and replayed against it."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import zip_longest
from typing import Any

from chatproof.chat.openai import encode_arguments
from chatproof.guard.guard import Guard, core_of
from chatproof.guard.loading import Loaded, load_checked
from chatproof.guard.reviewed import refuse_dangerous
from chatproof.model.surface import with_unix_newlines
from chatproof.pin.lockfile import Case, Lock, read_lock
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
    def __init__(self, source: StrPath, lock: Lock) -> None:
        surface, backend = load_checked(source, lock)  # Only reviewed text is rendered in this process.
        refuse_dangerous(surface)
        self.has_ids = backend is not None
        loaded = Loaded(replace(surface, tokens=surface.tokens or ()), backend)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnprotectedDelimiters)
            self.guard = Guard(loaded, cache_bytes=0)
        core_of(self.guard).renderer.stop_clock(_CLOCK)

    def run(self, request: Mapping[str, Any], as_ids: bool) -> Case:
        arguments = encode_arguments(request)
        if as_ids:
            return Case(request, ids=tuple(self.guard.encode(**arguments)))
        return Case(request, text=str.__str__(self.guard.render(**arguments)))


def record_cases(source: StrPath, lock: Lock, path: StrPath) -> tuple[Case, ...]:
    lines = with_unix_newlines(decode(read_bytes(path, limits.REQUEST_BYTES), path)).split("\n")
    replayer, cases = _Replayer(source, lock), []
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                cases.append(
                    replayer.run(parse_object(line, f"{path}: line {number}", ONE_TO_A_LINE), replayer.has_ids)
                )
            except RequestError as error:
                raise InputError(f"{path}: line {number}: {error}") from None
    if not cases:
        raise InputError(f'{path}: holds no requests; write one to a line, as {{"messages": [...]}}')
    return tuple(cases)


def replay_cases(source: StrPath, lock: Lock) -> Iterator[Mismatch]:
    if not lock.cases:
        raise InputError("the lock has no cases; record some with `chatproof lock --cases FILE`")
    replayer = _Replayer(source, lock)
    for number, case in enumerate(lock.cases, 1):
        try:
            now = replayer.run(case.request, case.ids is not None)
        except RequestError as error:
            yield Mismatch(number, f"now fails: {error}")
        else:
            if now != case:
                yield Mismatch(number, _first_difference(replayer.guard, case, now))


def _first_difference(guard: Guard, then: Case, now: Case) -> str:
    old, new = (case.text or "" if case.ids is None else case.ids for case in (then, now))
    at = next(index for index, (a, b) in enumerate(zip_longest(old, new)) if a != b)
    if isinstance(old, str):
        return f"character {at} was {old[at : at + 20]!r} and is now {new[at : at + 20]!r}, after {old[:at][-30:]!r}"

    def token(ids: Any) -> str:
        return (
            f"{ids[at]} {guard.decode([ids[at]]) if 0 <= ids[at] < 1 << 32 else ''!r}" if at < len(ids) else "the end"
        )

    return f"token {at} was {token(old)} and is now {token(new)}, after {guard.decode(old[:at][-8:])!r}"


def check_cases(source: StrPath, lock: StrPath | None = None) -> int:
    """Checks the lock, then replays its cases. Returns how many there were, or raises DriftError."""
    pinned = read_lock(lock)
    if mismatches := [f"case {found.case}: {found.message}" for found in replay_cases(source, pinned)]:
        raise DriftError(some_of(mismatches, 5, "; ") + "; look for an upgrade of Jinja or tokenizers")
    return len(pinned.cases)
