"""What a Surface takes from tokenizer.json: its added tokens, a digest of each stage, and its text replacements."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from chatproof.model.surface import Token, digest_of
from chatproof.sources.config import token_from
from chatproof.support.errors import InputError
from chatproof.support.files import parse_object

TOKENIZER = "tokenizer.json"
_MOST_REMEMBERED = 64
_T = TypeVar("_T")


class Summary(NamedTuple):
    tokens: tuple[Token, ...] = ()
    #: Empty where there is no tokenizer.
    digests: Mapping[str, str] = {}
    replacements: tuple[tuple[str, str, str], ...] = ()
    #: None where the file has no vocabulary.
    vocabulary_size: int | None = None


# The models of a fleet share a few tokenizers, and hashing one takes a small part of the time that parsing it does.
_remembered: dict[tuple[str, bytes], Any] = {}


def _once(what: str, data: bytes, work_out: Callable[[], _T]) -> _T:
    key = what, hashlib.sha256(data).digest()
    result: _T = _remembered.get(key) or work_out()
    if len(_remembered) >= _MOST_REMEMBERED:
        _remembered.clear()
    _remembered[key] = result
    return result


def json_digest(data: bytes, label: str) -> str:
    """The digest of another large file of the tokenizer, such as vocab.json."""
    return _once("digest", data, lambda: digest_of(parse_object(data, label)))


class TokenizerFile:
    def __init__(self, data: bytes, label: str, for_lock: bool = True) -> None:
        self._data, self._label, self._for_lock = data, label, for_lock

    @cached_property
    def document(self) -> dict[str, Any]:
        return parse_object(self._data, self._label)

    @cached_property
    def vocabulary(self) -> Mapping[str, Any] | None:
        vocabulary = self.document.get("model", {}).get("vocab")
        if isinstance(vocabulary, list):
            return {str(row[0]): i for i, row in enumerate(vocabulary) if isinstance(row, list) and row}
        return vocabulary if isinstance(vocabulary, dict) else None

    @cached_property
    def summary(self) -> Summary:
        return _once("summary", self._data, self._summarise) if self._for_lock else self._summarise()

    def _summarise(self) -> Summary:
        document, label = self.document, self._label
        if not document:
            return Summary()
        entries = document.get("added_tokens") or []
        if not isinstance(entries, list) or not isinstance(document.get("model", {}), dict):
            raise InputError(f"{label}: not a tokenizer (its model or added_tokens is malformed); get a fresh copy")
        tokens = sorted(token_from(e.get("id") if isinstance(e, dict) else None, e, label) for e in entries)
        size = None if self.vocabulary is None else len(self.vocabulary)
        digests = _stage_digests(document, tokens) if self._for_lock else {TOKENIZER: "not worked out"}
        return Summary(tuple(tokens), digests, tuple(_replacements(document)), size)


def _stage_digests(tokenizer: Mapping[str, Any], tokens: list[Token]) -> dict[str, str]:
    model = dict(tokenizer.get("model", {}))
    merges = model.pop("merges", None)
    if isinstance(merges, list):
        # Older files write a merge as "a b", newer ones as ["a", "b"].
        merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]
    parts = {"vocabulary": model.pop("vocab", None), "merges": merges, "added tokens": tokens}
    parts["model"] = {key: value for key, value in model.items() if value}
    for stage in ("normalizer", "pre_tokenizer", "post_processor", "decoder", "truncation", "padding"):
        parts[stage] = tokenizer.get(stage)
    return {f"{TOKENIZER}: {part}": digest_of(value) for part, value in parts.items()}


def _replacements(tokenizer: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for stage in ("normalizer", "decoder"):
        steps = [tokenizer.get(stage)]
        for step in steps:
            if not isinstance(step, dict):
                continue
            if isinstance(children := step.get(stage + "s"), list):
                steps += children
            if isinstance(pattern := step.get("pattern"), dict):
                yield stage, "".join(map(str, pattern.values())), str(step.get("content", ""))
            if "prepend" in step:
                yield stage, "", str(step["prepend"])
