"""Types that keep outside text and numbers from being mistaken for ordinary ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn


@dataclass(frozen=True)
class Untrusted:
    """Outside text, held verbatim. The guard takes it wherever it takes a string, and allows no marker in it."""

    text: str

    def __post_init__(self) -> None:
        if isinstance(self.text, Untrusted):
            object.__setattr__(self, "text", self.text.text)
        if not isinstance(self.text, str):
            raise TypeError(f"Untrusted holds a string, not {type(self.text).__name__}")

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError("Untrusted text cannot be joined or formatted; pass it to the guard, or use its .text")

    __add__ = __radd__ = __mod__ = __format__ = __str__ = _refuse


class Prompt(str):
    """A rendered prompt. It is refused as message content, where it would be rendered twice."""


class WithPlaceholders(str):
    """Message text into which a server has written media placeholders. The markers at `spans` are the server's."""

    spans: Sequence[tuple[int, int]] = ()


def text_of(text: str | Untrusted) -> str:
    return text.text if isinstance(text, Untrusted) else text


class RequestInt(int):
    """A number from the request, which unlike a loop counter cannot help to spell a marker."""

    #: The field that it came from. The sandbox hides names that start with an underscore.
    _path: tuple[str | int, ...] = ()


def request_int(number: int, path: tuple[str | int, ...]) -> RequestInt:
    result = RequestInt(number)
    result._path = path
    return result


def _stays_outside(name: str) -> Callable[..., Any]:
    def method(self: RequestInt, *args: Any) -> Any:
        result = getattr(int, name)(self, *args)
        return request_int(result, self._path) if type(result) is int else result

    return method


for _name in "add radd sub rsub mul rmul floordiv rfloordiv mod rmod pow rpow neg pos abs".split():
    setattr(RequestInt, f"__{_name}__", _stays_outside(f"__{_name}__"))
