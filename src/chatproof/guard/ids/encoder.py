"""Turns a prompt into ids: vouched markers by their id, and all else with a tokenizer that matches none."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from tokenizers import AddedToken, Tokenizer

from chatproof.guard.ids.cache import Key, RunCache
from chatproof.guard.ids.fast import FastEncoder, fast_document, in_background, is_usable, load_fast
from chatproof.guard.tracing.traced import Span
from chatproof.model.surface import Token
from chatproof.support.errors import OriginError

# Unicode's White_Space, which is what `lstrip` and `rstrip` tokens swallow. Python's own set is larger.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_STAGES = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
_UNICODE_FORMS = [{"type": form} for form in ("NFC", "NFD", "NFKC", "NFKD")]
# Loading fastokens takes time in proportion to the vocabulary, so a job needs this much text to gain from it.
_WORTH_PER_WORD, _LEAST_WORTH = 24, 1_000_000
#: The seconds that the loading thread gets to reach its parser.
_HEAD_START = 0.05
#: What a run's key holds when its ids depend on nothing but its text.
_PLAIN = (False,)

#: A token's id, and where it starts and ends in the text.
Located = tuple[int, int, int]


class Encoder:
    """Shares the backend's vocabulary, which is never changed, and copies the rest."""

    def __init__(
        self,
        backend: Any,
        tokens: Sequence[Token],
        control: Collection[str],
        cache_bytes: int,
        fast: bool | None = None,
    ) -> None:
        self._model, self._tokens = backend.model, tokens
        try:
            self._stages = {name: _state(getattr(backend, name)) for name in _STAGES}
        except Exception as error:  # tokenizers raises plain Exception.
            raise OriginError(f"the tokenizer has a custom stage that the guard cannot copy ({error})") from None
        self._control = {token.content: token for token in tokens if token.content in control}
        self._spellings = {token.id: token.content for token in self._control.values()}
        unknown = getattr(self._model, "unk_token", None) or "<unk>"
        # The unknown token is how a vocabulary spells a character that it lacks, so plain text may yield it.
        self._unknown = self._control[unknown].id if unknown in self._control else None
        self._in_vocabulary = frozenset(
            index for index, text in self._spellings.items() if self._model.id_to_token(index) == text
        )
        normalizes = self._stages["normalizer"] not in (None, {"type": "Sequence", "normalizers": []})
        # Whether these match depends on the text around them, which only the tokenizer can judge.
        self._contextual = frozenset(
            token.content for token in self._control.values() if token.single_word or (token.normalized and normalizes)
        )
        # Metaspace can add its prefix at the very start of the prompt only.
        self._start_differs = '"prepend_scheme": "first"' in json.dumps(self._stages["pre_tokenizer"])
        # Normalizing is a tenth of the work, and these forms change no ASCII, in the text or in an added token.
        self._ascii_is_normal = self._stages["normalizer"] in _UNICODE_FORMS and all(
            token.content.isascii() or not token.normalized for token in tokens
        )
        self.cache = RunCache(cache_bytes)
        self._size: int = backend.get_vocab_size(False)
        self._wants_fast = fast
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._built: dict[tuple[bool, bool, bool], Any] = {}
        self.fast: FastEncoder | None = None
        self._is_due = False
        if self._wants_fast is not False:
            self._load_fast()

    def __getstate__(self) -> dict[str, Any]:
        # A pickled tokenizer forgets that it must not match markers, and fastokens does not pickle at all.
        return {name: value for name, value in self.__dict__.items() if name not in ("_built", "fast")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._start_afresh()

    def expect(self, characters: int) -> None:
        """Announces a job's size. If it is large, this encoder and its pickled copies use fastokens."""
        if not self.fast and characters > max(_LEAST_WORTH, _WORTH_PER_WORD * self._size):
            self._wants_fast = self._is_due = True  # A job may leave all the encoding to the copies.

    def _load_fast(self) -> None:
        """Builds fastokens in a thread, and waits for it to finish only if the caller asked for it."""
        if not is_usable(self._model, self._stages):
            return
        ordinary = [token for token in self._tokens if token.content and token.content not in self._control]
        stock, document = self._tokenizer(), fast_document(self._model, self._stages)

        def load() -> None:
            self.fast = load_fast(document, self._model, self._stages, ordinary, stock, self._size)

        # fastokens holds the interpreter while it parses the document. This thread wakes only after that, so the
        # pause falls here and not in a request.
        in_background(load).join(None if self._wants_fast else _HEAD_START)

    def _fast_ids(self, key: Key) -> list[int] | None:
        """The ids of a run, if fastokens can give them. That is quick enough not to cache."""
        if not self.fast or key[1] != _PLAIN:
            return None
        if not self.cache.capacity and not key[0].isascii():
            return None  # fastokens would leave such text in a buffer of its own, which nothing can clear.
        ids = self.fast.encode(key[0])
        return None if ids and self._in_vocabulary and not self._in_vocabulary.isdisjoint(ids) else ids

    def _tokenizer(self, at_start: bool = True, matches_control: bool = False, is_normal: bool = False) -> Any:
        key = (at_start or not self._start_differs, matches_control, is_normal)
        if key not in self._built:
            stages = {**self._stages, "normalizer": None} if is_normal else self._stages
            layout = json.dumps({**stages, "model": {"type": "BPE", "vocab": {}, "merges": []}})
            if not key[0]:
                layout = layout.replace('"prepend_scheme": "first"', '"prepend_scheme": "never"')
            tokenizer = Tokenizer.from_str(layout)
            tokenizer.model = self._model
            tokenizer.add_tokens([_added(token, token.content in self._control) for token in self._tokens])
            for token in self._tokens:
                if token.content and tokenizer.token_to_id(token.content) != token.id:
                    raise OriginError(f"added token {token.content!r} cannot have id {token.id}; repair the tokenizer")
            tokenizer.encode_special_tokens = not matches_control
            self._built[key] = tokenizer
        return self._built[key]

    @property
    def stock(self) -> Any:
        """A tokenizer that matches every marker, as the unguarded one does."""
        return self._tokenizer(matches_control=True)

    @property
    def post_processor(self) -> Mapping[str, Any] | None:
        return self._stages["post_processor"]

    def without_post_processor(self) -> "Encoder":
        encoder = object.__new__(Encoder)
        stages = {**self._stages, "post_processor": None}
        encoder.__setstate__({**self.__getstate__(), "_stages": stages, "_wants_fast": False})
        return encoder

    def _is_normal(self, text: str) -> bool:
        return self._ascii_is_normal and text.isascii()

    def _pieces(self, text: str, vouched: Sequence[Span]) -> Iterator[tuple[int, Key | None, Located | None]]:
        """Each run of text between two markers, as (start, key), with the marker after it."""
        if self._is_due:
            self._is_due = False
            self._load_fast()
        position, inner = 0, []
        for start, end in vouched:
            token = self._control.get(text[start:end])
            if token is None:
                continue  # A marker that the caller added, outside the vocabulary.
            if token.content in self._contextual:
                inner.append((start - position, end - position))
                continue
            run = text[position:start].rstrip(_WHITESPACE) if token.lstrip else text[position:start]
            yield position, self._key(run, position, inner), (token.id, start, end)
            position, inner = end, []
            while token.rstrip and position < len(text) and text[position] in _WHITESPACE:
                position += 1
        yield position, self._key(text[position:], position, inner), None

    def _key(self, run: str, position: int, inner: list[Span]) -> Key | None:
        return (run, (self._start_differs and not position, *inner)) if run else None

    def _encode_runs(self, keys: list[Key]) -> dict[Key, Sequence[int]]:
        known = self.cache.get_all(keys)
        missing = [key for key in dict.fromkeys(keys) if key not in known]
        if missing:
            batches: dict[bool, list[Key]] = {}
            for key in missing:
                if key[1] == _PLAIN:
                    batches.setdefault(self._is_normal(key[0]), []).append(key)
            for is_normal, batch in batches.items():
                encode = self._tokenizer(False, is_normal=is_normal).encode_batch_fast
                for key, encoding in zip(
                    batch, encode([key[0] for key in batch], add_special_tokens=False), strict=True
                ):
                    if self._in_vocabulary.isdisjoint(ids := encoding.ids):
                        known[key] = ids
            for key in missing:
                if key not in known:
                    known[key] = [index for index, _, _ in self._locate_run(key)]
                self.cache.put(key, known[key])
        return known

    def encode(self, text: str, vouched: Sequence[Span]) -> list[int]:
        if not vouched and not self._start_differs and (plain := self._fast_ids((text, _PLAIN))):
            return plain
        pieces = [(key, self._fast_ids(key) if key else (), marker) for _, key, marker in self._pieces(text, vouched)]
        slow = [key for key, ids, _ in pieces if key and ids is None]
        known = self._encode_runs(slow) if slow else {}
        result: list[int] = []
        for key, ids, marker in pieces:
            if key:
                result += known[key] if ids is None else ids
            if marker:
                result.append(marker[0])
        return result

    def locate(self, text: str, vouched: Sequence[Span]) -> list[Located]:
        """The same ids as `encode`, each with its place in `text`."""
        result: list[Located] = []
        for position, key, marker in self._pieces(text, vouched):
            if key:
                result += [(index, position + start, position + end) for index, start, end in self._locate_run(key)]
            if marker:
                result.append(marker)
        return result

    def runs(
        self, text: str, vouched: Sequence[Span], cuts: Sequence[int]
    ) -> Iterator[tuple[int, int, Sequence[int], Sequence[Span] | None]]:
        """(start, end, ids, offsets) for each run and marker. Offsets are slow, so only a run with a cut has them."""
        for start, key, marker in self._pieces(text, vouched):
            if key:
                end = start + len(key[0])
                if bisect_right(cuts, start) == bisect_left(cuts, end):
                    yield start, end, self._fast_ids(key) or self._encode_runs([key])[key], None
                else:
                    yield start, end, *self._with_offsets(key)
            if marker:
                yield marker[1], marker[2], marker[:1], None

    def _with_offsets(self, key: Key) -> tuple[Sequence[int], Sequence[Span]]:
        if self.fast and (ids := self._fast_ids(key)) and (offsets := self.fast.offsets(key[0], ids)):
            return ids, offsets
        if len(key[1]) == 1:
            tokenizer = self._tokenizer(key[1][0], is_normal=self._is_normal(key[0]))
            encoding = tokenizer.encode(key[0], add_special_tokens=False)
            if self._in_vocabulary.isdisjoint(stock_ids := encoding.ids):
                return stock_ids, encoding.offsets
        located = self._locate_run(key)
        return [index for index, _, _ in located], [(start, end) for _, start, end in located]

    def _locate_run(self, key: Key) -> list[Located]:
        text, (at_start, *inner) = key
        if not inner:
            return self._locate_plain(text, at_start, 0)
        stock = _located(self._tokenizer(at_start, matches_control=True), text)
        expected = iter(inner)
        if all(
            any(start < b and a < end and text[a:b] == self._spellings[index] for a, b in expected)
            for index, start, end in stock
            if index in self._spellings and not self._is_unknown_character(index, text[start:end])
        ):
            return stock
        result, position = [], 0
        for start, end in inner:
            result += self._locate_plain(text[position:start], at_start and not position, position)
            result.append((self._control[text[start:end]].id, start, end))
            position = end
        return result + self._locate_plain(text[position:], False, position)

    def _is_unknown_character(self, index: int, text: str) -> bool:
        return index == self._unknown and self._spellings[index] not in text

    def _locate_plain(self, text: str, at_start: bool, offset: int) -> list[Located]:
        result = []
        for index, start, end in _located(self._tokenizer(at_start), text):
            is_forged = index in self._in_vocabulary and not self._is_unknown_character(index, text[start:end])
            result += [
                (each, offset + start, offset + end) for each in (self._spelled(index) if is_forged else (index,))
            ]
        return result

    def _spelled(self, index: int) -> Iterator[int]:
        """Some vocabularies hold a control token as an ordinary piece too. It is spelled out instead."""
        for character in self._spellings[index]:
            ids = [token.id for token in self._model.tokenize(character)]
            if not ids or any(each in self._spellings and each != self._unknown for each in ids):
                raise OriginError(f"this vocabulary cannot spell {self._spellings[index]!r} as text; remove it")
            yield from ids

    @cached_property
    def matches_by_spelling(self) -> bool:
        """A control id can come only from its exact spelling, so searching the text finds every one."""
        if self._contextual or (self._in_vocabulary and type(self._model).__name__ != "BPE"):
            return False
        spellings = [self._spellings[index] for index in self._in_vocabulary]
        encodings = self._tokenizer().encode_batch_fast(spellings, add_special_tokens=False)
        return all(self._in_vocabulary.isdisjoint(encoding.ids) for encoding in encodings)

    def unguarded_controls(self, text: str) -> Iterator[tuple[str, int, int]]:
        """The control tokens that the stock tokenizer finds, however they are spelled."""
        for index, start, end in _located(self.stock, text):
            if index in self._spellings and not self._is_unknown_character(index, text[start:end]):
                yield self._spellings[index], start, end

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer().decode(list(ids), skip_special_tokens=False))


def _state(stage: Any) -> Mapping[str, Any] | None:
    return None if stage is None else dict(json.loads(stage.__getstate__()))


def _added(token: Token, special: bool) -> Any:
    flags = {flag: getattr(token, flag) for flag in ("single_word", "lstrip", "rstrip", "normalized")}
    return AddedToken(token.content, special=special, **flags)


def _located(tokenizer: Any, text: str) -> list[Located]:
    encoding = tokenizer.encode(text, add_special_tokens=False)
    return [(index, start, end) for index, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)]
