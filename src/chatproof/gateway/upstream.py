"""What the model server says about itself, and which of its models belongs to a lock."""

import os
from collections.abc import Iterable
from urllib.parse import quote

from chatproof.gateway.dialects.base import objects
from chatproof.model.surface import Surface
from chatproof.pin.locks import Pinned
from chatproof.sources.addresses import HUB_ADDRESS, canonical
from chatproof.sources.engines import LLAMA_SERVER, OLLAMA
from chatproof.sources.server import Hidden, Server, read_server


class Upstream:
    """One look at the server. Raises InputError if it does not answer."""

    def __init__(self, url: str) -> None:
        self._server = server = Server(url)
        self.engine: str | None = None
        #: The models of a server that has several, each with its own template.
        self.listed: list[str] | None = None
        #: The model of a server that has one, if it shows its template.
        self.only: Surface | None = None
        try:
            self._look(server, url)
        except Hidden:
            self.engine = None

    def _look(self, server: Server, url: str) -> None:
        props = server.ask("/props") or {}
        if props.get("role") == "router":
            self.engine, self.listed = LLAMA_SERVER, self.model_ids()
        elif "chat_template" not in props and (names := _ollama_names(server.ask("/api/tags") or {})) is not None:
            self.engine, self.listed = OLLAMA, names
        elif (model := next(read_server(url))).templates:
            self.engine, self.only = model.engine, model
        if self.listed is not None and server.model:
            self.listed = [server.model]

    @property
    def shows_templates(self) -> bool:
        return self.engine is not None

    @property
    def named_model(self) -> str:
        return self._server.model

    def model_ids(self) -> list[str]:
        models = objects((self._server.ask("/v1/models") or {}).get("data"))
        return [model["id"] for model in models if isinstance(model.get("id"), str)]

    def read(self, name: str) -> Surface:
        return next(read_server(f"{self._server.root}#{quote(name)}"))

    def spellings(self, listed: Iterable[str]) -> frozenset[str]:
        """What a request may call these models. Ollama's default tag can be left out."""
        if self.engine != OLLAMA:
            return frozenset(listed)
        names = {name.removesuffix(":latest") for name in listed}
        return frozenset(names | {f"{name}:latest" for name in names if ":" not in name})


def _ollama_names(tags: dict[str, object]) -> list[str] | None:
    """None unless this is Ollama. SGLang answers on Ollama's routes too, and says so in each model's format."""
    models = objects(tags.get("models"))
    formats = [model["details"].get("format") for model in models if isinstance(model.get("details"), dict)]
    if not isinstance(tags.get("models"), list) or "sglang" in formats:
        return None
    return [str(model.get("name")) for model in models]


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


def among(listed: Iterable[str], names: Iterable[str]) -> list[str]:
    """The listed models that have one of these names, in any letter case and with or without Ollama's defaults."""
    wanted = {canonical(f"ollama:{name}") for name in names}
    return [name for name in listed if canonical(f"ollama:{name}") in wanted]
