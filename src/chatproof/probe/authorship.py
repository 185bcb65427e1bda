"""Works out which parts of a prompt are the request's text, and which the template wrote.

The request is rendered twice: as it is, and as the seal's outline. Wherever a stand-in appears, the template printed
that field. What lies between the stand-ins is the template's own, if the real prompt has it too.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Literal, NamedTuple

from chatproof.model.prompt_edits import word_edits
from chatproof.model.surface import Injected
from chatproof.probe.trials import Outcome, Trial
from chatproof.seal.check import outlines
from chatproof.seal.layout import Layout
from chatproof.seal.objects import FIELD, marked, objects_in
from chatproof.seal.outline import Outline
from chatproof.seal.record import Sight

Render = Callable[[Trial], Outcome]
#: `unclear` is text that depends on the request's words, but is not a whole field as it was sent.
Author = Literal["template", "request", "unclear", "SYSTEM", "MESSAGE"]
_ONLY_STRUCTURE = Sight(sorts=True)


class Stretch(NamedTuple):
    author: Author
    text: str


def stretches(prompt: str, trial: Trial, render: Render, sight: Sight = _ONLY_STRUCTURE) -> list[Stretch]:
    """`prompt`, which is what `trial` renders, cut wherever its author changes."""
    outline = next(outlines(partial(Outline, trial.request), sight))
    layout = Layout(outline, render(replace(trial, request=outline.request)).prompt or "")
    authors = _carried_over(list(_restored(outline, layout)), prompt)
    # A template that spells out a sentence of the request could print either one here.
    for sentence in (slot.value for slot in outline.slots if " " in str(slot.value)):
        for match in re.finditer(re.escape(sentence), prompt):
            if set(authors[match.start() : match.end()]) != {"request"}:
                authors[match.start() : match.end()] = ["unclear"] * len(sentence)
    runs = groupby(zip(authors, prompt, strict=True), key=lambda pair: pair[0])
    return [Stretch(author, "".join(character for _, character in run)) for author, run in runs]


def with_presets(found: list[Stretch], presets: Iterable[Injected]) -> list[Stretch]:
    """Sets apart a Modelfile's SYSTEM and MESSAGE text, where there is only one place that it can be."""
    for preset in presets:
        places = [index for index, (author, text) in enumerate(found) if author == "template" and preset.text in text]
        if len(places) == 1 and found[index := places[0]].text.count(preset.text) == 1:
            before, after = (Stretch("template", text) for text in found[index].text.split(preset.text))
            own = Stretch("SYSTEM" if preset.position is None else "MESSAGE", preset.text)
            found = [*found[:index], *(each for each in (before, own, after) if each.text), *found[index + 1 :]]
    return found


def _restored(outline: Outline, layout: Layout) -> Iterator[Stretch]:
    """The outline's prompt with the real texts put back. An object is the request's from brace to brace."""
    text, fields = marked(layout, layout.gaps), iter(layout.fields)
    cuts = [cut for whole in objects_in(text, outline) for cut in whole[:2]]
    for number, (start, end) in enumerate(zip([0, *cuts], [*cuts, len(text)], strict=True)):
        for index, piece in enumerate(FIELD.split(text[start:end])):
            if index % 2:
                piece = next(fields).encode(outline.slots[int(piece)].value)
            yield Stretch("request" if number % 2 or index % 2 else "template", piece)


def _carried_over(expected: list[Stretch], prompt: str) -> list[Author]:
    """The author of each character of `prompt`, which is unclear wherever it departs from `expected`."""
    text = "".join(stretch.text for stretch in expected)
    edits = word_edits(text, prompt) if text != prompt else []
    known: list[Author] = []
    for author, piece in expected:
        start, end = len(known), len(known) + len(piece)
        # A template could assemble words of its own from the pieces of a field, so a field counts only when whole.
        is_broken = author == "request" and any(edit.old_start < end and edit.old_end > start for edit in edits)
        known += ["unclear" if is_broken else author] * len(piece)
    authors: list[Author] = ["unclear"] * len(prompt)
    old = new = 0
    for old_start, old_end, new_start, new_end in [*edits, (len(text), 0, len(prompt), 0)]:
        if text[old:old_start] == prompt[new:new_start]:
            authors[new:new_start] = known[old:old_start]
        old, new = old_end, new_end
    return authors
