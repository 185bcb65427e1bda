"""The digest that ties a lock to the review before it, so that a model cannot be swapped in between."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

from chatproof.model.surface import Surface, digest_of
from chatproof.pin.verify import as_one
from chatproof.support.errors import DriftError

# These say where a model was read. Every other field counts, including any that is added later.
_PLACES = ("source", "home", "revision", "unread", "text_before")


def review_digest(model: Surface) -> str:
    return digest_of(_contents(model))


def _contents(value: Any) -> Any:
    if is_dataclass(value):
        return {name: _contents(part) for name, part in vars(value).items() if name not in _PLACES}
    if isinstance(value, Mapping):
        return {name: _contents(part) for name, part in value.items()}
    return list(map(_contents, value)) if isinstance(value, tuple) else value


def require_reviewed(models: Sequence[Surface], digest: str) -> None:
    """Raises DriftError unless these are, together, the model whose review printed `digest`."""
    if review_digest(as_one(models[0].source, models)) != digest.strip().lower():
        raise DriftError(f"{models[0].source} is not the model that was reviewed with this digest; review it again")
