"""The errors that stand in for a model which could not be read."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from chatproof.model.surface import Surface
from chatproof.support.errors import InputError

_T = TypeVar("_T")


class Unreadable(InputError):
    """One model of a source could not be read."""

    def __init__(self, source: str, message: str) -> None:
        super().__init__(message)
        self.source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, str(self))


class NoTemplate(Unreadable):
    """The model was read and has no chat template."""


class Missing(Unreadable):
    """There is nothing at this address."""


#: What a search gives for each model that it finds.
Model = Surface | Unreadable


def all_read(results: Iterable[_T | Unreadable]) -> Iterator[_T]:
    """Stops at the first model that could not be read."""
    for result in results:
        if isinstance(result, Unreadable):
            raise result
        yield result
