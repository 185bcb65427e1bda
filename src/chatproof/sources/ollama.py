"""A model in Ollama's store as a Surface."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from chatproof.model.surface import Surface, Template
from chatproof.sources.gguf import read_gguf
from chatproof.sources.store import LocalFolder
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import decode, parse_json, parse_object, read_bytes

GO_TEMPLATE = "go"
_DEFAULTS = ("registry.ollama.ai", "library")
_NAME = re.compile(r"ollama:((?:\w[\w.:-]*/){0,2}\w[\w.-]*)(?::(\w[\w.-]*))?")
_LAYER = "application/vnd.ollama.image."


def _store() -> Path:
    return Path(os.environ.get("OLLAMA_MODELS") or Path.home() / ".ollama" / "models")


def ollama_sources() -> Iterator[str]:
    for manifest in sorted((_store() / "manifests").glob("*/*/*/[!.]*")):
        *place, tag = manifest.parts[-4:]
        name = "/".join(place).removeprefix(_DEFAULTS[0] + "/").removeprefix(_DEFAULTS[1] + "/")
        yield f"ollama:{name}:{tag}"


def injected_text(system: Any, messages: Any, label: str) -> dict[str, str]:
    """What Ollama puts before every chat, keyed alike for the store and for a running server."""
    if not isinstance(messages or [], list) or not all(isinstance(m, dict) for m in messages or []):
        raise InputError(f"{label}: the model's messages are not a list of objects; create it again")
    injected = {"system": str(system)} if system else {}
    for index, message in enumerate(messages or []):
        rest = {key: value for key, value in message.items() if value and key not in ("role", "content")}
        text = str(message.get("content", "")) + (json.dumps(rest, sort_keys=True) if rest else "")
        injected[f"message {index} ({message.get('role')})"] = text
    return injected


def read_ollama(address: str) -> Surface:
    manifest = _manifest(address)
    layers = manifest.get("layers")
    if not isinstance(layers, list) or not all(isinstance(layer, dict) for layer in layers):
        raise InputError(f"{address}: the manifest lists no layers; pull the model again")
    config = parse_object(_small_blob(address, manifest.get("config")), f"{address} (config)")
    model = Surface(address, "ollama", ())
    # Where a kind of layer repeats, Ollama takes the last.
    small: dict[str, bytes] = {}
    weights: dict[str, list[str]] = {"model": [], "adapter": []}
    for layer in layers:
        kind = str(layer.get("mediaType")).removeprefix(_LAYER).replace("prompt", "template")
        if kind in weights:
            weights[kind].append(_blob_name(address, layer))
        elif kind in ("template", "system", "messages", "params"):
            small[kind] = _small_blob(address, layer)
    if weights["model"]:
        model = read_gguf(LocalFolder(_store() / "blobs"), weights["model"][-1])

    def layer_json(kind: str) -> Any:
        return parse_json(small.get(kind, b"null"), f"{address} ({kind} layer)")

    settings = {f"ollama {key}": config[key] for key in ("renderer", "parser") if config.get(key)}
    if "params" in small:
        params = parse_object(small["params"], f"{address} (params layer)")
        settings.update({f"ollama parameter {key}": value for key, value in params.items()})
    if weights["adapter"]:
        settings["ollama adapters"] = weights["adapter"]
    system = decode(small.get("system", b""), f"{address} (system layer)", "utf-8")
    renderer = config.get("renderer")
    return replace(
        model,
        source=address,
        kind="ollama",
        templates=_templates(address, model, small.get("template"), bool(renderer)),
        injected=injected_text(system, layer_json("messages"), address),
        settings={**model.settings, **settings},
        unread=(*model.unread, f"the built-in renderer {renderer!r}") if renderer else model.unread,
    )


def _templates(address: str, model: Surface, go: bytes | None, renderer: bool) -> tuple[Template, ...]:
    jinja_user = "Ollama, if it supports more than the Go template" if go else "Ollama"
    found = [replace(t, source=address, used_by=() if renderer else (jinja_user,)) for t in model.templates]
    if go:
        text = decode(go, f"{address} (template layer)", "utf-8")
        found.append(Template(GO_TEMPLATE, text, address, "template layer", "go", ("Ollama",) * (not renderer)))
    return tuple(found)


def _manifest(address: str) -> dict[str, Any]:
    match = _NAME.fullmatch(address)
    if not match:
        raise InputError(f"{address}: not an Ollama name; write ollama:NAME[:TAG]")
    parts = match[1].split("/")
    path = _store().joinpath("manifests", *_DEFAULTS[: 3 - len(parts)], *parts, match[2] or "latest")
    if not os.path.lexists(path):
        raise InputError(f"{address}: not in the store at {_store()}; pull it, or set OLLAMA_MODELS")
    return parse_object(read_bytes(path, limits.CONFIG_BYTES), path)


def _blob_name(address: str, layer: Any) -> str:
    digest = layer.get("digest") if isinstance(layer, Mapping) else None
    if not isinstance(digest, str) or not re.fullmatch(r"sha256[:-][0-9a-f]{64}", digest):
        raise InputError(f"{address}: a layer has no valid digest; pull the model again")
    return digest.replace(":", "-")


def _small_blob(address: str, layer: Any) -> bytes:
    name = _blob_name(address, layer)
    data = read_bytes(_store() / "blobs" / name, limits.CONFIG_BYTES)
    # Ollama does not hash a blob when it loads it, so an edit in place would otherwise go unseen.
    if hashlib.sha256(data).hexdigest() != name.removeprefix("sha256-"):
        raise InputError(f"{address}: blob {name} does not match its digest, so it was altered; pull it again")
    return data
