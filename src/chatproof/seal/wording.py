"""Facts in words, for an approver and for a log."""

import re
from os.path import commonprefix

from chatproof.model.prompt_edits import word_edits
from chatproof.seal import record as r
from chatproof.seal.facts import COUNTER
from chatproof.seal.outline import Outline
from chatproof.seal.record import Fact

_WORD = re.compile(r"\w+")


def rule_of(fact: Fact) -> str:
    return "count" if fact[0] in (r.APPEARS, r.LOSES, r.MOVED, r.REPEATS) else "novelty"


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
        case (r.LOSES, kind, what):
            return f"takes {what} that it can see out of the {kind}"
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
    start = max(0, len(commonprefix([expected, prompt])) - 100)
    # Whole words only, since a piece of one of the request's words would not be recognised.
    old, new = (
        re.sub(r"\w*$", "", text[start : start + 2000]) if text[start + 2000 :] else text[start:]
        for text in (expected, prompt)
    )
    old_start, old_end, new_start, new_end = next(iter(word_edits(old, new)), (0, 0, 0, 0))
    private = {word for slot in outline.slots for word in _WORD.findall(str(slot.value).lower())}

    def without_the_request(text: str) -> str:
        text = _WORD.sub(
            lambda word: "…" if word[0].lower() in private else word[0], re.sub(r"\\u\w{4}|\\\w", " ", text)
        )
        return re.sub(r"…(?:\W*…)+", "…", text)[:400]

    added, removed = without_the_request(new[new_start:new_end]), without_the_request(old[old_start:old_end])
    return f"writes {added!r}" + f" in place of {removed!r}" * bool(removed) if added else f"leaves out {removed!r}"
