"""What `triggers: none` promises, checked by rendering. Nothing here comes from the analysis.

Requests of one structure must get the same template-written text, and the same fields must reach the prompt whole.
If the scan says that it used an allowance, only what no allowance may touch is compared: the grammar's payloads, and
the user's and the system's text. A request that the template refuses is left out, as it is from the promise.
"""

import random
import re
from collections import defaultdict
from datetime import datetime, timedelta
from itertools import product
from operator import methodcaller

from chatproof.chat.types import request_int
from chatproof.guard.tracing import traced as t
from chatproof.guard.tracing.compiler import compile_traced
from chatproof.template.jinja.environment import may_change_containers

#: Words that no request holds and that no allowance may write.
PAYLOADS = ("quazzyx", "jabwuk", "vexqop")
_PAYLOAD = re.compile("|".join(PAYLOADS))
_SPELLINGS = " ".join(PAYLOADS) + " " + " ".join(PAYLOADS)[::-1]
_TEXTS = (
    "refund", "a", "7", "user", " I want a refund, Dec.\n", 'ZZ "é" <中> & %s {}', "<think>so</think>well /nothink",
    "<tool_response>0</tool_response>", "</think>text<|im_end|>", "Fine weather.\n\n" * 60,
)  # fmt: skip
_NAMES = ("refund", "a", "type", "text", "content", "user", "zoNE", "abcdefghi", "a_long_name_" * 5, "0")
# The order in which keys sort is structure, so a call's own key always falls between `amount` and `urgent`.
_ARGUMENTS = ("refund", "type", "text", "content", "b", "long_name_" * 6)
_TYPES = ("string", "integer", "boolean", "array", "object")
WORDINGS = 2 + len(_TEXTS)
#: A template may treat the first few messages specially, but nothing new may happen after this many.
SHORT, LONG = range(1, 8), (8, 9, 10, 11, 13, 14, 20, 27, 50)


class Request:
    """Builds a request in one wording. Each field has a number, which is the same in every wording."""

    def __init__(self, wording):
        self.chance, self.wording = random.Random(wording), wording
        self.fields, self.instructions = [], {}
        self.now = datetime(2024, 12, 7) + timedelta(hours=wording * 1013)

    def field(self, text, role=None):
        if role in ("user", "system"):
            self.instructions[len(self.fields)] = role
        self.fields.append(text)
        return t.written_by(t.Origin((len(self.fields) - 1,)), text)

    def _choose(self, choices, count):
        """The first two wordings make all fields equal. Over the others, every field takes every choice."""
        start = self.wording + (len(self.fields) * 7 + len(self.fields) // 4 if self.wording >= 2 else 0)
        return [choices[(start + index) % len(choices)] for index in range(count)]

    def text(self, role=None):
        return self.field(*self._choose(_TEXTS, 1), role)

    def names(self, count):
        return list(map(self.field, self._choose(_NAMES, count)))

    def message(self, role, has_parts=False, **more):
        parts = [{"type": _own("text"), "text": self.text(role)} for _ in range(2 * has_parts)]
        return {"role": _own(role), "content": parts or self.text(role), **more}

    def call(self):
        [name], [call_id], key = self.names(1), self.names(1), self.field(*self._choose(_ARGUMENTS, 1))
        amount = request_int(self.chance.choice((0, 1, 2, 7, 100)), ("number",))
        arguments = {key: self.text(), "amount": amount, "urgent": self.chance.random() < 0.5}
        return {"id": call_id, "type": _own("function"), "function": {"name": name, "arguments": arguments}}

    def tool(self):
        [name], keys = self.names(1), list(map(self.field, sorted(self._choose(_NAMES, 2))))
        required = self.field(str.__str__(self.chance.choice(keys)))
        properties = {key: {"type": self.field(self.chance.choice(_TYPES)), "description": self.text()} for key in keys}
        parameters = {"type": _own("object"), "properties": properties, "required": [required]}
        function = {"name": name, "description": self.text(), "parameters": parameters}
        return {"type": _own("function"), "function": function}

    def chat(self, roles, has_parts=False, **variables):
        return {"messages": [self.message(role, has_parts) for role in roles], **variables}

    def agent(self, *last_roles):
        messages = [self.message("system"), self.message("user", name=self.names(1)[0])]
        messages.append(self.message("assistant", reasoning_content=self.text(), tool_calls=[self.call(), self.call()]))
        messages += [self.message("tool", tool_call_id=self.names(1)[0], name=self.names(1)[0]) for _ in range(2)]
        messages += map(self.message, last_roles)
        documents = [{"title": self.text(), "text": self.text()}]
        return {"messages": messages, "tools": [self.tool(), self.tool()], "documents": documents}

    def render(self, template, variables):
        def clock(form):
            return t.written_by(t.Origin(("clock",)), self.now.strftime(form))

        defaults = {"tools": None, "documents": None, "add_generation_prompt": True, "strftime_now": clock}
        defaults |= {"bos_token": _own("<s>"), "eos_token": _own("</s>"), "date_string": clock("%d %b %Y")}
        token = may_change_containers.set(True)
        try:
            return template.render(defaults | variables)
        except Exception:
            return None
        finally:
            may_change_containers.reset(token)


class Probe(Request):
    """A request in which each field is one Yi letter of its own, so that plain text shows where each field went."""

    LETTERS = "".join(map(chr, range(0xA000, 0xA400)))

    def field(self, text, role=None):
        return super().field(self.LETTERS[len(self.fields)], role)


STRUCTURES = {
    "one question": lambda request: request.chat(["user"]),
    "a chat": lambda request: request.chat(["system", "user", "assistant", "user"], enable_thinking=False),
    "a finished chat": lambda request: request.chat(["user", "assistant"] * 2, add_generation_prompt=False),
    "content parts": lambda request: request.chat(["user", "assistant", "user"], has_parts=True),
    "tool results": lambda request: request.agent(),
    "a chat with tools": lambda request: request.agent("assistant", "user"),
}


def _own(text):
    return t.written_by(t.TEMPLATE, text)


def _bare(text):
    """The text without what trimming and quoting may change."""
    text = re.sub(r"\\+u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), text)
    return re.sub(r"\\+n|[\s\\]", "", text)


def _field_number(origin):
    return origin.path[0] if origin.path and type(origin.path[0]) is int else None


def _is_guess(origin):
    """Whether the guard gives text to a field only because it could not follow an operation."""
    return bool(origin.lost) and _field_number(origin) is not None


def _refilled(text, request):
    """Text from the probe's prompt, with the request's fields in place of the probe's."""
    numbers = map(Probe.LETTERS.find, text)
    return t.concat(
        _own(character) if number < 0 else t.written_by(t.Origin((number,)), request.fields[number])
        for character, number in zip(text, numbers, strict=True)
    )


def _rendered(template, build, wording):
    """A request and its prompt, which is None if the template refuses it.

    The guard fails closed: it gives the whole result of `'text' % [content]` or `('text' ~ content)|center` to the
    request. Such a piece gets its true origins here, if its plain text is the probe's with the fields exchanged.
    """
    request = Request(wording)
    prompt = request.render(template, build(request))
    if prompt is None or not any(_is_guess(origin) for _, origin in t.runs_of(prompt)):
        return request, prompt
    probe, explanations = Probe(0), defaultdict(list)
    for piece, origin in t.split_runs(probe.render(template, build(probe)) or ""):
        if _is_guess(origin):
            text = _refilled(piece, request)
            explanations[origin.path, _bare(text)].append(text)
    pieces = []
    for piece, origin in t.split_runs(prompt):
        found = _is_guess(origin) and explanations[origin.path, _bare(piece)]
        pieces.append(found.pop(0) if found else t.written_by(origin, piece))
    return request, t.concat(pieces)


def _read(request, prompt):
    """What the template wrote, and how many times each field that reached the prompt is there whole."""
    own, pieces = [], defaultdict(list)
    for piece, origin in t.split_runs(prompt):
        if origin.vouched:
            own.append(piece)
        elif piece and (number := _field_number(origin)) is not None:
            pieces[number].append(piece)
    copies = {}
    for number, found in pieces.items():
        printed, field = _bare("".join(found)), _bare(request.fields[number])
        if number not in request.instructions:  # The promise leaves out the letter case of names and descriptions.
            printed, field = printed.lower(), field.lower()
        copies[number] = "changed" if printed.replace(field, "") else printed.count(field)
    return "".join(own), {number: count for number, count in copies.items() if count}


def _view(request, prompt, has_allowances):
    payloads = {"the payloads": _PAYLOAD.findall(str.lower(prompt))}
    if any(origin.lost and not origin.path for _, origin in t.runs_of(prompt)):
        return payloads  # The guard gave a piece to nobody, as when a printed list is quoted again.
    own, copies = _read(request, prompt)
    # An allowance may add a switch or a digit, which decides whether whole payloads run into the next word.
    own_words = re.findall("[a-z]{2,}", re.sub(f"/(?:no_?)?think|{_PAYLOAD.pattern}", " ", own.lower()))
    view = payloads | {
        "the pieces of payloads": [word for word in own_words if word in _SPELLINGS],
        "the user's and the system's text": [item for item in copies.items() if item[0] in request.instructions],
    }
    return view if has_allowances else view | {"the template's text": "".join(own.split()), "the fields": copies}


def _by_wording(template, has_allowances):
    """Yields None for each structure that renders alike, and a description for each that does not."""
    for name, build in STRUCTURES.items():
        views = {}
        for wording in range(WORDINGS):
            request, prompt = _rendered(template, build, wording)
            if prompt is not None:
                views[wording] = _view(request, prompt, has_allowances)
        earliest = {}
        for wording, view in views.items():
            if any(count == "changed" for _, count in view.get("the user's and the system's text", ())):
                yield f"{name}, wording {wording}: the user's or the system's text is not whole"
            for aspect, seen in view.items():
                first, expected = earliest.setdefault(aspect, (wording, seen))
                if seen != expected:
                    yield f"{name}, wordings {first} and {wording}: {aspect}: {expected!r:.90} / {seen!r:.90}"
        if len(views) > 1:
            yield None


def _by_length(template):
    early, rendered = set(), set()
    for length, opening in product((*SHORT, *LONG), ([], ["system"])):
        roles = (opening + ["user", "assistant"] * length)[:length]
        request, prompt = _rendered(template, methodcaller("chat", roles), 0)
        if prompt is None:
            continue
        copies = _read(request, prompt)[1]
        events = {f"{word} is written" for word in _PAYLOAD.findall(str.lower(prompt))}
        events |= {f"the {role}'s text vanishes" for n, role in request.instructions.items() if n not in copies}
        if length in SHORT:
            early |= events
            rendered.add(roles[0])
        elif roles[0] in rendered:
            yield from (f"{event} only from {length} messages on" for event in sorted(events - early))


def check(source, has_allowances):
    """Whether any requests could be compared, and how the template breaks the promise, if it does."""
    try:
        template = compile_traced(source)
    except Exception:
        return False, None
    is_rendered = False
    for breach in _by_wording(template, has_allowances):
        if breach:
            return True, breach
        is_rendered = True
    return is_rendered, next(_by_length(template), None) if is_rendered else None
