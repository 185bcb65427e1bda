"""Which models are served under which names, and the way from a request to its model's inspector."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from chatproof.chat.forms import Json
from chatproof.gateway.dialects import DIALECTS
from chatproof.gateway.faults import Note
from chatproof.gateway.inspection import Accepted, Inspector, Refused, parse_request
from chatproof.sources.addresses import canonical
from chatproof.sources.engines import OLLAMA
from chatproof.support.errors import ChatproofError, some_of

DRIFT = Refused("drift", "the model could not be verified against its lock; see the gateway's log", status=503)
WAITING = Refused("waiting", "the model server is not up; try again shortly", status=503)
# The keys by which llama-server's, vLLM's and Ollama's routes name a model.
_MODEL_KEYS = frozenset({"model", "name", "source", "destination", "from"})


def spelled(engine: str | None, name: str) -> str:
    """The one spelling of a model's name. Ollama ignores letter case, and has a default host, namespace and tag."""
    return canonical(f"ollama:{name}").removeprefix("ollama:") if engine == OLLAMA else name


@dataclass(frozen=True)
class Served:
    """One lock's model, as the last check found it."""

    #: Its names, as `spelled` gives them. None if the upstream has only this model, so that any name will do.
    names: frozenset[str] | None
    #: Why its requests are being turned away, if they are.
    problem: str | None = None
    #: Changes whenever its inspector has to be built again.
    version: str = ""
    #: What the log and the metrics call it, where any name will do.
    title: str = ""
    #: Whether its source has been found. From then on, a source that is missing counts as drift.
    has_source: bool = False


@dataclass(frozen=True)
class Catalogue:
    #: By the path of each one's lock.
    models: Mapping[str, Served] = field(default_factory=dict)
    #: Models that have no template to lock, and are served for embeddings only.
    embedding_models: frozenset[str] = frozenset()
    #: None if the upstream does not show its templates.
    engine: str | None = None
    #: What stops every model, such as an upstream that does not answer.
    problem: str | None = None
    #: The problem is that the upstream is not up.
    is_waiting: bool = False
    fingerprint: str = ""

    @cached_property
    def problems(self) -> list[str]:
        return [problem for problem in (self.problem, *(model.problem for model in self.models.values())) if problem]

    @cached_property
    def is_down(self) -> bool:
        return bool(self.problem) or all(model.problem or model.names == frozenset() for model in self.models.values())

    @property
    def why_down(self) -> Refused:
        return (WAITING if self.is_waiting else DRIFT)._replace(model=self.title(None))

    @cached_property
    def checks_names(self) -> bool:
        return all(model.names is not None for model in self.models.values())

    def spelled(self, name: Any) -> str | None:
        return spelled(self.engine, name) if isinstance(name, str) else None

    def _key(self, name: Any) -> str | None:
        name = self.spelled(name)
        return next((key for key, model in self.models.items() if model.names is None or name in model.names), None)

    def find(self, name: Any) -> str | Refused:
        """The key of the model that answers to `name`."""
        if key := self._key(name):
            return DRIFT if self.problem or self.models[key].problem else key
        served = sorted(name for model in self.models.values() if not model.problem for name in model.names or ())
        remedy = "name one of them, or have this model locked (an embedding model needs --allow-embedding-model)"
        message = f"this gateway serves only {some_of(served, 50)}; {remedy}"
        unknown = Note("model", f"{name[:100] if isinstance(name, str) else None} is not served")
        return Refused("model_not_found", message, (unknown,), 404)

    def title(self, name: Any) -> str:
        """Never a name that only the client knows, since each one would add to the metrics for good."""
        if (key := self._key(name)) and self.models[key].names is None:
            return self.models[key].title
        return spelled(self.engine, name) if key or self.embeds(name) else ""

    def embeds(self, name: Any) -> bool:
        return self.spelled(name) in self.embedding_models

    def refusal(self, name: Any) -> Refused | None:
        """Why clients are not told about a model, if they are not."""
        found = self.find(name)
        return found if isinstance(found, Refused) and not self.embeds(name) else None


@dataclass(frozen=True)
class Router:
    """All the work on a body that grows with its size. It runs in the gateway's own process or in a worker."""

    catalogue: Catalogue
    inspectors: Mapping[str, Inspector]

    @cached_property
    def seals_locally(self) -> bool:
        """Whether a call can include the seal's check, which takes several times as long as the rest."""
        return any(inspector.seals and not inspector.asks_server for inspector in self.inspectors.values())

    def __call__(self, data: bytes, route: str) -> Accepted | Refused:
        request: Json = {}
        try:
            request = parse_request(data)
            result = self._guarded(request, route) if route in DIALECTS else self._unguarded(request, data)
        except ChatproofError as error:
            result = Refused.because_of(error)
        except RecursionError:
            result = Refused("invalid_request", "request body: nested too deeply; flatten it")
        return result._replace(model=self.catalogue.title(request.get("model")))

    def _guarded(self, request: Json, route: str) -> Accepted | Refused:
        dialect, key = DIALECTS[route], self.catalogue.find(request.get("model"))
        if isinstance(key, str):
            return self.inspectors[key].accept(request, dialect)._replace(key=key)
        if dialect.replies_with_text or not self.catalogue.embeds(request.get("model")):
            return key
        # This model's own markers are not known. Any inspector will close the request's side doors.
        return next(iter(self.inspectors.values())).accept(request, dialect)

    def _unguarded(self, request: Json, data: bytes) -> Accepted | Refused:
        """An allowed route reaches only served models. Ollama reads keys in any letter case, so every one counts."""
        names = [name for key, name in request.items() if key.casefold() in _MODEL_KEYS and name]
        for name in names or [None]:
            if isinstance(refused := self.catalogue.find(name), Refused):
                return refused
        return Accepted(data, [])
