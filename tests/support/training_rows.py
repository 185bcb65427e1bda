"""Shared by the tests of masks and of `prepare`: guards for any template, and labels as text."""

import json
import re
from dataclasses import replace
from itertools import groupby

import chatproof
from builders import byte_tokenizer
from chatproof.guard.loading import Loaded
from chatproof.model.markers import MARKER_SHAPE
from chatproof.model.surface import Surface, Template, Token

TAGS = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")
RESULT = {"role": "tool", "tool_call_id": "call00001", "name": "weather", "content": "Rain."}


def untagged(source):
    return TAGS.sub(lambda m: m[1] + ("endif" if m[2] else "if true") + m[3], source)


def guard_for(source, stops=(), eos="</s>", backend=None, **variables):
    """Everything in the template that is shaped like a marker is a control token."""
    backend = backend or byte_tokenizer(sorted({*MARKER_SHAPE.findall(source), "<s>", eos, *stops}), ())
    tokens = tuple(Token(index, token.content, True) for index, token in backend.get_added_tokens_decoder().items())
    variables |= {"bos_token": "<s>", "eos_token": eos}
    surface = Surface("test", "loaded", (Template("default", source, "test"),), variables, tokens=tokens)
    return chatproof.Guard(Loaded(replace(surface, stop_ids=tuple(map(backend.token_to_id, stops))), backend))


def stretches(guard, ids, mask):
    """The text of each stretch of trained tokens."""
    groups = groupby(zip(ids, mask, strict=True), key=lambda pair: bool(pair[1]))
    return [guard.decode([index for index, _ in group]) for is_trained, group in groups if is_trained]


class Row:
    """What `prepare_batch` makes of one row. `ids`, `mask` and `text` are those of its longest sequence."""

    def __init__(self, guard, row, allow=(), turns="each", **options):
        columns = {key: [value] for key, value in row.items()}
        batch = chatproof.prepare_batch(columns, guard, allow=allow, turns=turns, **options)
        self.error, self.sequences, self.trained = batch["error"][0], [], []
        for self.ids, labels in zip(batch["input_ids"], batch["labels"], strict=True):
            assert all(label in (index, -100) for index, label in zip(self.ids, labels, strict=True))
            self.mask = [label != -100 for label in labels]
            self.sequences.append((self.ids, self.mask))
            self.trained += stretches(guard, self.ids, self.mask)
        self.text = guard.decode(self.ids)
        self.remarks = {(remark["kind"], remark["field"]) for remark in json.loads(batch["remarks"][0])}


def chat(*messages, **columns):
    return {"messages": list(messages), **columns}


def lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
