"""From the names on the command line to the files of a data set."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import parse_object, read_bytes

_DATA_FILE = re.compile(
    r"\.(?:jsonl?|ndjson|csv|tsv)(?:\.(?:gz|zstd?))?$|\.(?:parquet|pq|arrow|feather)$", re.IGNORECASE
)
#: What the `datasets` library and the Hub keep beside the rows.
_METADATA = frozenset({"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "README.md", "LICENSE"})
HELD_OUT = re.compile(
    r"(?<![a-z])(?:tests?|testing|valid|validation|val|evals?|evaluation|dev|held_?out|holdout)(?:set)?(?![a-z])",
    re.IGNORECASE,
)


@dataclass
class DataFiles:
    files: list[str] = field(default_factory=list)
    #: Files in a folder that are not of a kind that holds rows.
    skipped: list[str] = field(default_factory=list)
    #: Files of a test or validation split that only a folder or a wildcard brought in, and that are left out.
    held_out: list[str] = field(default_factory=list)


def data_files(names: Sequence[str], for_training: bool = False) -> DataFiles:
    """Each file once, in the order given, with folders and globs in the order of their files' names."""
    found = DataFiles()
    files: dict[str, str] = {}
    held_out: dict[str, str] = {}
    for name in names:
        steps = name.split(os.sep)
        fixed = len(steps) if os.path.lexists(name) else len(list(takewhile(lambda s: glob.escape(s) == s, steps)))
        base, pattern = os.sep.join(steps[:fixed]) or os.sep * os.path.isabs(name), steps[fixed:]
        if not (matches := sorted(_matches(base, pattern, set()))):
            raise InputError(f"{name}: matches no file; check the pattern")
        seen: set[str] = set()
        matches = [match for match in matches if not pattern or os.path.basename(match) not in _METADATA]
        if not (own := [file for match in matches for file in _walk(match, found.skipped, seen)]):
            raise InputError(f"{name}: holds no JSON, CSV, Parquet or Arrow file; check the path")
        is_named = not for_training or HELD_OUT.search(" ".join(pattern))
        for file in own:
            is_held_out = not is_named and HELD_OUT.search(file[len(base) :])
            (held_out if is_held_out else files).setdefault(os.path.realpath(file), file)
    found.files, found.held_out = list(files.values()), [file for real, file in held_out.items() if real not in files]
    if not found.files:
        raise InputError(f"{found.held_out[0]}: looks like test or validation data; to train on it, name the file")
    return found


def _names(folder: str) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder or os.curdir) if not name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror}); check its permissions") from None


def _matches(path: str, pattern: list[str], seen: set[tuple[str, int]]) -> Iterator[str]:
    """`glob.glob` would follow a loop of links, and pass over a folder that it cannot read."""
    if not pattern:
        yield path
    elif os.path.isdir(path or os.curdir) and (visit := (os.path.realpath(path), len(pattern))) not in seen:
        seen.add(visit)
        if pattern[0] in ("**", ""):
            yield from _matches(path or os.curdir * (len(pattern) == 1), pattern[1:], seen)
        for name in fnmatch.filter(_names(path), pattern[0]):
            yield from _matches(os.path.join(path, name), pattern if pattern[0] == "**" else pattern[1:], seen)


def _walk(path: str, skipped: list[str], seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(path)) in seen:
        return
    seen.add(real)
    if not os.path.isdir(path):
        yield path
    elif {"state.json", "dataset_info.json"}.issubset(names := _names(path)):
        yield from _saved_files(path)
    else:
        for inner in (os.path.join(path, name) for name in names if name not in _METADATA):
            if os.path.isdir(inner) or _DATA_FILE.search(inner):
                yield from _walk(inner, skipped, seen)
            else:
                skipped.append(inner)


def _saved_files(folder: str) -> list[str]:
    """`Dataset.save_to_disk` lists its shards. Other Arrow files beside them are caches, which repeat the rows."""
    path = os.path.join(folder, "state.json")
    shards = parse_object(read_bytes(path, limits.CONFIG_BYTES), path).get("_data_files")
    if not isinstance(shards, list) or not all(
        isinstance(s, dict) and isinstance(s.get("filename"), str) for s in shards
    ):
        raise InputError(f"{path}: does not list the data set's files; save it again, or name the .arrow files")
    return [os.path.join(folder, os.path.basename(shard["filename"])) for shard in shards]
