"""Finds manifests and blobs in Ollama's store."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from chatproof.sources.addresses import OLLAMA_DEFAULTS
from chatproof.sources.errors import Missing
from chatproof.sources.ollama_parts import go_fields
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import parse_object, read_bytes

Fields = Mapping[str, Any]

_NAME = re.compile(r"ollama:((?:\w[\w.:-]*/){0,2}\w[\w.-]*)(?::(\w[\w.-]*))?")
_DEFAULT_HOST, _DEFAULT_NAMESPACE = OLLAMA_DEFAULTS
# Each folder of manifests, with its name for the default registry. Releases that know the second prefer it.
_LAYOUTS = {"manifests": _DEFAULT_HOST, "manifests-v2": "ollama.com"}
_WEIGHTS = ("application/vnd.ollama.image.model", "application/vnd.ollama.image.tensor")


def _store() -> Path:
    return Path(os.environ.get("OLLAMA_MODELS") or Path.home() / ".ollama" / "models")


def blobs() -> Path:
    return _store() / "blobs"


def ollama_sources() -> list[str]:
    found = set()
    for layout, default_host in _LAYOUTS.items():
        for manifest in (_store() / layout).glob("*/*/*/[!.]*"):
            if manifest.is_file():
                *place, tag = map(unquote, manifest.parts[-4:])
                name = "/".join(place).removeprefix(default_host + "/").removeprefix(_DEFAULT_NAMESPACE + "/")
                found.add(f"ollama:{name}:{tag}")
    return sorted(found)


def manifests(address: str) -> list[list[tuple[str, Fields]]]:
    """For each file that some release of Ollama could take for this name, its manifests and their runners."""
    paths = [path for path in _manifest_paths(address) if path.exists()]  # Ollama passes over a dangling link.
    if not paths:
        raise Missing(address, f"{address}: not in the store at {_store()}; pull it, or set OLLAMA_MODELS")
    found = []
    for path in paths:
        manifest = go_fields(parse_object(read_bytes(path, limits.CONFIG_BYTES), path), str(path))
        children = list(_pulled_children(address, manifest))
        found.append([("", manifest), *children] if manifest.get("layers") or not children else children)
    return found


def _pulled_children(address: str, manifest: Fields) -> Iterator[tuple[str, Fields]]:
    """A list has one child for each runner, written out or named by its digest. Only some of them are pulled."""
    for entry in objects(address, manifest, "manifests"):
        children = [entry] if entry.get("layers") else []
        if entry.get("digest") and _is_pulled(address, entry):
            children.append(blob_fields(address, entry, "manifest"))
        for child in children:
            weights = [layer for layer in objects(address, child, "layers") if layer.get("mediatype") in _WEIGHTS]
            if not weights or any(_is_pulled(address, layer) for layer in weights):
                yield str(entry.get("runner") or child.get("runner") or ""), child


def _manifest_paths(address: str) -> Iterator[Path]:
    match = _NAME.fullmatch(address)
    if not match:
        raise InputError(f"{address}: not an Ollama name; write ollama:NAME[:TAG]")
    named: list[str] = match[1].split("/")
    host, *rest = [*OLLAMA_DEFAULTS[: 3 - len(named)], *named, str(match[2] or "latest")]
    for layout, default_host in _LAYOUTS.items():
        paths = [_store() / layout]
        for part in (default_host if host.lower() == _DEFAULT_HOST else host, *rest):
            # Ollama matches a name in any letter case, and writes the colon of a host as %3A.
            paths = [
                child
                for path in paths
                if path.is_dir()
                for child in sorted(path.iterdir())
                if unquote(child.name).lower() == part.lower()
            ]
        yield from paths


def objects(address: str, manifest: Fields, key: str) -> list[Fields]:
    entries = manifest.get(key) or []
    if not isinstance(entries, list):
        raise InputError(f"{address}: the manifest's {key} are not a list; pull the model again")
    return [go_fields(entry, f"{address} (an entry of its {key})") for entry in entries]


def _is_pulled(address: str, layer: Fields) -> bool:
    return os.path.lexists(blobs() / blob_name(address, layer))


def blob_name(address: str, layer: Fields) -> str:
    digest = layer.get("digest")
    if not isinstance(digest, str) or not re.fullmatch(r"sha256[:-][0-9a-f]{64}", digest):
        raise InputError(f"{address}: a layer has no valid digest; pull the model again")
    return digest.replace(":", "-")


def read_blob(address: str, layer: Fields, limit: int = limits.CONFIG_BYTES) -> bytes:
    name = blob_name(address, layer)
    data = read_bytes(blobs() / name, limit)
    # Ollama does not hash a blob when it loads it, so an edit in place would otherwise go unseen.
    if hashlib.sha256(data).hexdigest() != name.removeprefix("sha256-"):
        raise InputError(f"{address}: blob {name} does not match its digest, so it was altered; pull it again")
    return data


def blob_fields(address: str, layer: Fields, what: str) -> Fields:
    label = f"{address} ({what})"
    return go_fields(parse_object(read_blob(address, layer), label), label)


class NamedLayers:
    """The files of a safetensors model, which Ollama keeps as layers that have a name."""

    def __init__(self, address: str, layers: list[Fields]) -> None:
        self._address = address
        self._layers = {str(layer.get("name")): layer for layer in layers}
        if len(self._layers) != len(layers):
            raise InputError(f"{address}: two layers have the same file name, and either could be read; do not use it")

    @property
    def names(self) -> Collection[str]:
        return self._layers.keys()

    def label(self, name: str = "") -> str:
        return f"{self._address} ({name})" if name else self._address

    def read(self, name: str, limit: int) -> bytes:
        return read_blob(self._address, self._layers[name], limit)
