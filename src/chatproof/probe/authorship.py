"""Works out which parts of a prompt are the request's text, and which the template wrote.

The request is rendered twice: as it is, and with each of its texts replaced by a random stand-in. A template cannot
guess a stand-in, so wherever one appears, the template printed that field. What lies between the stand-ins is the
template's own, if the real prompt has it too. This asks nothing of the renderer, so it serves Jinja and Go alike.
"""

import json
import re
import secrets
import string
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal, NamedTuple

from chatproof.chat.paths import KEY, Path, json_path
from chatproof.chat.walker import rebuild, strings_in
from chatproof.model.prompt_edits import word_edits
from chatproof.probe.trials import Outcome, Trial

Render = Callable[[Trial], Outcome]
#: `unclear` is text that depends on the request's words, but is not a whole field as it was sent.
Author = Literal["template", "request", "unclear"]

# Mistral's templates refuse a call's id of any other length.
_STAND_IN_LENGTH = 9
_JSON_TOKEN = re.compile(r'"[^"]*"|[^\s"]')


class Stretch(NamedTuple):
    author: Author
    text: str


def stretches(prompt: str, trial: Trial, render: Render) -> list[Stretch]:
    """`prompt`, which is what `trial` renders, cut wherever its author changes. `trial` must need no JSON escapes."""
    stand_ins = _stand_ins(trial)
    disguised = _disguised(trial, stand_ins, ())
    expected = list(_restored(render(disguised).prompt or "", disguised.request, stand_ins))
    authors = _carried_over(expected, prompt)
    # A template that spells out a sentence of the request could print either one here.
    for sentence in (text for text in stand_ins if " " in text):
        for match in re.finditer(re.escape(sentence), prompt):
            if set(authors[match.start() : match.end()]) != {"request"}:
                authors[match.start() : match.end()] = ["unclear"] * len(sentence)
    runs = groupby(zip(authors, prompt, strict=True), key=lambda pair: pair[0])
    return [Stretch(author, "".join(character for _, character in run)) for author, run in runs]


def dropped_fields(prompt: str, trial: Trial, render: Render) -> list[str]:
    """The JSON paths of the largest parts of the request whose text makes no difference to the prompt."""
    stand_ins = _stand_ins(trial)
    texts = [path for path, _ in _texts(trial) if path[-1] is not KEY]

    def search(prefix: Path) -> Iterator[Path]:
        if prefix and render(_disguised(trial, stand_ins, prefix)).prompt == prompt:
            yield prefix
            return
        below = (path[: len(prefix) + 1] for path in texts if path[: len(prefix)] == prefix != path)
        for part in dict.fromkeys(below):
            yield from search(part)

    return list(map(json_path, search(())))


def _is_free_text(path: Path) -> bool:
    """Templates branch on roles, types and the API's own keys, so those have to stay as they are."""
    if path[-1] is KEY:
        return path[-3:-2] in (("properties",), ("arguments",))
    return path[-1] not in ("role", "type")


def _texts(trial: Trial) -> list[tuple[Path, str]]:
    return [(path, text) for path, text in strings_in(trial.request, ()) if text and _is_free_text(path)]


def _stand_ins(trial: Trial) -> dict[str, str]:
    """A stand-in shares no letter with its text, so that no piece of the one can be taken for the other."""
    stand_ins = {}
    for _, text in _texts(trial):
        letters = [letter for letter in string.ascii_lowercase if letter not in text.lower()]
        stand_ins[text] = "".join(secrets.choice(letters) for _ in range(_STAND_IN_LENGTH))
    return stand_ins


def _disguised(trial: Trial, stand_ins: Mapping[str, str], within: Path) -> Trial:
    def swap(text: str, path: Path, _: bool) -> str:
        return stand_ins[text] if text and _is_free_text(path) and path[: len(within)] == within else text

    return replace(trial, request=rebuild(trial.request, (), swap))


def _restored(prompt: str, request: Mapping[str, Any], stand_ins: Mapping[str, str]) -> Iterator[Stretch]:
    """The disguised prompt with the real texts put back."""
    originals = {stand_in: text for text, stand_in in stand_ins.items()}
    one_field = re.compile("|".join(originals))
    # An object that is printed as JSON is the request's from brace to brace, however it is indented.
    objects = (r"[ \n]*".join(map(re.escape, _JSON_TOKEN.findall(json.dumps(each)))) for each in _objects(request))
    pattern = "|".join([*filter(one_field.search, objects), *originals])
    for index, text in enumerate(re.split(f"({pattern})", prompt)):
        is_field = index % 2
        yield Stretch("request" if is_field else "template", one_field.sub(lambda match: originals[match[0]], text))


def _objects(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _objects(item)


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
