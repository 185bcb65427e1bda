"""Compares a model with its upstream, which may be a lock."""

import os
from dataclasses import replace
from typing import NamedTuple

from chatproof.model.surface import Surface
from chatproof.pin.compare import Comparison, compare
from chatproof.pin.locks import Locks, holds_locks
from chatproof.pin.verify import against_lock, as_one, read_one
from chatproof.sources import read_models
from chatproof.sources.errors import all_read
from chatproof.sources.relatives import likenesses, template_collection
from chatproof.support.files import StrPath


class Origin(NamedTuple):
    source: str
    identical: bool
    #: For a revision that its publisher has since replaced, the day on which it was published.
    published: str | None = None


def origin_of(comparison: Comparison) -> Origin:
    return Origin(comparison.expected.source, all(change.kind != "template" for change in comparison.changes))


def diff_sources(
    source: StrPath, upstream: StrPath, *, template: str | None = None, upstream_template: str | None = None
) -> Comparison:
    """Compares `source` with `upstream`: all that both have, or one named template."""
    return against_upstream(read_one(source), upstream, template, upstream_template)


def against_upstream(
    model: Surface, upstream: StrPath, template: str | None, upstream_template: str | None
) -> Comparison:
    if holds_locks(upstream):
        locks = Locks(upstream)
        path, lock = pinned = locks.for_model(model)
        model = locks.share_of(model, pinned)
        original = replace(lock.surface, source=path)
        if upstream_template is None:
            return against_lock(
                replace(lock, surface=original, address=lock.address or lock.surface.source), model, template
            )
    else:
        original = _read_upstream(os.fspath(upstream), model)
    if template is None and upstream_template is None:
        return compare(original, model)
    name = model.copies(template or (upstream_template if upstream_template in model.names else None))[0].name
    if upstream_template is None and (template in original.names or len(original.names) > 1):
        upstream_template = template
    return compare(original, model, original.copies(upstream_template)[0].name, name)


def _read_upstream(upstream: str, model: Surface) -> Surface:
    """The model there or, in a folder that holds only templates, the one that is closest to `model`'s."""
    models = list(read_models(upstream))
    if not (templates := template_collection(upstream, models)):
        return as_one(upstream, list(all_read(models)))
    scores = likenesses(replace(model, templates=(model.in_use,)) if model.in_use else model, templates)
    return templates[scores.index(max(scores))]
