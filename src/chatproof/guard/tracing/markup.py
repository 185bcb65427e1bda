"""Text that a template marks `safe` or escapes, which Jinja would hold as Markup."""

from collections.abc import Iterator
from typing import Any

from markupsafe import escape

from chatproof.guard.tracing.traced import Traced, concat, printed, recoded, runs_of, traced
from chatproof.support.errors import OriginError


class Safe(Traced):
    """What `| safe` gives. Like Jinja's Markup, it HTML-escapes whatever is added to it."""

    __slots__ = ()

    def __html__(self) -> str:
        return self

    def __str__(self) -> str:
        return traced(str.__str__(self), self._runs)

    def __add__(self, other: Any) -> Any:
        return safe(concat((self, escaped(other)))) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return safe(concat((escaped(other), self))) if isinstance(other, str) else NotImplemented

    def _unfollowed(self, *_: Any, **__: Any) -> Any:
        raise OriginError("the template edits text that it marked `safe`, which the guard cannot follow")

    replace = join = __mod__ = __repr__ = _unfollowed
    center = ljust = rjust = zfill = expandtabs = translate = _unfollowed

    def __getitem__(self, key: Any) -> str:
        return safe(super().__getitem__(key))

    def __iter__(self) -> Iterator[str]:
        return iter(str(self))


def safe(value: Any) -> Traced:
    text = printed(value)
    return traced(str.__str__(text), runs_of(text), Safe)


def escaped(value: Any) -> Traced:
    return value if isinstance(value, Safe) else recoded(printed(value), lambda piece: str(escape(piece)), Safe)
