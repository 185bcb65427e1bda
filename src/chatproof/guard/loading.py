"""Reads a model for the guard, and checks it against a lock on the way."""

import os
import re
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from chatproof.model.surface import DEFAULT, Surface
from chatproof.pin.compare import raise_on_drift
from chatproof.pin.lockfile import Lock
from chatproof.pin.verify import against_lock
from chatproof.sources import read_tokenizer
from chatproof.sources.loaded import loaded_surface
from chatproof.sources.tokenizer_classes import load_tokenizer
from chatproof.support.errors import InputError
from chatproof.support.files import StrPath

_OTHER_FORMATS = {
    r"tekken\.json": "Mistral's Tekken",
    r"tiktoken\.model|.*\.tiktoken": "tiktoken's",
    r".*\.(?:model(?:\.v\d+)?|spm)": "SentencePiece's",
    r"vocab\.(?:json|txt)": "a bare vocabulary's",
}


class Loaded(NamedTuple):
    """A model that we read ourselves. The backend is None where there is only a token table."""

    surface: Surface
    backend: Any


def load_checked(source: StrPath, lock: Lock | None, keeps_digests: bool = True) -> Loaded:
    """Reads the files once, so that what is loaded is what was checked."""
    surface, files = read_tokenizer(source, keeps_digests or lock is not None)
    if lock is not None:
        comparison = raise_on_drift(against_lock(lock, surface))
        if surface.digests and (lock.only is not None or lock.surface.kind != surface.kind):
            unchecked = "; ".join(comparison.not_compared)
            warnings.warn(f"{source}: the lock does not cover {unchecked}; lock this source itself", stacklevel=3)
        if lock.only is not None:  # The others were not reviewed.
            pinned = replace(surface.copies(lock.only)[0], used_by=())
            surface = replace(surface, templates=(pinned, replace(pinned, name=DEFAULT)))
    return Loaded(*load_tokenizer(surface, files)) if files else Loaded(surface, None)


def unusable(surface: Surface, problem: str) -> InputError:
    """The error for a source that gives no ids. It names the vocabulary's format, where that is the cause."""
    names = sorted(os.listdir(surface.source) if os.path.isdir(surface.source) else surface.digests)
    for pattern, kind in _OTHER_FORMATS.items():
        if file := next((name for name in names if re.fullmatch(pattern, name, re.IGNORECASE)), None):
            return InputError(
                f"{surface.source}: its vocabulary is {file}, in {kind} format, and the guard reads only "
                "tokenizer.json. Use a copy of the model that has that file, or convert it with Transformers: "
                "TokenizersBackend.from_pretrained(FOLDER).save_pretrained(NEW_FOLDER)"
            )
    return InputError(f"{surface.source}: {problem}")


def as_loaded(tokenizer: Any) -> Loaded:
    is_backend = hasattr(tokenizer, "get_added_tokens_decoder")
    backend = tokenizer if is_backend else getattr(tokenizer, "backend_tokenizer", None)
    if type(backend).__module__.partition(".")[0] == "fastokens":
        # `fastokens.patch_transformers()` swaps in a stand-in, which hides its stages but still has their JSON.
        backend = Tokenizer.from_str(backend.to_str())  # type: ignore[union-attr]
    return Loaded(loaded_surface(tokenizer), backend)
