"""The guard that a data job runs with."""

import warnings
from collections.abc import Iterable
from dataclasses import replace

from chatproof.api.guard import Guard
from chatproof.api.reviewed import refuse_dangerous
from chatproof.guard.loading import Loaded, load_checked
from chatproof.model.surface import DEFAULT, Template
from chatproof.pin.locks import lock_for
from chatproof.support import limits
from chatproof.support.files import decode, read_bytes
from chatproof.support.limits import MIB


def data_guard(model: str, lock: str | None, roles: Iterable[str], template: str | None, seal: bool = True) -> Guard:
    pinned = None if lock is None else lock_for(model, lock)
    surface, backend = load_checked(model, pinned)
    if template is not None:
        if lock is not None:
            warnings.warn(
                f"{template}: the lock covers the model, and does not pin or seal this template", stacklevel=2
            )
        # An editor's byte order mark is not part of the template, and would open every row.
        text = decode(read_bytes(template, limits.TEMPLATE_BYTES), template)
        surface = replace(surface, templates=(Template(DEFAULT, text, template),))
    refuse_dangerous(surface)
    is_sealed = seal and template is None
    return Guard(Loaded(surface, backend), roles=roles, cache_bytes=4 * MIB, fast=False, lock=pinned, seal=is_sealed)
