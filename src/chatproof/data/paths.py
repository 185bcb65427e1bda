"""From the names on the command line to the files of a data set."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import parse_object, read_bytes

_DATA_FILE = re.compile(
    r"\.(?:jsonl?|ndjson|csv|tsv)(?:\.(?:gz|zstd?))?$|\.(?:parquet|pq|arrow|feather)$", re.IGNORECASE
)
#: What the `datasets` library and the Hub keep beside the rows.
_METADATA = frozenset({"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "README.md", "LICENSE"})
_HELD_OUT = re.compile(r"(?<![a-z])(?:test|valid|validation|val|eval|dev)(?![a-z])", re.IGNORECASE)


@dataclass
class DataFiles:
    files: list[str] = field(default_factory=list)
    #: Files in a folder that are not of a kind that holds rows.
    skipped: list[str] = field(default_factory=list)
    #: Files that a folder or a glob brought in beside others, and that are named like a test or validation split.
    held_out: list[str] = field(default_factory=list)


def data_files(names: Sequence[str]) -> DataFiles:
    """In the order given, with folders and globs in the order of their files' names."""
    found = DataFiles()
    for name in names:
        is_pattern = not os.path.lexists(name) and glob.escape(name) != name
        matches = sorted(glob.glob(name, recursive=True)) if is_pattern else [name]
        if not matches:
            raise InputError(f"{name}: matches no file; check the pattern")
        # `folder/**` matches both a folder and the files in it.
        files = dict.fromkeys(file for match in matches for file in _files_of(match, found, is_pattern))
        if not files:
            raise InputError(f"{name}: holds no JSON, CSV, Parquet or Arrow file; check the path")
        found.files += files
        if len(matches) > 1:
            found.held_out += _held_out(list(files), os.path.commonpath(matches) or os.curdir)
    found.held_out = list(dict.fromkeys(found.held_out))
    return found


def _files_of(name: str, found: DataFiles, is_match: bool) -> list[str]:
    if not os.path.isdir(name):
        return [] if is_match and os.path.basename(name) in _METADATA else [name]
    files = list(_walk(name, found.skipped, set()))
    found.held_out += _held_out(files, name)
    return files


def _held_out(files: list[str], folder: str) -> list[str]:
    named = [file for file in files if _HELD_OUT.search(os.path.relpath(file, folder))]
    return named if len(named) < len(files) else []


def _walk(folder: str, skipped: list[str], seen: set[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    if "state.json" in names and "dataset_info.json" in names:
        yield from _saved_files(folder)
        return
    for name in names:
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            yield from _walk(path, skipped, seen)
        elif name not in _METADATA:
            if _DATA_FILE.search(name):
                yield path
            else:
                skipped.append(path)


def _saved_files(folder: str) -> list[str]:
    """`Dataset.save_to_disk` lists its shards. Other Arrow files beside them are caches, which repeat the rows."""
    path = os.path.join(folder, "state.json")
    shards = parse_object(read_bytes(path, limits.CONFIG_BYTES), path).get("_data_files")
    if not isinstance(shards, list) or not all(
        isinstance(s, dict) and isinstance(s.get("filename"), str) for s in shards
    ):
        raise InputError(f"{path}: does not list the data set's files; save it again, or name the .arrow files")
    return [os.path.join(folder, os.path.basename(shard["filename"])) for shard in shards]
