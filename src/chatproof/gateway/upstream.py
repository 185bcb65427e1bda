"""What the model server says about itself, and which of its models belongs to a lock."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable

from chatproof.gateway.catalogue import spelled
from chatproof.gateway.dialects.base import objects
from chatproof.model.surface import Surface, digest_of
from chatproof.pin.locks import Pinned
from chatproof.sources.addresses import HUB_ADDRESS
from chatproof.sources.engines import LLAMA_SERVER, OLLAMA, VLLM
from chatproof.sources.server import Hidden, Server, catalogue, named_model, read_server
from chatproof.support.errors import InputError

# A build from source calls itself 0.0.0.
_OLLAMA_RENDERS_SINCE = (0, 12)
_DESCRIPTIONS = {LLAMA_SERVER: "/props", OLLAMA: "/api/tags", VLLM: "/tokenizer_info"}


def fingerprint(server: Server, engine: str) -> str:
    """One quick question, whose answer changes with the server's template or models. Empty if there is no answer."""
    try:
        return digest_of(server.ask(_DESCRIPTIONS[engine]))
    except InputError:
        return ""


class Upstream:
    """One look at the server. Raises InputError if it does not answer."""

    def __init__(self, url: str) -> None:
        self.server = server = Server(url)
        #: None if the server does not show its templates.
        self.engine: str | None = None
        #: The models of a server that has several, each with its own template.
        self.listed: list[str] | None = None
        #: The model of a server that has one, if it shows its template.
        self.only: Surface | None = None
        self.fingerprint = ""
        with contextlib.suppress(Hidden):
            engine, names, _ = catalogue(server)
            self.fingerprint = fingerprint(server, engine)  # First, so that it is no newer than what is checked.
            if names is not None:
                self.engine, self.listed = engine, [server.model] if server.model else names
            elif (model := next(read_server(url))).templates:
                self.engine, self.only = engine, model

    def model_ids(self) -> list[str]:
        """What a server with one model calls it."""
        models = objects((self.server.ask("/v1/models") or {}).get("data"))
        return [model["id"] for model in models if isinstance(model.get("id"), str)]

    def renders(self) -> bool:
        """Whether it gives the prompt for a request, without running the model."""
        if self.engine == OLLAMA:
            version = str((self.server.ask("/api/version") or {}).get("version"))
            return tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLLAMA_RENDERS_SINCE or version == "0.0.0"
        if self.engine != LLAMA_SERVER:
            return False
        if self.listed is not None or "build_info" in (self.server.ask("/props") or {}):
            return True
        with contextlib.suppress(InputError):  # Another server can show its template as llama-server does.
            reply = self.server.ask("/apply-template", {"messages": [{"role": "user", "content": "."}]})
            return "prompt" in (reply or {})
        return False

    def read(self, name: str) -> Surface:
        assert self.engine
        return named_model(self.server, self.engine, name)

    def spellings(self, listed: Iterable[str]) -> frozenset[str]:
        return frozenset(spelled(self.engine, name) for name in listed)


def names_of(pinned: Pinned) -> set[str]:
    """What servers call a model that comes from this source, and the name of its lock."""
    source = pinned.lock.surface.source
    if source.startswith("ollama:"):
        return {source.removeprefix("ollama:")}
    names = {os.path.basename(pinned.path).removesuffix(".json").removesuffix(".lock")}
    if hub := HUB_ADDRESS.fullmatch(source):
        names |= {hub[1], f"hf.co/{hub[1]}"}
        if not (source := hub[3]):
            return names
    file = os.path.basename(os.path.normpath(source))
    return names | {source, file, file.removesuffix(".gguf")}


def names_by_lock(locks: dict[str, Pinned], upstream: Upstream) -> dict[str, list[str]]:
    """What requests call each lock's model. A name that would fit two locks belongs to neither."""
    names = {path: sorted(names_of(pinned)) for path, pinned in locks.items()}
    if upstream.listed is not None:
        names = {path: among(upstream.listed, own) for path, own in names.items()}
    elif upstream.only:
        names = _on_a_server_with_one_model(names, upstream.model_ids(), upstream.only)
    uses = Counter(name for own in names.values() for name in set(own))
    return {path: [name for name in own if uses[name] == 1] for path, own in names.items()}


def _on_a_server_with_one_model(names: dict[str, list[str]], listed: list[str], model: Surface) -> dict[str, list[str]]:
    """Such a server answers to any name. So once its model's lock is found, the other locks lose their names."""
    found = {path: among(listed, own) for path, own in names.items()}
    if not any(found.values()):
        # The model runs under an alias, but llama-server also says which file it loaded.
        file = [os.path.basename(model.home or "")]
        found = {path: [*listed, *file] if among(file, own) else [] for path, own in names.items()}
    if not any(found.values()):
        return names
    return {path: [*found[path], *own] if found[path] else [] for path, own in names.items()}


def among(listed: Iterable[str], names: Iterable[str]) -> list[str]:
    """The listed models that have one of these names, in any letter case and with or without Ollama's defaults."""
    wanted = {spelled(OLLAMA, name) for name in names}
    return [name for name in listed if spelled(OLLAMA, name) in wanted]
