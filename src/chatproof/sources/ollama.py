"""A model in Ollama's store as a Surface, read as Ollama reads it. Where two readings are possible, it is refused."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from chatproof.model.surface import Injected, Surface, Template, digest_of
from chatproof.sources import ollama_store as store
from chatproof.sources.engine_files import add_engine_files
from chatproof.sources.engines import OLLAMA
from chatproof.sources.folder import folder_surface
from chatproof.sources.gguf import is_later_shard, read_gguf
from chatproof.sources.ollama_parts import (
    GO_TEMPLATE,
    NAMED_LAYERS,
    PARAMETER,
    go_fields,
    injected_text,
    message_fields,
    other_renderer,
    unread_code,
)
from chatproof.sources.ollama_store import Fields
from chatproof.sources.store import LocalFolder
from chatproof.support.errors import InputError
from chatproof.support.files import decode, parse_json, parse_object

_PREFIX = "application/vnd.ollama.image."
_READ = ("model", "json", "template", "system", "messages", "params", "adapter")
_HOLDS_NO_PROMPT = ("license", "projector", "tensor", "draft", "embed")
_KINDS = {_PREFIX + kind: kind for kind in (*_READ, *_HOLDS_NO_PROMPT)} | {_PREFIX + "prompt": "template"}
# Such a layer only stops an older Ollama from pruning the blob that it names.
_KEEPS_A_BLOB = "application/vnd.docker.distribution.manifest.v2+json"
# Every other key of the config is pinned. Even the model's size counts, since it chooses between Gemma 4's renderers.
_ABOUT_THE_FILES = ("file_type", "rootfs", "os", "architecture", "requires")


def read_ollama(address: str) -> Surface:
    """A request can choose its runner, so what the other runners have is laid over the first one's."""
    files = [[(runner, _surface(address, each)) for runner, each in file] for file in store.manifests(address)]
    runners = dict(files[-1])
    # The last file is the one that a current Ollama reads. For older releases it copies one runner's manifest.
    if any(model not in ([runners[name]] if name in runners else runners.values()) for f in files for name, model in f):
        raise InputError(
            f"{address}: the store holds several manifests for this name that give different prompts, "
            "and Ollama could take either; remove the model and pull it again"
        )
    first, *others = sorted(runners, key=lambda name: (not runners[name].shapes_a_prompt, name != "llamacpp", name))
    model = runners[first]
    parts = {f"runner {name}": _with_tokens_as_digest(runners[name]) for name in others if runners[name] != model}
    return replace(add_engine_files(model, parts), rendered_by=model.rendered_by) if parts else model


def _with_tokens_as_digest(model: Surface) -> Surface:
    digest = digest_of([model.variables, model.tokens, model.trailing_bytes])
    return replace(model, digests={**model.digests, "variables and added tokens": digest})


def _surface(address: str, manifest: Fields) -> Surface:
    layers: dict[str, list[Fields]] = defaultdict(list)
    unknown = []
    for layer in store.objects(address, manifest, "layers"):
        media_type = str(layer.get("mediatype"))
        if media_type in _KINDS:
            layers[_KINDS[media_type]].append(layer)
        elif media_type != _KEEPS_A_BLOB:
            unknown.append(f"a layer of type {media_type[:80]!r}, which Ollama ignores")
    entry = go_fields(manifest.get("config") or {}, f"{address} (config)")
    config = store.blob_fields(address, entry, "config") if entry.get("digest") else {}

    def last_text(kind: str) -> str | None:
        if not layers[kind]:
            return None
        return decode(store.read_blob(address, layers[kind][-1]), f"{address} ({kind} layer)", "utf-8")

    settings = {f"ollama {key}": value for key, value in config.items() if value and key not in _ABOUT_THE_FILES}
    for layer in layers["params"]:  # Ollama decodes each of these into the same map.
        parameters = parse_object(store.read_blob(address, layer), f"{address} (params layer)")
        settings.update({PARAMETER + name: value for name, value in parameters.items()})
    if layers["adapter"]:
        settings["ollama adapters"] = [store.blob_name(address, layer) for layer in layers["adapter"]]
    if len(layers["messages"]) > 1:
        raise InputError(f"{address}: has several messages layers, which Ollama would mix; do not use this model")
    messages = parse_json(last_text("messages") or "null", f"{address} (messages layer)")

    injected = injected_text(last_text("system"), messages, address)
    settings.update(message_fields(messages, address))

    text = last_text("template")
    go = None if text is None else Template(GO_TEMPLATE, text, address, "template layer", "go")
    base = replace(_weights(address, layers), source=address, kind="ollama")
    model = as_ollama_serves(base, go, injected, settings)
    templates = tuple(replace(template, source=address) for template in model.templates)
    return replace(model, templates=templates, unread=(*model.unread, *dict.fromkeys(unknown)))


def _weights(address: str, layers: Mapping[str, list[Fields]]) -> Surface:
    """The tokenizer and the Jinja templates that came with the weights."""
    named = [layer for layer in layers["json"] if layer.get("name")]
    folder = LocalFolder(store.blobs())
    ggufs = list(dict.fromkeys(store.blob_name(address, layer) for layer in layers["model"]))
    # Some releases load the first model layer and some the last, so only the shards of one model are certain.
    if (named and ggufs) or not all(is_later_shard(folder, name) for name in ggufs[1:]):
        raise InputError(f"{address}: holds several models, and Ollama could load either; do not use it")
    if ggufs:
        return read_gguf(folder, ggufs[0])
    if named:
        model = folder_surface(store.NamedLayers(address, named))
        return replace(model, settings={**model.settings, NAMED_LAYERS: True})
    return Surface(address, "ollama", ())


def as_ollama_serves(
    base: Surface, go: Template | None, injected: Mapping[str, Injected], settings: Mapping[str, Any]
) -> Surface:
    """`base` with Ollama's own parts laid over it."""
    renderer = other_renderer(settings)

    def used_by(user: str) -> tuple[str, ...]:
        return () if renderer else (user,)

    jinja_user = f"{OLLAMA}, if it supports more than the Go template" if go else OLLAMA
    templates = [replace(template, used_by=used_by(jinja_user)) for template in base.templates]
    if go:
        templates.append(replace(go, used_by=used_by(OLLAMA)))
    return replace(
        base,
        templates=tuple(templates),
        injected=injected,
        settings={**base.settings, **settings},
        rendered_by=renderer or base.rendered_by,
        unread=(*base.unread, unread_code(renderer)) if renderer else base.unread,
    )
