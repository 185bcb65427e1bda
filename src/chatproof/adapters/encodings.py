"""Stands in for a `tokenizers` backend during one call, so that Transformers' own code shapes guarded ids."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tokenizers import Encoding, Tokenizer

from chatproof.guard.core import GuardCore
from chatproof.guard.prompts import shifted
from chatproof.guard.tracing.traced import Span
from chatproof.support.errors import OriginError


class Vouched(str):
    """One text on its way to the backend. With no `markers`, it is a plain string, and any marker in it counts."""

    markers: Sequence[Span] | None = None
    #: Where the caller's text had a break, which offsets have to count.
    breaks: Sequence[int] = ()
    ids: list[int] | None = None

    @classmethod
    def of(
        cls, text: str, markers: Sequence[Span], breaks: Sequence[int] = (), ids: list[int] | None = None
    ) -> "Vouched":
        result = cls(str.__str__(text))
        result.markers, result.breaks, result.ids = markers, breaks, ids
        return result


def strings_of(value: Any) -> Iterator[str]:
    """The strings in a text, a batch, a batch of pairs or a list of words."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from strings_of(item)


class Encodings:
    """Makes `tokenizers.Encoding` objects by origin, for one guard."""

    def __init__(self, core: GuardCore) -> None:
        self.core = core
        self._special = frozenset(token.content for token in core.surface.tokens or () if token.special)

    @cached_property
    def _unprocessed(self) -> Any:
        # The post-processor runs once, at the end. Run twice, it would trim offsets twice.
        return self.core.encoder.without_post_processor()

    def finisher(self, truncation: dict[str, Any] | None) -> Any:
        """A tokenizer that only truncates and post-processes. It is new, since truncation is a lasting setting."""
        model = {"type": "BPE", "vocab": {}, "merges": []}
        tokenizer = Tokenizer.from_str(json.dumps({"model": model, "post_processor": self.core.encoder.post_processor}))
        if truncation:
            tokenizer.enable_truncation(**truncation)
        return tokenizer

    @cached_property
    def affixes(self) -> tuple[list[int], list[int]]:
        """The ids that `add_special_tokens` puts before and after a text."""
        absent = 2**32 - 1
        ids = self.finisher(None).post_process(_encoding([absent], [(0, 1)], ["x"])).ids
        return ids[: ids.index(absent)], ids[ids.index(absent) + 1 :]

    def without_special(self, text: str) -> Vouched:
        """For `split_special_tokens=True`, which asks for even the template's special tokens as text."""
        markers = text.markers if isinstance(text, Vouched) else None
        if markers is None:
            markers = [match.span() for match in self.core.markers.pattern.finditer(text)]
        kept = [(start, end) for start, end in markers if text[start:end] not in self._special]
        return Vouched.of(text, kept, getattr(text, "breaks", ()))

    def is_forged(self, text: str) -> bool:
        return isinstance(text, Vouched) and text.markers is not None and bool(self.core.unvouched(text, text.markers))

    def complete(self, text: str) -> Any:
        """The text's Encoding, before truncation, special tokens and padding."""
        stock = self._unprocessed.stock
        if not (isinstance(text, Vouched) and text.markers is not None and (text.breaks or self.is_forged(text))):
            return stock.encode(text, add_special_tokens=False)
        located = self._unprocessed.locate(str.__str__(text), text.markers)
        ids, offsets = [index for index, _, _ in located], shifted((each[1:] for each in located), text.breaks)
        return _encoding(ids, offsets, list(map(stock.id_to_token, ids)))


def _encoding(ids: list[int], offsets: list[Span], tokens: list[str]) -> Any:
    size = len(ids)
    state = {
        "ids": ids,
        "offsets": offsets,
        "tokens": tokens,
        "words": [None] * size,
        "type_ids": [0] * size,
        "special_tokens_mask": [0] * size,
        "attention_mask": [1] * size,
        "overflowing": [],
        "sequence_ranges": {},
    }
    return _from_state(state)


def _from_state(state: dict[str, Any]) -> Any:
    """`tokenizers` has no constructor for an Encoding, so this goes through its pickled form."""
    encoding = Encoding()
    encoding.__setstate__(json.dumps(state).encode())
    return encoding


@dataclass
class _Recipe:
    """All that it takes to make one input's Encoding."""

    encodings: Encodings
    texts: Sequence[str]
    truncation: dict[str, Any] | None
    add_special_tokens: bool

    def complete(self) -> Any:
        first, *others = map(self.encodings.complete, self.texts)
        second = (
            _from_state({**json.loads(others[0].__getstate__()), "type_ids": [1] * len(others[0])}) if others else None
        )
        return self.encodings.finisher(self.truncation).post_process(first, second, self.add_special_tokens)

    def quick_ids(self) -> list[int] | None:
        """The ids alone, for a single prompt that needs no more than simple truncation."""
        text = self.texts[0]
        if len(self.texts) > 1 or not isinstance(text, Vouched) or text.markers is None:
            return None
        ids = text.ids or self.encodings.core.encoder.encode(str.__str__(text), text.markers)
        before, after = self.encodings.affixes if self.add_special_tokens else ([], [])
        if self.truncation and len(ids) > (room := self.truncation["max_length"] - len(before) - len(after)):
            if room <= 0 or self.truncation["stride"] or self.truncation["strategy"] == "only_second":
                return None
            ids = ids[-room:] if self.truncation["direction"] == "left" else ids[:room]
        return before + ids + after if before or after else ids


class _QuickEncoding:
    """An Encoding whose ids are ready. Offsets and the rest need the slow encoder, so they wait until asked for."""

    n_sequences = 1

    def __init__(self, ids: list[int], recipe: _Recipe) -> None:
        self.ids, self.attention_mask = ids, [1] * len(ids)
        self._recipe = recipe
        self._padding: dict[str, Any] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return repr(self._complete)

    def pad(self, length: int, **options: Any) -> None:
        self._padding = {"length": length, **options}
        missing = max(0, length - len(self.ids))
        left, right = (missing, 0) if options["direction"] == "left" else (0, missing)
        self.ids = [options["pad_id"]] * left + self.ids + [options["pad_id"]] * right
        self.attention_mask = [0] * left + self.attention_mask + [0] * right

    @cached_property
    def _complete(self) -> Any:
        encoding = self._recipe.complete()
        if self._padding:
            encoding.pad(**self._padding)
        return encoding

    def __getattr__(self, name: str) -> Any:
        return getattr(self._complete, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoding, (), self._complete.__getstate__()


class OriginBackend:
    """The part of a backend that `TokenizersBackend._encode_plus` uses. It leaves the real one's settings alone."""

    def __init__(self, encodings: Encodings) -> None:
        self._encodings = encodings
        self.encode_special_tokens = False
        self.truncation: dict[str, Any] | None = None
        self.padding: dict[str, Any] | None = None

    def enable_truncation(self, **options: Any) -> None:
        self.truncation = options

    def enable_padding(self, **options: Any) -> None:
        self.padding = options

    def token_to_id(self, token: str) -> int | None:
        index: int | None = self._encodings.core.encoder.stock.token_to_id(token)
        return index

    def encode_batch(self, inputs: Sequence[Any], add_special_tokens: bool, is_pretokenized: bool) -> list[Any]:
        if is_pretokenized:
            raise OriginError("a prompt that holds a forged marker cannot be tokenized as words; pass it whole")
        results = []
        for each in inputs:
            texts = [each] if isinstance(each, str) else each
            if not 0 < len(texts) <= 2 or not all(isinstance(text, str) for text in texts):
                raise TypeError("each input must be a string or a pair of strings")
            if self.encode_special_tokens:
                texts = list(map(self._encodings.without_special, texts))
            recipe = _Recipe(self._encodings, texts, self.truncation, add_special_tokens)
            ids = recipe.quick_ids()
            results.append(recipe.complete() if ids is None else _QuickEncoding(ids, recipe))
        if self.padding:
            options = dict(self.padding)
            length, multiple = options.pop("length"), options.pop("pad_to_multiple_of") or 1
            length = max(map(len, results)) if length is None else length
            for result in results:
                result.pad(length + -length % multiple, **options)
        return results
