"""Bounded reads, strict JSON and atomic writes."""

import json
import os
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, BinaryIO

from chatproof.support import limits
from chatproof.support.errors import InputError

StrPath = str | os.PathLike[str]
_CORRECT_IT = "correct it or get a fresh copy"
ONE_TO_A_LINE = "write one whole object to a line, ended by LF or CRLF, with no array around them"
_inputs: ContextVar[set[str]] = ContextVar("inputs")


@contextmanager
def guarding_inputs() -> Iterator[set[str]]:
    """No file that is read inside this is overwritten inside it. An inner one keeps its reads to itself."""
    token = _inputs.set(set())
    try:
        yield _inputs.get()
    finally:
        _inputs.reset(token)


def note_inputs(*paths: StrPath) -> None:
    _inputs.get(set()).update(os.fspath(path) for path in paths)


def open_regular(path: StrPath) -> BinaryIO:
    """Opening a FIFO would hang and a device has no end, so the type is checked first."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise InputError(f"{path}: not a regular file; name a file, not a folder, pipe or device")
        note_inputs(path)
        return open(path, "rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path, its links and its permissions") from None


def check_size(label: StrPath, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{label}: larger than the {limit // limits.MIB} MiB limit; check that it is the right file")


def read_bytes(path: StrPath, limit: int) -> bytes:
    with open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        check_size(path, size, limit)
        return file.read(size)


def decode(data: bytes, label: StrPath, encoding: str = "utf-8-sig") -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"{label}: invalid UTF-8 at byte {error.start}; save it as UTF-8") from None


class AmbiguousJSON(InputError):
    """JSON that another parser would accept, and might read differently."""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Parsers disagree on which duplicate wins, so a reviewer and an engine could read different values.
    result = dict(pairs)
    if len(result) != len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise AmbiguousJSON(f"duplicate key {key[:80]!r}")
    return result


def parse_json(data: bytes | str, label: StrPath, remedy: str = _CORRECT_IT, parse_float: Any = None) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_unique_keys, parse_float=parse_float)
    except RecursionError:
        raise _too_deep(label) from None
    except AmbiguousJSON as error:
        raise AmbiguousJSON(f"{label}: {error}, which parsers read differently; keep one") from None
    except ValueError as error:
        raise InputError(f"{label}: invalid JSON ({error}); {remedy}") from None


def _too_deep(label: StrPath) -> InputError:
    return AmbiguousJSON(f"{label}: nested more than {limits.NESTING} levels deep; flatten it")


def parse_object(data: bytes | str, label: StrPath, remedy: str = _CORRECT_IT) -> dict[str, Any]:
    """A JSON object that is shallow enough for code that recurses."""
    document = parse_json(data, label, remedy)
    if not isinstance(document, dict):
        raise InputError(f"{label}: expected a JSON object, written between {{ and }}")
    level: list[Any] = [document]
    for _ in range(limits.NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return document
    raise _too_deep(label)


def refuse_same_file(output: StrPath, inputs: Iterable[StrPath]) -> None:
    if os.path.exists(output) and any(os.path.exists(path) and os.path.samefile(path, output) for path in inputs):
        raise InputError(f"{output}: is also an input, and inputs are never changed; name another output")


def refuse_existing(path: StrPath, *, force: bool) -> None:
    if os.path.lexists(path) and not force:
        raise _already_exists(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path}: not a regular file; name a file to write")


def _already_exists(path: StrPath) -> InputError:
    return InputError(f"{path}: already exists; pass --force to overwrite it")


@contextmanager
def atomic_output(path: StrPath, *, force: bool) -> Iterator[BinaryIO]:
    """A file that appears at `path` only once it is complete. A link is written through, and a mode is kept."""
    refuse_same_file(path, _inputs.get(set()))
    refuse_existing(path, force=force)
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".chatproof-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            try:
                with suppress(FileNotFoundError):
                    os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
                file.close()
                (os.replace if force else _put_unless_present)(draft, target)
            finally:
                draft.unlink(missing_ok=True)
    except FileExistsError:
        raise _already_exists(path) from None
    except OSError as error:
        raise InputError(f"{path}: cannot write ({error.strerror}); choose another place") from None


def _put_unless_present(draft: Path, target: Path) -> None:
    """Of several processes that write one new file at once, exactly one succeeds."""
    try:
        os.link(draft, target)
    except FileExistsError:
        raise
    except OSError:  # The file system has no hard links, so the name is claimed with an empty file.
        target.touch(exist_ok=False)
        os.replace(draft, target)


def write_bytes(path: StrPath, data: bytes, *, force: bool) -> None:
    with atomic_output(path, force=force) as file:
        file.write(data)
