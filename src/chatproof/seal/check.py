"""Holds a prompt to a seal."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from chatproof.seal import record as r
from chatproof.seal.facts import COUNTER, Contents
from chatproof.seal.layout import PYTHON, Layout
from chatproof.seal.outline import Outline
from chatproof.seal.record import Fact, Seal
from chatproof.seal.vocabulary import REPLY, RESULT, SYSTEM, USER, VARIABLE
from chatproof.seal.wording import account, departure, rule_of
from chatproof.support.errors import RequestError, UnapprovedPrompt
from chatproof.support.limits import MIB

#: Gives the prompt for an outline's request, or raises RequestError.
RenderOutline = Callable[[dict[str, Any]], str]
#: Builds a request's outline from a Sight and an order of names.
Make = Callable[..., Outline]
_PLACEHOLDER = re.compile(r"(\{n\}|\{(?:today|yesterday) [^{}]*\})")
_TEXTS = (SYSTEM, USER, REPLY, RESULT, "reasoning")
_CACHE_BYTES = 8 * MIB


def dates_on(now: datetime, formats: tuple[str, ...]) -> dict[str, str]:
    """The text for each placeholder that stands for a date."""
    if not formats:
        return {}
    days = {"today": now, "yesterday": now - timedelta(days=1)}
    return {f"{{{name} {form}}}": day.strftime(form) for name, day in days.items() for form in formats}


def outlines(make: Make, sight: r.Sight) -> Iterator[Outline]:
    """The outline to try first, and for names that engines sort in different ways, one for the other way."""
    outline = make(sight)
    if not (sight.sorts and outline.names):
        yield outline
        return
    for order in dict.fromkeys(tuple(sorted(outline.names, key=key)) for key in (str.lower, str)):
        yield make(sight, order)


def _digest(text: str) -> str | bytes:
    """A server's outline can hold media, which is too large to keep."""
    return text if len(text) < 400 else hashlib.sha256(text.encode(errors="backslashreplace")).digest()


class SealCheck:
    """For one template. `tokens` holds the model's own variables. Threads may share it."""

    def __init__(self, seal: Seal, tokens: Mapping[str, str]) -> None:
        self._seal = seal
        renamed = {r.WRITTEN + old: r.WRITTEN + tokens.get(name, old) for name, old in seal.tokens.items()}
        self._facts = {*seal.facts, *(tuple(renamed.get(term, term) for term in fact) for fact in seal.facts)}
        # A bare template's lock cannot know that a marker which the template spells is the model's first token.
        openings = [fact[2] for fact in seal.facts if fact[0] == r.FOLLOWS and fact[3] == r.START]
        bos = tokens.get("bos_token", "")
        is_spelled = any(opening.startswith(r.WRITTEN + bos) for opening in openings)
        self._firsts = list(filter(None, [seal.tokens.get("bos_token"), "" if is_spelled else bos]))
        self._written = {r.WRITTEN + text for text in replace(seal, facts=tuple(self._facts)).written}
        self._labels = {fact[2] for fact in seal.facts if fact[0] == r.FOLLOWS}
        self._patterns = sorted(filter(_PLACEHOLDER.search, self._written))
        # An outline holds none of a client's words, so its layout serves every request of the same shape.
        self._approved: dict[Any, Layout] = {}
        self._cached_bytes = 0

    def check(
        self, prompt: str, make: Make, render: RenderOutline, now: datetime, is_open: bool = False, is_cut: bool = False
    ) -> None:
        """Raises UnapprovedPrompt. `is_cut` says that the server has dropped the history ahead of a tool's result."""
        dates, sight = dates_on(now, self._seal.dates), self._seal.sight
        while True:
            for outline in outlines(make, sight):
                key = (_digest(repr(outline.request)), is_open, is_cut, *dates.values())
                if (known := self._approved.get(key)) and known.fits(outline, prompt):
                    return
                try:
                    layout = Layout(outline, text := render(outline.request))
                except RequestError as error:
                    raise UnapprovedPrompt("wording", f"fails once the request's words are hidden: {error}") from None
                if layout.fits(outline, prompt):
                    self._approve(outline, layout, dates, is_open, is_cut)
                    self._remember(key, layout, len(text))
                    return
            if "'" in sight.strings or all(field.encoding != PYTHON for field in layout.fields):
                raise UnapprovedPrompt("wording", departure(outline, layout.with_texts(outline), prompt))
            # Python chooses a text's quotes by those that it holds, so a second try lets the template see them.
            sight = sight._replace(strings=(*sight.strings, "'", '"'))

    def _approve(self, outline: Outline, layout: Layout, dates: Mapping[str, str], is_open: bool, is_cut: bool) -> None:
        contents = Contents(outline, layout, self._firsts, is_open)
        if excess := contents.excess():
            raise UnapprovedPrompt("count", f"writes {excess}")
        unknown = contents.facts(partial(self._general, dates, contents.size)) - self._facts
        new = [fact for fact in unknown if not self._is_harmless(fact)]
        if new and not (is_cut and self._is_one_seam(new)):
            fact = min(new, key=self._importance)
            raise UnapprovedPrompt(rule_of(fact), account(fact))

    def _is_harmless(self, fact: Fact) -> bool:
        if fact[0] == r.APPEARS and fact[1].startswith(REPLY) and fact[2] == "0":
            # A reply that may be dropped may happen to be in parts, or to hold a seen word.
            return (r.APPEARS, REPLY, "0") in self._facts
        if fact[0] != r.FOLLOWS:  # A request may set a variable that the template never prints.
            return fact[0] == r.APPEARS and fact[1].startswith(VARIABLE) and fact[1] not in self._labels
        # An empty text has no stand-in, so its neighbours meet. One that was lost instead breaks rule 3.
        _, role, thing, before = fact
        return any({(r.FOLLOWS, role, kind, before), (r.FOLLOWS, role, thing, kind)} <= self._facts for kind in _TEXTS)

    def _is_one_seam(self, new: list[Fact]) -> bool:
        """A result without its call follows something new, and is in the turn that happens to be open there."""
        pairs = {fact[2:] for fact in self._facts if fact[0] == r.FOLLOWS}
        seams = [fact for fact in new if fact[0] != r.FOLLOWS or fact[2:] not in pairs]
        return len(seams) < 2 and all(fact[0] == r.FOLLOWS and fact[2] in self._labels for fact in seams)

    def _importance(self, fact: Fact) -> tuple[bool, bool, Fact]:
        """Words that nobody has read come first, and then a field that is lost."""
        is_unread = fact[0] == r.FOLLOWS and fact[2].startswith(r.WRITTEN) and fact[2] not in self._written
        return not is_unread, fact[0] != r.APPEARS, fact

    def _general(self, dates: Mapping[str, str], most: int, thing: str) -> str:
        """The approved passage that `thing` is, once its placeholders are filled in."""
        for pattern in () if thing in self._written else self._patterns:
            pieces = _PLACEHOLDER.split(pattern)
            filled = (r"(\d{1,8})" if piece == COUNTER else re.escape(dates.get(piece, piece)) for piece in pieces)
            if (match := re.fullmatch("".join(filled), thing)) and all(int(n) <= most for n in match.groups()):
                return pattern
        return thing

    def _remember(self, key: Any, layout: Layout, length: int) -> None:
        size = 500 + 8 * length
        self._cached_bytes += size
        if self._cached_bytes > _CACHE_BYTES:
            self._approved, self._cached_bytes = {}, size
        self._approved[key] = layout
