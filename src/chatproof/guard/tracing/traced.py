"""A string that remembers who wrote each character.

The template sees the real text, so it takes the same branches and writes the same prompt as it would
unguarded. An operation that is not followed exactly gives its result the request's origin.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from chatproof.chat.paths import Path
from chatproof.chat.types import RequestInt

Span = tuple[int, int]


@dataclass(eq=False, slots=True)
class Origin:
    #: The request field, or nothing for text that no field supplied.
    path: Path = ()
    #: This text may spell control tokens.
    vouched: bool = False
    #: The template's own text that went into an operation which we could not follow.
    lost: tuple[str, ...] = ()


TEMPLATE, UNKNOWN = Origin(vouched=True), Origin()
#: Runs of no length, at the two ends of a `{% generation %}` block.
GENERATION_START, GENERATION_END = Origin(vouched=True), Origin(vouched=True)

Runs = tuple[tuple[int, Origin], ...]
_plain = str.__str__
#: `%c` and `{:c}`, which turn a number into a character.
CHARACTER_FORMAT = re.compile(r"%(?:\([^)]*\))?[-+ #*.\dhlL]*c|{[^{}]*:[^{}]*(?:c}|{)")


class LiteralInt(int):
    """A number as the template spells it. Any other may be the request's, such as the length of a message."""


def traced(text: str, runs: Runs, kind: "type[Traced] | None" = None) -> "Traced":
    result = (kind or Traced)(text)
    result._runs = runs
    return result


def written_by(origin: Origin, text: str) -> "Traced":
    result = Traced(text)
    result._runs = ((len(text), origin),)
    return result


def runs_of(text: str) -> Runs:
    return text._runs if isinstance(text, Traced) else ((len(text), UNKNOWN),) if text else ()


def concat(pieces: Iterable[str]) -> "Traced":
    texts = list(pieces)
    runs: list[tuple[int, Origin]] = []
    for text in texts:
        runs += text._runs if type(text) is Traced else runs_of(text)
    return traced("".join(texts), tuple(runs))


def cut(text: "Traced", ranges: Iterable[tuple[int, int]]) -> Iterator["Traced"]:
    """The substrings at ascending `ranges`, in one pass over the runs."""
    runs, kind, index, position = text._runs, type(text), 0, 0
    for start, end in ranges:
        piece = str.__getitem__(text, slice(start, end))
        if len(runs) == 1:
            yield traced(piece, ((end - start, runs[0][1]),), kind)
            continue
        while index < len(runs) - 1 and position + runs[index][0] <= start and (runs[index][0] or position < start):
            position += runs[index][0]
            index += 1
        kept: list[tuple[int, Origin]] = []
        at, scan = position, index
        while scan < len(runs) and (at < end or not kept or (at == end and not runs[scan][0])):
            length, origin = runs[scan]
            kept.append((max(0, min(at + length, end) - max(at, start)), origin))
            at, scan = at + length, scan + 1
        yield traced(piece, tuple(kept), kind)


def split_runs(text: str) -> Iterator[tuple[str, Origin]]:
    position, whole = 0, _plain(text)
    for length, origin in runs_of(text):
        yield whole[position : position + length], origin
        position += length


def recoded(text: str, code: Callable[[str], str], kind: "type[Traced] | None" = None) -> "Traced":
    """Applies a code that works character by character, such as an escape."""
    pieces = [(code(piece), origin) for piece, origin in split_runs(text)]
    return traced("".join([piece for piece, _ in pieces]), tuple([(len(p), o) for p, o in pieces]), kind)


def leaves(value: Any, sort_keys: bool = False) -> Iterator[Any]:
    """Keys and scalars, in the order in which they print."""
    if isinstance(value, dict):
        for key in sorted(value) if sort_keys else value:
            yield key
            yield from leaves(value[key], sort_keys)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, sort_keys)
    else:
        yield value


def derived(result: str, *inputs: Any) -> "Traced":
    """The result of an operation that we do not follow is the template's only if all its inputs were."""
    own: list[str] = []
    outside = []
    for leaf in leaves(inputs):
        if isinstance(leaf, str):
            for piece, origin in split_runs(leaf):
                own += origin.lost
                if origin.vouched:
                    own.append(piece)
                elif piece:
                    outside.append(origin)
        elif leaf is not None and type(leaf) not in (int, bool, LiteralInt):
            outside.append(Origin(leaf._path) if isinstance(leaf, RequestInt) else UNKNOWN)
    return written_by(Origin(outside[0].path, False, ("".join(own),)) if outside else TEMPLATE, result)


def aligned(text: str, pieces: Iterable[str]) -> "Traced | None":
    """`text` with the origins of `pieces`, which it holds in order, between filler that nobody vouches for."""
    runs: list[tuple[int, Origin]] = []
    position = 0
    for piece in pieces:
        start = text.find(piece, position)
        if start < 0:
            return None
        runs.append((start - position, UNKNOWN))
        runs += runs_of(piece)
        position = start + len(piece)
    return traced(text, (*runs, (len(text) - position, UNKNOWN)))


def serialized(text: str, value: Any, quote: Callable[[str], str], sort_keys: bool = False) -> "Traced":
    """`text` is `value` printed as JSON or as Python, with each string passed through `quote`."""

    def quoted(leaf: str) -> str:
        whole, runs = quote(leaf), runs_of(leaf)
        if len(runs) == 1:
            return traced(whole, ((1, UNKNOWN), (len(whole) - 2, runs[0][1]), (1, UNKNOWN)))
        inner = concat([whole[0], recoded(leaf, lambda piece: quote(piece)[1:-1]), whole[-1]])
        return inner if inner == whole else derived(whole, leaf)

    strings = (quoted(leaf) for leaf in leaves(value, sort_keys) if isinstance(leaf, str))
    found = aligned(text, strings)
    return derived(text, value) if found is None else found


def printed(value: Any) -> str:
    """`str(value)`, with origins."""
    if isinstance(value, str):
        return value
    if type(value) is int or type(value) is LiteralInt:
        return written_by(TEMPLATE, str(value))
    return serialized(str(value), value, str.__repr__) if isinstance(value, dict | list | tuple) else str(value)


def formatted(form: str, apply: Callable[[Any], str], arguments: Any) -> "Traced":
    """Finds where each argument lands by formatting a second time with stand-ins. `form` has no request text."""
    result = apply(arguments)
    strings: list[str] = []
    makes_characters = bool(CHARACTER_FORMAT.search(form))

    def stand_in(value: Any) -> Any:
        if isinstance(value, tuple | dict):
            return (
                {k: stand_in(v) for k, v in value.items()} if isinstance(value, dict) else tuple(map(stand_in, value))
            )
        if type(value) is LiteralInt or (type(value) is int and not makes_characters):
            return value
        strings.append(printed(value))
        return f"\U0010fffd{len(strings) - 1}\U0010fffd"

    if all(origin.vouched for _, origin in runs_of(form)) and "\U0010fffd" not in form:
        try:
            layout = enumerate(apply(stand_in(arguments)).split("\U0010fffd"))
            rebuilt = concat(strings[int(part)] if i % 2 else written_by(TEMPLATE, part) for i, part in layout)
        except (ValueError, TypeError, LookupError):
            rebuilt = None
        if rebuilt is not None and rebuilt == result:
            return rebuilt
    if makes_characters:
        arguments = [RequestInt(leaf) if type(leaf) in (int, bool) else leaf for leaf in leaves(arguments)]
    return derived(result, form, arguments)


class Traced(str):
    # The sandbox hides names that start with an underscore.
    __slots__ = ("_runs",)
    _runs: Runs

    def __str__(self) -> str:
        return self

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, str):
            return NotImplemented
        result = Traced(str.__add__(self, other))
        result._runs = self._runs + (other._runs if type(other) is Traced else runs_of(other))
        return result

    def __radd__(self, other: Any) -> Any:
        return concat((other, self)) if isinstance(other, str) else NotImplemented

    def __mul__(self, count: Any) -> Any:
        return traced(str.__mul__(self, count), self._runs * count, type(self))

    __rmul__ = __mul__

    def __mod__(self, arguments: Any) -> str:
        return formatted(self, _plain(self).__mod__, arguments)

    def __getitem__(self, key: Any) -> str:
        result = str.__getitem__(self, key)
        start, _, step = key.indices(len(self)) if isinstance(key, slice) else (key % len(self), 0, 1)
        return next(cut(self, [(start, start + len(result))])) if step == 1 else derived(result, self)

    def __iter__(self) -> Iterator[str]:
        return cut(self, ((index, index + 1) for index in range(len(self))))

    def _between(self, start: int, end: int) -> "Traced":
        return self if end - start == len(self) else next(cut(self, [(start, max(start, end))]))

    def lstrip(self, chars: str | None = None) -> str:
        return self._between(len(self) - len(str.lstrip(self, chars)), len(self))

    def rstrip(self, chars: str | None = None) -> str:
        return self._between(0, len(str.rstrip(self, chars)))

    def strip(self, chars: str | None = None) -> str:
        return self.rstrip(chars).lstrip(chars)

    def removeprefix(self, prefix: str) -> str:
        return self._between(len(self) - len(str.removeprefix(self, prefix)), len(self))

    def removesuffix(self, suffix: str) -> str:
        return self._between(0, len(str.removesuffix(self, suffix)))

    def _located(self, pieces: Sequence[str], gap: int = 0) -> list[str]:
        """`pieces` lie in order, at least `gap` characters apart."""
        ranges, position = [], 0
        for piece in pieces:
            start = self.find(piece, position)
            ranges.append((start, start + len(piece)))
            position = start + len(piece) + gap
        return list(cut(self, ranges))

    def split(self, sep: str | None = None, maxsplit: Any = -1) -> list[str]:
        return self._located(str.split(self, sep, maxsplit), len(sep or ""))

    def rsplit(self, sep: str | None = None, maxsplit: Any = -1) -> list[str]:
        return self._located(str.rsplit(self, sep, maxsplit), len(sep or ""))

    def splitlines(self, keepends: bool = False) -> list[str]:
        return self._located(str.splitlines(self, keepends))

    def partition(self, sep: str) -> Any:
        return tuple(self._located(str.partition(self, sep)))

    def rpartition(self, sep: str) -> Any:
        return tuple(self._located(str.rpartition(self, sep)))

    def join(self, items: Iterable[str]) -> str:
        return concat([piece for item in items for piece in (self, item)][1:])

    def replace(self, old: str, new: str, count: Any = -1) -> str:
        if not old:
            return derived(str.replace(self, old, new, count), self, new)
        ranges: list[tuple[int, int]] = []
        position = 0
        for piece in str.split(self, old, count):
            ranges += (
                (position, position + len(piece)),
                (position + len(piece), position + len(piece) + len(old)),
            )
            position = ranges[-1][1]
        pieces: list[str] = list(cut(self, ranges[:-1]))
        for index in range(1, len(pieces), 2):
            # A marker put in place of request text is there because the request chose, so it is the request's.
            outside = [origin for length, origin in runs_of(pieces[index]) if length and not origin.vouched]
            pieces[index] = written_by(outside[0], new) if outside else new
        return concat(pieces)


def _keeping_origins(name: str) -> Callable[..., str]:
    def method(self: Traced, *args: Any) -> str:
        result = getattr(str, name)(self, *args)
        is_in_place = not args and name != "expandtabs" and len(result) == len(self)
        return traced(result, self._runs if is_in_place else derived(result, self, args)._runs, type(self))

    return method


for _name in "lower upper title capitalize casefold swapcase center ljust rjust zfill expandtabs translate".split():
    setattr(Traced, _name, _keeping_origins(_name))
