"""Rules 2 and 3: what an outline's prompt holds, as a set of facts. A lock stores their union over its samples."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from chatproof.model.markers import MARKER_SHAPE, closes
from chatproof.seal import record as r
from chatproof.seal.layout import PLAIN, Layout
from chatproof.seal.objects import FIELD, marked, objects_in
from chatproof.seal.outline import Outline
from chatproof.seal.record import Fact
from chatproof.seal.vocabulary import NAME, REPLY, RESULT, SCHEMA_WORDS, SYSTEM, TOOL, USER, FieldKind

COUNTER = "{n}"
_MARKERS = re.compile(f"({MARKER_SHAPE.pattern})")
# A template without markers writes a run of these for a run of empty messages.
_LABEL = re.compile(r"(?:#+ )?\w{2,20} ?:")
_PREFILL = re.compile(rf"reply|reasoning|{r.WRITTEN}[<\[]/?think[>\]]", re.IGNORECASE)
_YEAR = re.compile(r"\b\d{4}\b")
_PHRASE = re.compile(r"\w+(?: \w+)*")
_WORD = re.compile(r"\w+")
_ROLE = re.compile(r"(?<![a-z])(system|developer|user|human|assistant|model|(?:chat)?bot)(?![a-z])", re.IGNORECASE)
_ROLE_LINE = re.compile(r"(system|developer|user|human|assistant|model|tool|ipython|function)(?=\n|\Z| to=)", re.I)
_SAME_ROLE = {"human": "user", "model": "assistant", "bot": "assistant", "chatbot": "assistant", "developer": "system"}
_FEW_WORDS = 3
# For each value in the request, a template may write one thing this often, and this much white space and punctuation.
_MOST_REPEATS, _MOST_FILLER = 4, 200


class _Gap(NamedTuple):
    #: Passages and markers, each with the role of the turn that it starts, if it starts or ends one.
    things: list[tuple[str, str | None]]
    #: Schema words and numbers that were set apart from them.
    words: list[str]
    filler: int


@lru_cache(maxsize=1024)
def _read_gap(text: str, is_beside_data: bool) -> _Gap:
    things: list[tuple[str, str | None]] = []
    words: list[str] = []
    for index, piece in enumerate(_MARKERS.split(text)):
        piece, is_marker = piece.strip(), index % 2
        if is_marker:
            named = _ROLE.search(piece)
            role = named and ("" if closes(piece) else named[1].lower())
        else:
            named = _ROLE_LINE.match(piece) if index else None
            role = named and named[1].lower()
        pieces = [piece]
        if is_beside_data and role is None and (not is_marker or piece[1:-1].lstrip("/").lower() in SCHEMA_WORDS):
            pieces = _without_schema_words(piece, words)
        elif not _LABEL.sub("", piece).strip():
            pieces = _LABEL.findall(piece)
        things += [(each, role and _SAME_ROLE.get(role, role)) for each in pieces]
    return _Gap(things, words, len(text) - sum(len(thing) for thing, _ in things))


def _without_schema_words(passage: str, taken: list[str]) -> list[str]:
    """Takes punctuation, schema words and numbers off the ends of prose, and out of anything shorter."""
    words = list(_WORD.finditer(passage))
    has_date = _YEAR.search(passage)
    others = [word for word in words if not _is_schema_word(word[0]) or (has_date and word[0].isdecimal())]
    if len({word[0] for word in others}) <= _FEW_WORDS and not has_date:
        taken += [word[0].lower() for word in words if _is_schema_word(word[0])]
        return _PHRASE.findall(_WORD.sub(lambda word: "." if _is_schema_word(word[0]) else word[0], passage))
    start, end = others[0].start(), others[-1].end()
    taken += [word[0].lower() for word in words if not start <= word.start() < end]
    return [passage[start:end]]


def _is_schema_word(word: str) -> bool:
    return word.lower() in SCHEMA_WORDS or word.isdecimal()


class Contents:
    """What one outline's prompt holds, in order. `is_open` says that the model is to continue the last text.

    Some engines leave the first token for the tokenizer to add, so a leading one of `firsts` is passed over.
    """

    def __init__(self, outline: Outline, layout: Layout, firsts: Sequence[str], is_open: bool = False) -> None:
        self._slots, self.kinds = outline.slots, outline.kinds()
        request = repr(outline.request)
        #: About how many values the request has, which bounds what the template may write.
        self.size = 1 + request.count(",")
        self._request = request
        self._is_open, self._filler = is_open, 0
        #: Each field, passage and marker, with the role of its turn.
        self.things: list[tuple[str, str]] = [(r.START, "")]
        self._facts: set[Fact] = set()
        for field in layout.fields:
            label = self.kinds[field.slot].label
            if field.encoding and field.encoding != PLAIN and label != NAME.label:
                # A call's arguments come as text, in whichever JSON the client wrote.
                encoding = field.encoding.removesuffix(" in ASCII" * (label == "argument"))
                self._facts.add((r.ENCODED, label, encoding.removesuffix(" in double quotes")))
        text = marked(layout, layout.own_gaps())
        self._read(text.removeprefix(next(filter(text.startswith, firsts), "")), outline)
        self._count([field.slot for field in layout.fields])

    @cached_property
    def _own_words(self) -> set[str]:
        # A server may add these keys of its own.
        return {"function", "name", "response", *_WORD.findall(self._request.lower())}

    def _read(self, text: str, outline: Outline) -> None:
        wholes = {whole.start: whole for whole in objects_in(text, outline)}
        spans = sorted(
            [*((start, whole.end) for start, whole in wholes.items()), *map(re.Match.span, FIELD.finditer(text))]
        )
        position, was_data = 0, False
        for start, end in spans:
            if start < position:  # A field inside an object.
                continue
            kinds = [self.kinds[int(number)] for number in FIELD.findall(text, start, end)]
            kind = next((kind for kind in kinds if kind.label != NAME.label), kinds[0])
            whole = wholes.get(start)
            is_data = kind.is_data or whole is not None or kind.label == RESULT
            self._add_gap(text[position:start], was_data or is_data)
            self._add_field(
                kind, "piece by piece" if not whole else "in part" * (whole.is_partial and kind.label == TOOL)
            )
            position, was_data = end, is_data
        self._add_gap(text[position:], was_data)
        self.things.append((r.END, self.things[-1][1]))

    def _add_gap(self, text: str, is_beside_data: bool) -> None:
        # Only short gaps are remembered, so that a hostile template cannot fill the cache.
        gap = (_read_gap if len(text) < 8000 else _read_gap.__wrapped__)(text, is_beside_data)
        for thing, role in gap.things:
            self.things.append((r.WRITTEN + thing, self.things[-1][1] if role is None else role))
        for word in gap.words:
            if word not in self._own_words or word.isdecimal():
                is_count = word.isdecimal() and len(word) < 9 and int(word) <= self.size
                self._facts.add((r.BESIDE, COUNTER if is_count else word))
        self._filler += gap.filler

    def _add_field(self, kind: FieldKind, how: str) -> None:
        role = self.things[-1][1]
        self.things.append((kind.label, role))
        if how and kind.is_data and kind.label != NAME.label:
            self._facts.add((r.PRINTED, kind.label, how))
        if role and kind.label in (SYSTEM, USER):
            self._facts.add((r.UNDER, kind.counted.partition(" in a ")[0], role))

    def _count(self, printed: list[int]) -> None:
        counts = Counter(printed)
        #: The kinds of field that reached the prompt.
        self.printed = {self._counted(slot) for slot in counts}
        for slot, kind in enumerate(self.kinds):
            # A name stands for all its places at once, and a template may use a setting as often as it likes.
            count = min(counts[slot], 1) if kind.label == NAME.label or kind.counted == "variable" else counts[slot]
            if count != 1 and (count or kind.counted not in ("variable", NAME.counted)):
                self._facts.add((r.APPEARS, self._counted(slot), str(count)))
        in_messages = [slot for slot in counts if self._slots[slot].path[0] == "messages"]
        texts = [slot for slot in in_messages if not self.kinds[slot].is_data]
        for first, second in pairwise(texts):
            is_one_message = self._slots[first].path[1] == self._slots[second].path[1]
            if second < first and not (is_one_message and self.kinds[first].label != self.kinds[second].label):
                self._facts.add((r.MOVED, self.kinds[second].label))

    def _counted(self, slot: int) -> str:
        kind = self.kinds[slot]
        # Templates cut a reply at its reasoning markers, and keep only some of it.
        return "reply beside a seen word" if kind.label == REPLY and self._slots[slot].is_piece else kind.counted

    def facts(self, general: Callable[[str], str]) -> set[Fact]:
        """`general` gives a passage with placeholders for the dates and counters in it."""
        things = [(general(thing) if thing.startswith(r.WRITTEN) else thing, role) for thing, role in self.things]
        if self._is_open and not things[-2][0].startswith(r.WRITTEN):
            del things[-2:]
            # llama.cpp writes the start of such a reply itself, with a block of reasoning.
            while _PREFILL.fullmatch(things[-1][0]):
                things.pop()
        counts = Counter(thing for thing, _ in things if thing.startswith(r.WRITTEN))
        repeated = (thing for thing, count in counts.items() if count > 1 and len(_WORD.findall(thing)) > 1)
        return {*self._facts, *_pairs(things), *((r.REPEATS, thing) for thing in repeated)}

    def excess(self) -> str | None:
        """What the template wrote too much of, for a request of this size."""
        [(thing, count)] = Counter(thing for thing, _ in self.things).most_common(1)
        if count > _MOST_REPEATS * self.size:
            return f"{thing.removeprefix(r.WRITTEN)[:200]!r}, {count:,} times"
        is_padded = self._filler > _MOST_FILLER * self.size
        return f"{self._filler:,} characters of white space and punctuation" if is_padded else None


def _pairs(things: list[tuple[str, str]]) -> Iterator[Fact]:
    for (before, _), (thing, role) in pairwise(things):
        if thing != before or thing.startswith(
            r.WRITTEN
        ):  # Servers join a message's parts, whatever the template does.
            yield r.FOLLOWS, role, thing, before
