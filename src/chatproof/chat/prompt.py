"""A rendered prompt, which knows which of its characters came from the request and keeps track of them when edited."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from chatproof.chat.forgeries import FORGERIES, OriginsLost, Recalled
from chatproof.support.errors import OriginError

#: A mask has one of these bytes for each character of a prompt.
OWN, REQUEST = b"\0", b"\1"
_STRETCHES = {OWN: re.compile(b"\0+"), REQUEST: re.compile(b"\1+")}


class Prompt(str):
    """A rendered prompt. It is refused as message content, where its markers would be rendered twice.

    Text that the caller adds to it counts as the caller's own, and may hold markers.
    """

    _mask = b""
    #: These find the model's markers, since an edit can put one into request text that had none.
    _markers: tuple[re.Pattern[str], ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return with_origins, (str.__str__(self), mask_of(self), self._markers, type(self))

    def __str__(self) -> str:
        return self

    def __format__(self, spec: str) -> str:
        if not spec:
            return self
        precision = re.search(r"\.(\d+)s?$", spec)
        return _padded(self[: int(precision[1])] if precision else self, str.__format__(self, spec))

    def __add__(self, other: Any) -> Any:
        return _joined((self, other)) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return _joined((other, self)) if isinstance(other, str) else NotImplemented

    def __mul__(self, count: Any) -> str:
        return _edited(self, str.__mul__(self, count), mask_of(self) * count)

    __rmul__ = __mul__

    def __getitem__(self, key: Any) -> str:
        text, mask = str.__getitem__(self, key), mask_of(self)[key]
        return _edited(self, text, bytes([mask]) if isinstance(mask, int) else mask)

    def join(self, items: Iterable[str]) -> str:
        return _joined([piece for item in items for piece in (self, item)][1:])

    def lstrip(self, chars: str | None = None) -> str:
        return self[len(self) - len(str.lstrip(self, chars)) :]

    def rstrip(self, chars: str | None = None) -> str:
        return self[: len(str.rstrip(self, chars))]

    def strip(self, chars: str | None = None) -> str:
        return self.rstrip(chars).lstrip(chars)

    def removeprefix(self, prefix: str) -> str:
        return self[len(self) - len(str.removeprefix(self, prefix)) :]

    def removesuffix(self, suffix: str) -> str:
        return self[: len(str.removesuffix(self, suffix))]

    def split(self, sep: str | None = None, maxsplit: Any = -1) -> list[str]:
        return _located(self, str.split(self, sep, maxsplit), len(sep or ""))

    def rsplit(self, sep: str | None = None, maxsplit: Any = -1) -> list[str]:
        return _located(self, str.rsplit(self, sep, maxsplit), len(sep or ""))

    def splitlines(self, keepends: bool = False) -> list[str]:
        return _located(self, str.splitlines(self, keepends))

    def partition(self, sep: str) -> Any:
        return tuple(_located(self, str.partition(self, sep)))

    def rpartition(self, sep: str) -> Any:
        return tuple(_located(self, str.rpartition(self, sep)))

    def replace(self, old: str, new: str, count: Any = -1) -> str:
        if not old:
            return _by_stretch(self, lambda text: text.replace(old, new, count))
        inserted, mask = _as_prompt(new), mask_of(self)
        masks: list[bytes] = []
        position = 0
        for piece in str.split(self, old, count):
            if masks:
                # What stands in for request text, such as a filled-in `{question}`, is request text too.
                is_request = REQUEST in mask[position - len(old) : position]
                masks.append(REQUEST * len(new) if is_request else mask_of(inserted))
            masks.append(mask[position : position + len(piece)])
            position += len(piece) + len(old)
        return with_origins(str.replace(self, old, new, count), b"".join(masks), (*self._markers, *inserted._markers))


class _Edited(Prompt):
    """Made from a prompt. It may be no more than a model's reply, so it is accepted as message content."""


def with_origins(text: str, mask: bytes, markers: Iterable[re.Pattern[str]], kind: type[Prompt] = _Edited) -> Prompt:
    """Every prompt is made here, so that each one with a forged marker is remembered."""
    text = str.__str__(text)
    prompt = kind(text)
    prompt._mask, prompt._markers = mask, tuple(dict.fromkeys(markers))
    found = {match.span() for pattern in prompt._markers for match in pattern.finditer(text)}
    if forged := sorted((start, end) for start, end in found if REQUEST in mask[start:end]):
        FORGERIES.remember(text, forged, list(stretches(prompt, REQUEST)), kind is Prompt)
    return prompt


def mask_of(prompt: Prompt) -> bytes:
    return prompt._mask or OWN * len(prompt)


def stretches(prompt: Prompt, origin: bytes) -> Iterator[tuple[int, int]]:
    return (match.span() for match in _STRETCHES[origin].finditer(mask_of(prompt)))


def patterns_for(spellings: Iterable[str]) -> list[re.Pattern[str]]:
    return [re.compile(re.escape(spelling)) for spelling in sorted(set(spellings))]


def warn_of_lost_origins() -> None:
    warnings.warn(
        "this text is not guarded, and it matches a prompt that holds a forged marker. A dataset, JSON, a join or "
        "an edit can make a prompt a plain string: join prompts with `+`, and store messages or ids, not text",
        OriginsLost,
        stacklevel=2,
    )


def _as_prompt(text: str) -> Prompt:
    """A plain string is the caller's own, apart from any forged prompt that was joined into it."""
    if isinstance(text, Prompt):
        return text
    recalled = FORGERIES.recall(text)
    if recalled.is_lost:
        warn_of_lost_origins()
    return with_recalled(text, recalled)


def with_recalled(text: str, recalled: Recalled, mask: bytes = b"", markers: Iterable[re.Pattern[str]] = ()) -> Prompt:
    """`text` with the origins in `mask`, and those of the prompts that were found in it."""
    restored = bytearray(mask or OWN * len(text))
    for start, end in recalled.request_text:
        restored[start:end] = REQUEST * (end - start)
    return with_origins(text, bytes(restored), (*markers, *patterns_for(recalled.markers)))


def _edited(prompt: Prompt, text: str, mask: bytes) -> Prompt:
    return with_origins(text, mask, prompt._markers)


def _joined(pieces: Sequence[str]) -> Prompt:
    text, prompts = "".join(pieces), list(map(_as_prompt, pieces))
    return with_origins(text, b"".join(map(mask_of, prompts)), [each for p in prompts for each in p._markers])


def _located(prompt: Prompt, pieces: Sequence[str], gap: int = 0) -> list[str]:
    """`pieces` lie in `prompt` in order, at least `gap` characters apart."""
    found, position = [], 0
    for piece in pieces:
        start = prompt.find(piece, position)
        found.append(prompt[start : start + len(piece)])
        position = start + len(piece) + gap
    return found


def _padded(prompt: str, result: str) -> str:
    before, _, after = result.partition(prompt) if prompt else (result, "", "")
    return _joined((before, prompt, after))


def _by_stretch(prompt: Prompt, edit: Callable[[str], str]) -> str:
    """Follows an edit that works from left to right, such as `lower` or `format`.

    The prompt is cut wherever its origin changes. Editing the text up to each cut shows where that cut ends up.
    """
    text, mask = str.__str__(prompt), mask_of(prompt)
    result = edit(text)
    cuts = sorted({0, len(text), *(cut for stretch in stretches(prompt, REQUEST) for cut in stretch)})
    try:
        sizes = [(start, len(edit(text[:end])) - len(edit(text[:start]))) for start, end in pairwise(cuts)]
    except (ValueError, TypeError):  # A prefix ends inside a format field, or leaves arguments unused.
        raise OriginError(
            "the guard cannot tell which part of this formatted prompt is request text; "
            "format the messages, and then apply the chat template"
        ) from None
    edited = OWN * len(edit("")) + b"".join(mask[start : start + 1] * size for start, size in sizes)
    return with_recalled(result, FORGERIES.recall(result), edited, prompt._markers)


def _fill_percent(text: str, arguments: Any) -> str:
    """`text % arguments`, for a prefix that takes only the first few of them."""
    values = arguments if isinstance(arguments, tuple) else (arguments,)
    return text % (arguments if isinstance(arguments, dict) else values[: text.replace("%%", "").count("%")])


def _percent(prompt: Prompt, arguments: Any) -> str:
    str.__mod__(prompt, arguments)  # Raises as a plain string would.
    return _by_stretch(prompt, lambda text: _fill_percent(text, arguments))


def _following(name: str) -> Callable[..., str]:
    plain = getattr(str, name)

    def method(self: Prompt, /, *args: Any, **kwargs: Any) -> str:
        if name in ("center", "ljust", "rjust"):
            return _padded(self, plain(self, *args))
        if name == "zfill":
            return self.rjust(args[0], "0") if self[:1] not in "+-" else self[:1] + self[1:].rjust(args[0] - 1, "0")
        return _by_stretch(self, lambda text: plain(text, *args, **kwargs))

    return method


Prompt.__mod__ = _percent  # type: ignore[method-assign,assignment]
for _name in """lower upper title capitalize casefold swapcase expandtabs translate format format_map
    center ljust rjust zfill""".split():
    setattr(Prompt, _name, _following(_name))
