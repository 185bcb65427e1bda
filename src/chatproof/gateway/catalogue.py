"""Which models are served under which names, and the way from a request to its model's inspector."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from chatproof.gateway.dialects import DIALECTS
from chatproof.gateway.inspection import Accepted, Inspector, Refused, parse_request
from chatproof.support.errors import ChatproofError, some_of

DRIFT = Refused("drift", "the model could not be verified against its lock; see the gateway's log", status=503)
# The keys by which llama-server's, vLLM's and Ollama's routes name a model.
_MODEL_KEYS = frozenset({"model", "name", "source", "destination", "from"})


@dataclass(frozen=True)
class Served:
    """One lock's model, as the last check found it."""

    #: What a request may call it. None if the upstream has only this model, so that any name will do.
    names: frozenset[str] | None
    #: Why its requests are being turned away, if they are.
    problem: str | None = None
    #: Changes whenever its inspector has to be built again.
    version: str = ""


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

    @property
    def upstream_checked(self) -> bool:
        return self.engine is not None

    @cached_property
    def problems(self) -> list[str]:
        return [problem for problem in (self.problem, *(model.problem for model in self.models.values())) if problem]

    @cached_property
    def is_down(self) -> bool:
        return bool(self.problem) or all(model.problem or model.names == frozenset() for model in self.models.values())

    @cached_property
    def checks_names(self) -> bool:
        return all(model.names is not None for model in self.models.values())

    def find(self, name: Any) -> str | Refused:
        """The key of the model that answers to `name`."""
        for key, model in self.models.items():
            if model.names is None or (isinstance(name, str) and name in model.names):
                return DRIFT if self.problem or model.problem else key
        served = sorted(name for model in self.models.values() if not model.problem for name in model.names or ())
        message = f"this gateway serves only {some_of(served, 50)}; name one of them as the request's model"
        return Refused("model_not_found", message, status=404)

    def embeds(self, name: Any) -> bool:
        return isinstance(name, str) and name in self.embedding_models

    def refusal(self, name: Any) -> Refused | None:
        """Why clients are not told about a model, if they are not."""
        found = self.find(name)
        return found if isinstance(found, Refused) and not self.embeds(name) else None


@dataclass(frozen=True)
class Router:
    """All the work on a body that grows with its size. It runs in the gateway's own process or in a worker."""

    catalogue: Catalogue
    inspectors: Mapping[str, Inspector]

    def __call__(self, data: bytes, route: str) -> Accepted | Refused:
        try:
            if route not in DIALECTS:
                return self._unguarded(data)
            request = parse_request(data)
            dialect, key = DIALECTS[route], self.catalogue.find(request.get("model"))
            if isinstance(key, str):
                return self.inspectors[key].accept(request, dialect)._replace(model=key)
            if dialect.replies_with_text or not self.catalogue.embeds(request.get("model")):
                return key
            # This model's own markers are not known. Any inspector will close the request's side doors.
            return next(iter(self.inspectors.values())).accept(request, dialect)
        except ChatproofError as error:
            return Refused.because_of(error)
        except RecursionError:
            return Refused("invalid_request", "request body: nested too deeply; flatten it")

    def _unguarded(self, data: bytes) -> Accepted | Refused:
        """An allowed route reaches only served models. Ollama reads keys in any letter case, so every one counts."""
        names = [name for key, name in parse_request(data).items() if key.casefold() in _MODEL_KEYS and name]
        for name in names or [None]:
            if isinstance(refused := self.catalogue.find(name), Refused):
                return refused
        return Accepted(data, [])
