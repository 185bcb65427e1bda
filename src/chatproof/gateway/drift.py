"""Checks each source, and the upstream where it shows its templates, against the locks as they are now."""

import hashlib
import os
from dataclasses import replace
from typing import NamedTuple

from chatproof.api.guard import Guard, core_of
from chatproof.api.reviewed import refuse_dangerous
from chatproof.gateway.catalogue import Catalogue, Served
from chatproof.gateway.dialects.ollama import IMAGE_MARKERS
from chatproof.gateway.inspection import Inspector
from chatproof.gateway.settings import Settings
from chatproof.gateway.steadiness import unsteadiness
from chatproof.gateway.upstream import Upstream, among, names_by_lock, names_of
from chatproof.guard.loading import Loaded, load_checked
from chatproof.guard.sealing import Seals
from chatproof.model.markers import control_tokens_of
from chatproof.model.surface import DEFAULT, Surface
from chatproof.pin.compare import raise_on_drift
from chatproof.pin.lockfile import Lock, default_path, read_lock
from chatproof.pin.locks import Locks, Pinned, lock_files
from chatproof.pin.verify import against_lock, check_models
from chatproof.sources.engines import OLLAMA
from chatproof.sources.errors import Missing
from chatproof.sources.ollama_parts import other_renderer
from chatproof.sources.server import NotReady
from chatproof.support.errors import ChatproofError, DriftError, InputError, some_of

# llama.cpp puts media where the prompt says `<__media__>`, or the same with a random word in the middle.
_LLAMA_CPP_MEDIA_MARKERS = ("<__media__>", "<__media_")
# One of Ollama's built-in renderers turns this placeholder of its own into `</think>`.
_OLLAMA_MARKERS = (*IMAGE_MARKERS, "<_end_think>")


class Survey(NamedTuple):
    catalogue: Catalogue
    #: Only for models that are new, or whose version has changed.
    inspectors: dict[str, Inspector]
    #: What stopped each model, for the exit code at start. Later checks leave it empty.
    errors: list[ChatproofError]


def check_again(settings: Settings, before: Catalogue) -> Survey:
    try:
        return check(settings, before)._replace(errors=[])
    except Exception as error:  # Whatever stops the check stops the traffic.
        return stopped(before, error)


def stopped(before: Catalogue, error: Exception) -> Survey:
    problem = str(error) or type(error).__name__
    return Survey(replace(before, problem=problem, is_waiting=isinstance(error, NotReady)), {}, [])


def check(settings: Settings, before: Catalogue) -> Survey:
    """Raises for what stops every model. What stops one model is in the result."""
    locks, failed = _read_locks(settings)
    # Where the upstream shows its template, a source that has never been found is not needed.
    absent: dict[str, ChatproofError] = {}
    for path, pinned in () if settings.lock_only else locks.items():
        try:
            check_models(settings.source or pinned.address, pinned.lock)
        except ChatproofError as error:
            is_needed = settings.source is not None or (path in before.models and before.models[path].has_source)
            (absent if isinstance(error, Missing) and not is_needed else failed)[path] = error
    if not locks and not failed:
        raise InputError(f"{settings.lock or default_path()}: holds no locks; make some with `chatproof lock`")
    if failed.keys() >= locks.keys():
        raise next(iter(failed.values()))
    upstream = Upstream(settings.upstream)
    if not upstream.engine:
        if before.engine:
            raise DriftError(f"{settings.upstream} no longer shows its template; restart the gateway to accept that")
        if settings.lock_only:
            raise InputError(f"{settings.upstream} does not show its template, so leave out --lock-only")
        failed |= absent
    is_folder = settings.source is None and [*locks, *failed] != [settings.lock or default_path()]
    names = names_by_lock(locks, upstream) if is_folder else {}
    models, inspectors = {}, {}
    for path in {**locks, **failed}:
        has_source = not (settings.lock_only or path in absent)
        last = before.models.get(path, Served(frozenset(), has_source=has_source))
        if names.get(path) == []:  # No request can name this model, so nothing about it is a problem.
            models[path] = replace(last, names=frozenset(), problem=None)
            continue
        try:
            if path not in failed:
                pinned = locks[path]
                served, shown = _verify(pinned, upstream, names[path]) if is_folder else _verify_alone(pinned, upstream)
                renders_jinja = not shown or any(map(_renders_jinja, shown))
                basis = (pinned.lock, upstream.engine, renders_jinja, has_source)
                version = hashlib.sha256(ascii(basis).encode()).hexdigest()
                if version != last.version:
                    inspectors[path] = _inspector(pinned, settings, upstream, renders_jinja, has_source)
                models[path] = Served(served, None, version, os.path.basename(pinned.lock.surface.source), has_source)
        except ChatproofError as error:
            failed[path] = error
        if path in failed:
            known_as = upstream.spellings(names[path]) if path in names else last.names
            models[path] = replace(last, names=known_as, problem=str(failed[path]))
    embedding_models = upstream.spellings(settings.embedding_models)
    catalogue = Catalogue(models, embedding_models, upstream.engine, fingerprint=upstream.fingerprint)
    return Survey(catalogue, inspectors, list(failed.values()))


def _read_locks(settings: Settings) -> tuple[dict[str, Pinned], dict[str, ChatproofError]]:
    if settings.source is not None:
        pinned = Locks(settings.lock).require(settings.source)
        return {pinned.path: pinned}, {}
    locks: dict[str, Pinned] = {}
    failed: dict[str, ChatproofError] = {}
    for path in lock_files(settings.lock or None):
        try:
            locks[path] = Pinned(path, read_lock(path))
        except ChatproofError as error:
            failed[path] = error
    return locks, failed


def _verify(pinned: Pinned, upstream: Upstream, names: list[str]) -> tuple[frozenset[str], list[Surface]]:
    """The names that are served, and what the upstream shows for them."""
    shown = [upstream.only] if upstream.only else [upstream.read(name) for name in names if upstream.engine]
    for model in shown:
        _match(pinned.lock, model)
    return upstream.spellings(names), shown


def _verify_alone(pinned: Pinned, upstream: Upstream) -> tuple[frozenset[str] | None, list[Surface]]:
    """With one lock, every model that matches it is served, whatever its name."""
    if upstream.listed is None:
        return None, [_match(pinned.lock, upstream.only)] if upstream.only else []
    own = among(upstream.listed, names_of(pinned))
    # Asking llama-server's router about a model loads it, so the others there are left alone.
    others = upstream.listed if upstream.engine == OLLAMA or upstream.server.model else []
    shown: dict[str, Surface] = {}
    errors: list[ChatproofError] = []
    for name in dict.fromkeys((*own, *others)):
        try:
            shown[name] = _match(pinned.lock, upstream.read(name))
        except ChatproofError as error:
            errors.append(error)
    if not shown:
        names = some_of(sorted(names_of(pinned)), 10)
        unlisted = f"the upstream lists no model under any of these names: {names}; add the model that was locked"
        raise errors[0] if errors else InputError(unlisted)
    return upstream.spellings(shown), list(shown.values())


def _renders_jinja(model: Surface) -> bool:
    return not model.rendered_by and any(template.language == "jinja" for template in model.templates)


def _match(lock: Lock, model: Surface) -> Surface:
    if lock.surface.shapes_a_prompt and not model.shapes_a_prompt:
        raise DriftError(f"{model.source}: has no template; pull the model that was locked")
    raise_on_drift(against_lock(lock, model))
    return model


def _held(pinned: Pinned) -> Loaded:
    """The model as its lock holds it, which is without a vocabulary or a normalizer."""
    surface = pinned.lock.surface
    if surface.tokens is None or any(token.normalized for token in control_tokens_of(surface)):
        raise InputError(f"{pinned.path}: this lock cannot say what text gives a control token; name the model's files")
    if pinned.lock.only is not None:
        surface = replace(surface, templates=(replace(surface.templates[0], name=DEFAULT, used_by=()),))
    return Loaded(surface, None)


def _inspector(
    pinned: Pinned, settings: Settings, upstream: Upstream, renders_jinja: bool, has_source: bool
) -> Inspector:
    loaded = load_checked(settings.source or pinned.source, pinned.lock) if has_source else _held(pinned)
    refuse_dangerous(loaded.surface)
    guard = Guard(loaded, roles=settings.roles, markers=settings.markers, cache_bytes=0, fast=False)
    if core_of(guard).matches_by_spelling:
        # Then the token table is enough, and neither the gateway nor its workers keep the vocabulary.
        guard = Guard(Loaded(loaded.surface, None), roles=settings.roles, markers=settings.markers, cache_bytes=0)
    markers = (*_LLAMA_CPP_MEDIA_MARKERS, *(_OLLAMA_MARKERS if upstream.engine == OLLAMA else ()))
    seals, asks_server = None, False
    if pinned.lock.seals and not (upstream.engine == OLLAMA and other_renderer(pinned.lock.surface.settings)):
        seals, asks_server = Seals(pinned.lock, loaded.surface.variables, None), upstream.renders()
        _refuse_unsealable(pinned, settings, asks_server or renders_jinja)
    return Inspector(guard, settings, markers, renders_jinja, seals, asks_server)


def _refuse_unsealable(pinned: Pinned, settings: Settings, can_render: bool) -> None:
    reasons = [*filter(None, map(unsteadiness, pinned.lock.surface.templates))]
    reasons += [] if can_render else ["this Ollama is too old to show its prompts"]
    if reasons and not settings.monitor:
        raise InputError(
            f"{pinned.path}: the gateway cannot seal this model's template, because {reasons[0]}; "
            "use another template, or pass --monitor"
        )
