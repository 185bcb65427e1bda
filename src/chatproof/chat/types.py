"""Types that keep outside text and finished prompts from being mistaken for ordinary strings."""

from collections.abc import Callable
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
    """A rendered prompt. It is refused as message content, where its markers would be rendered twice."""

    __slots__ = ()


def text_of(text: str | Untrusted) -> str:
    return text.text if isinstance(text, Untrusted) else text


class RequestInt(int):
    """A number from the request, which unlike a loop counter cannot help to spell a marker."""

    __slots__ = ()


def _stays_outside(name: str) -> Callable[..., Any]:
    def method(self: int, *args: Any) -> Any:
        result = getattr(int, name)(self, *args)
        return RequestInt(result) if type(result) is int else result

    return method


for _name in "add radd sub rsub mul rmul floordiv rfloordiv mod rmod pow rpow neg pos abs".split():
    setattr(RequestInt, f"__{_name}__", _stays_outside(f"__{_name}__"))
