"""Reads a model as a version 2 lock saw it, so that such a lock keeps passing."""

from dataclasses import replace

from chatproof.model.surface import Surface
from chatproof.sources.engines import DECISION_FILES, UNMEASURED, later_promotions
from chatproof.sources.generation import is_steering


def as_version_2(locked: Surface, actual: Surface) -> tuple[Surface, Surface, list[str]]:
    """Both sides without what version 3 added, and the names of what `actual` loses by that."""
    before, actual = actual.flattened(), without_later_pins(actual)
    after = actual.flattened()
    left_out = sorted({*before.settings, *before.digests} - {*after.settings, *after.digests})
    if {actual.kind, locked.kind} == {"folder", "gguf"} and actual.engine_files is not None:
        left_out.append(f"the vocabulary in {actual.source}")
    if UNMEASURED in locked.unread and actual.trailing_bytes != locked.trailing_bytes:
        left_out.append(f"{actual.trailing_bytes:,} bytes after the last tensor")
        actual = replace(actual, trailing_bytes=0)
    if locked.kind == actual.kind and (promoted := later_promotions(locked)):
        # These rows follow from the vocabulary and the token types, whose digests are still compared.
        locked, actual = (
            replace(side, tokens=tuple(token for token in side.tokens or () if token.content not in promoted))
            for side in (locked, actual)
        )
    return locked, actual, left_out


def without_later_pins(model: Surface) -> Surface:
    files = model.engine_files
    return replace(
        model,
        settings={key: value for key, value in model.settings.items() if not is_steering(key)},
        digests={name: digest for name, digest in model.digests.items() if name not in DECISION_FILES},
        engine_files=files and {name: without_later_pins(held) for name, held in files.items()},
    )
