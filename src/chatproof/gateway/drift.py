"""Checks the source, and the upstream where it shows its template, against the lock."""

from typing import NamedTuple

from chatproof.gateway.settings import Settings
from chatproof.pin.compare import raise_on_drift
from chatproof.pin.lockfile import Lock
from chatproof.pin.verify import against_lock, check_models
from chatproof.sources.engines import OLLAMA
from chatproof.sources.server import Hidden, read_server
from chatproof.support.errors import DriftError


class Verified(NamedTuple):
    upstream_checked: bool
    #: On Ollama, which serves many models, the ones that match. None where a request's model is not checked.
    models: frozenset[str] | None = None


def check_upstream(settings: Settings, lock: Lock) -> Verified:
    try:
        served = list(read_server(settings.upstream))
    except Hidden:
        return Verified(False)
    if not all(model.templates for model in served) and served[0].engine != OLLAMA:
        return Verified(False)
    comparisons = [against_lock(lock, model) for model in served if model.templates]
    if not comparisons:
        raise DriftError(f"{settings.upstream}: none of its models has a template; pull the model that was locked")
    matching = [comparison.actual for comparison in comparisons if comparison.matches]
    if not matching:
        raise_on_drift(comparisons[0])
    if matching[0].engine != OLLAMA:
        return Verified(True)
    names = {model.source.partition("#")[2].removesuffix(":latest") for model in matching}
    return Verified(True, frozenset(names | {f"{name}:latest" for name in names if ":" not in name}))


def check_again(settings: Settings, lock: Lock, before: Verified) -> Verified:
    check_models(settings.source, lock)
    if not before.upstream_checked:
        return before
    if not (now := check_upstream(settings, lock)).upstream_checked:
        raise DriftError(f"{settings.upstream} no longer shows its template; restart the gateway to accept that")
    return now
