"""Encodes plain text with fastokens, wherever that is known to give the ids of `tokenizers`.

Every method answers None for text that it cannot vouch for, and the caller then uses the stock encoder.
"""

import json
import os
import threading
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from itertools import accumulate
from typing import Any

from chatproof.guard.tracing.traced import Span
from chatproof.model.markers import Markers
from chatproof.model.surface import Token
from chatproof.sources.tokenizer_classes import QWEN2_SPLIT, QWEN3_5_SPLIT

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORD, _CAPITALS = f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_SPLITS = {
    "qwen2": QWEN2_SPLIT,
    "qwen3.5": QWEN3_5_SPLIT,
    "llama3": QWEN2_SPLIT.replace(r"|\p{N}|", r"|\p{N}{1,3}|"),
    "o200k": "|".join([_WORD + _CONTRACTION, _CAPITALS + _CONTRACTION, r"\p{N}{1,3}", _REST]),
    "tekken": "|".join([_WORD, _CAPITALS, r"\p{N}", _REST]),
}
_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
#: The pre-tokenizers that the tests compare with `tokenizers`, as lists of steps. No other is used with fastokens.
PRE_TOKENIZERS: dict[str, list[dict[str, Any]]] = {
    "gpt2": [_BYTES],
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTES],
    **{
        name: [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
            {**_BYTES, "use_regex": False},
        ]
        for name, pattern in _SPLITS.items()
    },
}
_NFC = {"type": "NFC"}
_UNSUPPORTED_OPTIONS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
# The two libraries disagree on whether a long s ends a contraction, and on whether U+180E is a space.
_DISPUTED = "\u017f\u180e"
# The last line has a letter from each recent Unicode version, in case the libraries were built on different ones.
_SAMPLES = (
    "Hello, world! It's 12345.678; they'LL say\r\n\r\n  HTTPServer_v2(x)  \t\n",
    "Cafe\u0301 caf\xe9 Привет नमस्ते 你好，世界 한국어 مرحبا 🙂👍🏽\xa0\u3000a",
    *(f"a{letter}a {letter}!{letter}1" for letter in "\u0870\U00011f04\U0002ebf0\u1c89\ua7ce"),
)
# A byte-level vocabulary spells the bytes 0x80 to 0xBF, which continue a UTF-8 character, with these.
_CONTINUATIONS = frozenset(map(chr, [*range(0x122, 0x143), *range(0xA1, 0xAD), *range(0xAE, 0xC0)]))


def _steps(stage: Mapping[str, Any] | None) -> list[Mapping[str, Any]]:
    """A stage as a flat list of its steps."""
    if stage is None or stage["type"] != "Sequence":
        return [stage] if stage else []
    [members] = (value for value in stage.values() if isinstance(value, list))
    return [step for member in members for step in _steps(member)]


def is_tested_layout(model: Any, stages: Mapping[str, Any]) -> bool:
    # A pre-tokenizer's `trim_offsets` has no effect.
    steps = [{**s, "trim_offsets": True} if s["type"] == "ByteLevel" else s for s in _steps(stages["pre_tokenizer"])]
    return (
        type(model).__name__ == "BPE"
        and not any(getattr(model, option) for option in _UNSUPPORTED_OPTIONS)
        and _steps(stages["normalizer"]) in ([], [_NFC])
        and steps in PRE_TOKENIZERS.values()
    )


def in_background(load: Callable[[], None]) -> threading.Thread:
    # Not a daemon: Python aborts if it exits while a thread is inside fastokens.
    thread = threading.Thread(target=load, name=__name__, daemon=False)
    thread.start()
    return thread


def _finish_loading() -> None:
    for thread in threading.enumerate():
        if thread.name == __name__:
            thread.join()


if hasattr(os, "register_at_fork"):  # A child would inherit the locks of a load that never ends.
    os.register_at_fork(before=_finish_loading)


def is_usable(model: Any, stages: Mapping[str, Any]) -> bool:
    # That variable makes fastokens keep whole requests, and nothing can turn it off again.
    if not is_tested_layout(model, stages) or os.environ.get("FASTOKENS_INPUT_CACHE"):
        return False
    try:
        import_module("fastokens")
    except ImportError:
        return False
    return True


def fast_document(model: Any, stages: Mapping[str, Any]) -> str:
    """A tokenizer.json with no added token."""
    layout = json.dumps({"added_tokens": [], **{name: stages[name] for name in ("normalizer", "pre_tokenizer")}})
    return f'{layout[:-1]}, "model": {model.__getstate__().decode()}}}'


def load_fast(
    document: str, model: Any, stages: Mapping[str, Any], ordinary: Collection[Token], stock: Any, size: int
) -> "FastEncoder | None":
    """An encoder that agrees with `stock` on sample text and on a spread of the vocabulary's `size` words, or None."""
    try:
        fast = FastEncoder(document, model, stages, ordinary)
    except ValueError:
        return None
    words = range(0, size, size // 2000 + 1)
    samples = [*_SAMPLES, *(stock.decode(list(words[at : at + 20])) for at in range(0, len(words), 20))]
    for text in samples:
        if fast.encode(text) not in (None, stock.encode(text, add_special_tokens=False).ids):
            return None
    return fast


class FastEncoder:
    """Knows no added token. `ordinary` holds those that plain text may match, so that it can decline such text."""

    def __init__(self, document: str, model: Any, stages: Mapping[str, Any], ordinary: Collection[Token]) -> None:
        from fastokens import Tokenizer

        self._tokenizer = Tokenizer.from_json_str(document)
        self._tokenizer.enable_segment_cache(0)  # The environment can turn it on, and it keeps request text.
        # The first text builds some tables, and only a batch lets other threads run meanwhile.
        self._tokenizer.encode_batch(list(_SAMPLES))
        self._normalizes = bool(_steps(stages["normalizer"]))
        self._trims_offsets = any(step.get("trim_offsets") for step in _steps(stages["post_processor"]))
        spellings = [
            form for token in ordinary for form in (token.content, unicodedata.normalize("NFC", token.content))
        ]
        self._ordinary = Markers(spellings).pattern if ordinary else None
        self._spelling: Callable[[int], str] = model.id_to_token
        self._characters = _CharacterCounts(self._spelling)

    def _is_normal(self, text: str) -> bool:
        return not self._normalizes or unicodedata.is_normalized("NFC", text)

    def encode(self, text: str) -> list[int] | None:
        if not text.isascii() and any(character in text for character in _DISPUTED):
            return None
        if self._ordinary and (self._ordinary.search(text) or not self._is_normal(text)):
            return None
        try:
            ids: list[int] = self._tokenizer.encode_ordinary(text).ids
        except ValueError:  # The vocabulary lacks one of the text's bytes, or the regex engine met its limit.
            return None
        return ids

    def offsets(self, text: str, ids: Sequence[int]) -> Sequence[Span] | None:
        """Where each of `ids`, which `encode` gave, lies in `text`. fastokens itself reports no offsets."""
        if self._trims_offsets or not self._is_normal(text):
            return None
        bounds = list(accumulate(map(self._characters.__getitem__, ids), initial=0))
        return _Offsets(ids, bounds, None if text.isascii() else self._spelling) if bounds[-1] == len(text) else None


class _CharacterCounts(dict[int, int]):
    """For each token id, how many characters start in the token."""

    def __init__(self, spelling: Callable[[int], str]) -> None:
        self._spelling = spelling

    def __missing__(self, index: int) -> int:
        count = self[index] = sum(byte not in _CONTINUATIONS for byte in self._spelling(index))
        return count


class _Offsets(Sequence[Span]):
    """Works out a token's offsets on demand, since a mask looks at only a few of them."""

    def __init__(self, ids: Sequence[int], bounds: list[int], spelling: Callable[[int], str] | None) -> None:
        self._ids, self._bounds, self._spelling = ids, bounds, spelling

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[each] for each in range(len(self))[at]]
        index = self._ids[at]
        at %= len(self._ids)
        # A token that starts inside a character shares that character with the token before it.
        starts_inside = self._spelling is not None and self._spelling(index)[0] in _CONTINUATIONS
        return self._bounds[at] - starts_inside, self._bounds[at + 1]
