"""Facts in words, for an approver and for a log."""

import re
from os.path import commonprefix

from chatproof.seal import record as r
from chatproof.seal.facts import COUNTER
from chatproof.seal.outline import Outline
from chatproof.seal.record import Fact

_WORD = re.compile(r"\w+")


def rule_of(fact: Fact) -> str:
    return "count" if fact[0] in (r.APPEARS, r.MOVED, r.REPEATS) else "novelty"


def named(thing: str, most: int = 400) -> str:
    if not thing.startswith(r.WRITTEN):
        return f"the {thing} of the prompt" if thing in (r.START, r.END) else f"the request's {thing}"
    return repr(thing[1 : most + 1]) + "..." * (len(thing) > most + 1)


def account(fact: Fact) -> str:
    """What the template does, as the rest of a sentence that starts with its name."""
    match fact:
        case (r.FOLLOWS, role, thing, before):
            action = "stops" if thing == r.END else f"writes {named(thing)}"
            return f"{action} after {named(before, 60)}" + f", in a turn of the {role}" * bool(role)
        case (r.APPEARS, kind, times):
            return f"leaves out the {kind}" if times == "0" else f"prints the {kind} {times} times"
        case (r.ENCODED | r.PRINTED, kind, how):
            return f"prints the {kind} {how}"
        case (r.MOVED, kind):
            return f"prints the {kind} after a later text"
        case (r.UNDER, kind, role):
            return f"prints the {kind} in a turn of the {role}"
        case (r.REPEATS, thing):
            return f"writes {named(thing)} more than once"
        case (r.BESIDE, word):
            return f"writes {'a count' if word == COUNTER else repr(word)} beside a tool's fields"
    return " ".join(fact)


def departure(outline: Outline, expected: str, prompt: str) -> str:
    """What the real words changed. It goes into logs, so every word that the request has is left out of it."""
    head = len(commonprefix([expected, prompt]))
    head -= len(re.split(r"[\s>]", expected[max(0, head - 40) : head])[-1])
    tail = len(commonprefix([expected[head:][::-1], prompt[head:][::-1]]))
    tail -= len(re.split(r"[\s<]", expected[len(expected) - tail :][:40])[0])
    private = {word for slot in outline.slots for word in _WORD.findall(str(slot.value).lower())}

    def excerpt(text: str) -> str:
        stretch = text[head : len(text) - tail]
        # The last word of a cut, or one behind an escape, would not be recognised.
        stretch = re.sub(r"\\u\w{4}|\\\w|(?<=.{300})\w+$", " ", stretch[:400], flags=re.DOTALL)
        return re.sub(
            r"…(?:\W*…)+", "…", _WORD.sub(lambda word: "…" if word[0].lower() in private else word[0], stretch)
        )

    added, removed = excerpt(prompt), excerpt(expected)
    return f"writes {added!r}" + f" in place of {removed!r}" * bool(removed) if added else f"leaves out {removed!r}"
