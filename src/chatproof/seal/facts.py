"""Rules 2 and 3: what an outline's prompt holds, as a set of facts. A lock stores their union over its samples."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from chatproof.seal import record as r
from chatproof.seal.layout import PLAIN, Layout, Printed
from chatproof.seal.objects import FIELD, marked, objects_in
from chatproof.seal.outline import Outline
from chatproof.seal.passages import WORD, is_role_line, read_gap
from chatproof.seal.record import Fact
from chatproof.seal.vocabulary import NAME, REPLY, RESULT, SYSTEM, TOOL, USER, FieldKind

COUNTER = "{n}"
_PREFILL = re.compile(rf"reply|reasoning|{r.WRITTEN}[<\[]/?think[>\]]", re.IGNORECASE)
# For each value in the request, a template may write one thing this often, and this much white space and punctuation.
_MOST_REPEATS, _MOST_FILLER = 4, 200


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
        self._is_open, self._filler, self._has_role_lines = is_open, 0, False
        #: Each field, passage and marker, with the role of its turn.
        self.things: list[tuple[str, str]] = [(r.START, "")]
        self._facts: set[Fact] = set()
        for field in layout.fields:
            self._note_changes(field)
        text = marked(layout, layout.own_gaps())
        self._read(text.removeprefix(next(filter(text.startswith, firsts), "")), outline)
        self._count([field.slot for field in layout.fields])

    def _note_changes(self, field: Printed) -> None:
        label, slot = self.kinds[field.slot].label, self._slots[field.slot]
        if field.encoding and field.encoding != PLAIN and label != NAME.label:
            # A call's arguments come as text, in whichever JSON the client wrote.
            encoding = field.encoding.removesuffix(" in ASCII" * (label == "argument"))
            self._facts.add((r.ENCODED, label, encoding.removesuffix(" in double quotes")))
        for kept, length in ((slot.before, field.before), (slot.after, field.after)) if slot.is_piece else ():
            if kept.strip() and not length:
                self._facts.add((r.LOSES, label, "words" if WORD.search(kept) else "punctuation"))

    @cached_property
    def _own_words(self) -> set[str]:
        # A server may add these keys of its own, and a template may spell JSON's `null` as Python does.
        words = {"function", "name", "response", *WORD.findall(self._request.lower())}
        return words | {"none"} if "null" in words else words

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
            whole = wholes.get(start)
            is_data = kinds[0].is_data or whole is not None or kinds[0].label == RESULT
            self._add_gap(text[position:start], was_data or is_data)
            if whole:
                self._add_object(kinds, whole.is_partial)
                self._filler += sum(map(str.isspace, text[start:end]))
            else:
                self._add_field(kinds[0], "piece by piece" * kinds[0].is_data)
            position, was_data = end, is_data
        self._add_gap(text[position:], was_data)
        self.things.append((r.END, self.things[-1][1]))

    def _add_gap(self, text: str, is_beside_data: bool) -> None:
        gap = read_gap(text, is_beside_data)
        last = None
        for thing, role in gap.things:
            # Where turns name their roles on a line, a tag such as `<user>` inside one is not a turn.
            if role is not None and not (is_line := is_role_line(thing)) and self._has_role_lines:
                role = None
            elif role is not None:
                # After a marker that names a role, the line may give way to the speaker's name in another turn.
                self._has_role_lines |= is_line and not last
            last = role
            self.things.append((r.WRITTEN + thing, self.things[-1][1] if role is None else role))
        for word in gap.words:
            if word not in self._own_words or word.isdecimal():
                is_count = word.isdecimal() and len(word) < 9 and int(word) <= self.size
                self._facts.add((r.BESIDE, COUNTER if is_count else word))
        self._filler += gap.filler

    def _add_object(self, kinds: list[FieldKind], is_partial: bool) -> None:
        """An object counts as one field, but cannot hide the texts of messages that it holds."""
        if texts := [kind for kind in kinds if not kind.is_data]:
            for kind in texts:
                self._add_field(kind, "inside an object")
        else:
            kind = next((kind for kind in kinds if kind.label != NAME.label), NAME)
            self._add_field(kind, "in part" * (is_partial and kind.label == TOOL))

    def _add_field(self, kind: FieldKind, how: str) -> None:
        role = self.things[-1][1]
        self.things.append((kind.label, role))
        if how and kind.label != NAME.label:
            self._facts.add((r.PRINTED, kind.label, how))
        if role and kind.label in (SYSTEM, USER):
            self._facts.add((r.UNDER, kind.counted.partition(" in a ")[0], role))

    def _count(self, printed: list[int]) -> None:
        counts = Counter(printed)
        #: The kinds of field that reached the prompt.
        self.printed = {self._counted(slot) for slot in counts}
        for slot, kind in enumerate(self.kinds):
            count = min(counts[slot], 1) if kind.label == NAME.label else counts[slot]  # A name has many places.
            if count != 1 and kind is not NAME:
                self._facts.add((r.APPEARS, self._counted(slot), str(count)))
        for root in ("messages", "documents"):
            slots = [slot for slot in counts if self._slots[slot].path[0] == root and self.kinds[slot] is not NAME]
            for first, second in pairwise(slots):
                if second < first and not self._may_swap(first, second):
                    self._facts.add((r.MOVED, self.kinds[second].label))

    def _may_swap(self, first: int, second: int) -> bool:
        """Within one message or document, only the pieces of one text have an order."""
        is_one_text = self.kinds[first].label == self.kinds[second].label and not self.kinds[first].is_data
        return self._slots[first].path[1] == self._slots[second].path[1] and not is_one_text

    def _counted(self, slot: int) -> str:
        kind = self.kinds[slot]
        # Templates cut a reply at its reasoning markers, and keep only some of it.
        return "reply beside a seen word" if kind.label == REPLY and self._slots[slot].is_piece else kind.counted

    def facts(self, general: Callable[[str], str]) -> set[Fact]:
        """`general` gives a passage with placeholders for the dates and counters in it."""
        things = [(general(thing) if thing.startswith(r.WRITTEN) else thing, role) for thing, role in self.things]
        if self._is_open and things[-2] in ((REPLY, "assistant"), (REPLY, ""), ("reasoning", "assistant")):
            del things[-2:]
            # llama.cpp writes the start of such a reply itself, with a block of reasoning.
            while _PREFILL.fullmatch(things[-1][0]):
                things.pop()
        counts = Counter(thing for thing, _ in things if thing.startswith(r.WRITTEN))
        repeated = (thing for thing, count in counts.items() if count > 1 and len(WORD.findall(thing)) > 1)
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
        # Servers join a message's parts, whatever the template does.
        if thing != before or thing.startswith(r.WRITTEN):
            yield r.FOLLOWS, role, thing, before
