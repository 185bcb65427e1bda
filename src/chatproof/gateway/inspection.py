"""Turns a client's request for one model into the one that goes upstream, or refuses it. No I/O."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from chatproof.api.guard import Guard, core_of
from chatproof.chat.context import Request
from chatproof.chat.forms import Json, as_parts, as_text, simplified, with_text_arguments
from chatproof.chat.walker import strings_in
from chatproof.gateway.dialects import DIALECTS
from chatproof.gateway.dialects.base import Dialect
from chatproof.gateway.dialects.common import fit_tool_choice
from chatproof.gateway.faults import MOST_FAULTS, Faults, Note, malformed
from chatproof.gateway.rendering import ServerRenderCheck, Unrendered, placeholders
from chatproof.gateway.screening import Screening
from chatproof.gateway.settings import Settings
from chatproof.guard.sealing import Seals
from chatproof.guard.text.breaks import Restorer, breaker_for
from chatproof.guard.text.render_check import Forgery, Untraced
from chatproof.guard.text.screen import Caution, Place
from chatproof.support.errors import ChatproofError, ForgedTokens, InputError, RequestError, UnapprovedPrompt
from chatproof.support.files import parse_json


class Accepted(NamedTuple):
    body: bytes
    changed: list[Note]
    #: Undoes the changes in the reply. None if the reply needs nothing done to it.
    restorer: Restorer | None = None
    #: The key of its model in the catalogue.
    key: str = ""
    #: What the seal found in our own render, where the server cannot be asked for its own.
    breach: UnapprovedPrompt | None = None
    #: What the log and the metrics call its model.
    model: str = ""


class Refused(NamedTuple):
    code: str
    message: str
    #: What is logged. Without any, the message is, so it must then hold none of the request's text.
    notes: tuple[Note, ...] = ()
    status: int = 400
    model: str = ""

    @classmethod
    def because_of(cls, error: ChatproofError) -> "Refused":
        if isinstance(error, ForgedTokens):
            notes = dict.fromkeys(Note.inside(field, marker) for field, marker, _ in error.found)
            return cls("forged_tokens", str(error), tuple(notes)[:MOST_FAULTS])
        if isinstance(error, Faults):
            return cls("invalid_request", str(error), tuple(error.faults.values()))
        # These errors can quote the request.
        reason = "the template refuses it" if isinstance(error, RequestError) else "is not one JSON object"
        return cls("invalid_request", str(error), (Note("body", reason),))


def parse_request(data: bytes) -> Json:
    request = parse_json(data, "request body", "send one JSON object, in UTF-8")
    if not isinstance(request, dict):
        raise InputError("request body: expected a JSON object, written between { and }")
    return request


class Inspector:
    """`markers` are the server's own. `renders_jinja` is False if the server is known to build prompts another way."""

    def __init__(
        self,
        guard: Guard,
        settings: Settings,
        markers: tuple[str, ...] = (),
        renders_jinja: bool = True,
        seals: Seals | None = None,
        asks_server: bool = False,
    ):
        self._arguments = (guard, settings, markers, renders_jinja, seals, asks_server)
        #: With `asks_server`, the seal is checked later, on the server's render.
        self.seals, self.asks_server = seals, asks_server
        self._core, self._settings, self._renders_jinja = core_of(guard), settings, renders_jinja
        spellings = self._core.markers.spellings
        markers = (*markers, *placeholders(self._core))
        self._breakers = {
            dialect.markers: breaker_for(spellings.union(markers, dialect.markers)) for dialect in DIALECTS.values()
        }
        self._render_check = ServerRenderCheck(self._core, settings.trusted_tools)

    def __reduce__(self) -> tuple[Any, ...]:
        return Inspector, self._arguments

    def accept(self, request: Json, dialect: Dialect) -> Accepted:
        """Screens the strings, and renders them. Strings that still gave a marker are screened with more caution.

        `cautions` has the level of each string that was at fault, and `least` is the level of all the others.
        """
        cautions: dict[str, Caution] = {}
        least, restorer = Caution.USUAL, self._breakers[dialect.markers].restorer
        for attempt in range(2 * len(Caution)):
            if attempt == len(Caution):  # The forgery has not been tied to its string, so every string is suspect.
                least = Caution.EVERY_OPENER
            safe, screening = self._screen(request, dialect, cautions, least)
            # The render check comes last, because it lets a template change what it is given.
            body, conversation = _serialised(safe), dialect.conversation(safe)
            breach = self._breach(conversation) if conversation else None
            try:
                forgeries = self._forgeries(conversation) if conversation else []
            except (Unrendered, Untraced) as error:
                assert conversation
                if self._renders_jinja and least is Caution.USUAL:
                    # An agent cannot take back what a tool or the model said, so only structure is always refused.
                    if not screening.is_lenient or self._render_check.refuses_the_structure(conversation):
                        raise
                    # The server's engine may render what ours cannot, so leave it nothing to build a marker from.
                    least = Caution.EVERY_OPENER
                    continue
                if self._renders_jinja and isinstance(error, Untraced):
                    raise
                forgeries = []
            if not forgeries:
                is_restored = screening.changed and dialect.replies_with_text
                return Accepted(body, screening.notes(), restorer if is_restored else None, breach=breach)
            if not screening.is_lenient:
                break
            for text in _sources(forgeries, (text for _, text in strings_in(safe, ()))):
                # A string inside a call's arguments was broken as part of them, so the screening has no note of it.
                for original in {screening.originals.get(text, text), restorer.decoded(text)}:
                    cautions[original] = Caution(min(cautions.get(original, least) + 1, Caution.WITHHOLD))
        raise ForgedTokens(forgery.found for forgery in forgeries)

    def _forgeries(self, request: Request) -> list[Forgery]:
        try:
            return self._render_check.forgeries(request)
        except Unrendered:
            # A server may keep the effort from a template that refuses it. If it does not, its own render will fail.
            variables = {name: value for name, value in request.variables.items() if name != "reasoning_effort"}
            if not self.asks_server or variables == request.variables:
                raise
            return self._render_check.forgeries(request._replace(variables=variables))

    def _breach(self, request: Request) -> UnapprovedPrompt | None:
        """The seal's verdict on our own render, of the first form of the messages that the template takes."""
        if not self.seals or self.asks_server:
            return None
        source = self._core.renderer.source(None, request.tools)
        forms = (list(map(form, request.messages)) for form in (as_text, as_parts, with_text_arguments))
        for messages in chain(forms, map(simplified, [request.messages])):
            try:
                self.seals.render_and_check(source, request._replace(messages=messages).members())
            except UnapprovedPrompt as breach:
                return breach
            except RequestError:
                continue
            return None
        return UnapprovedPrompt("novelty", "fails on this request in our renderer, and the server shows no prompts")

    def _screen(
        self, request: Json, dialect: Dialect, cautions: dict[str, Caution], least: Caution
    ) -> tuple[Json, Screening]:
        breaker = self._breakers[dialect.markers]
        # Restoring a reply would also take out the client's own U+200B, so each of those needs a second one beside
        # it. A reply is restored only if the request was changed, and that is not known until the first pass is over.
        for repeats in (False, True):
            screening = Screening(breaker, self._core, self._settings, cautions, least, repeats)
            try:
                safe = dialect.request(request, (), screening, Place.CONTENT)
            except Faults as error:
                markers = {f"{at}: spells {marker}": Note.inside(at, marker) for at, marker, _ in screening.refused}
                raise Faults(error.faults | dict(list(markers.items())[:MOST_FAULTS])) from None
            if screening.refused:
                raise ForgedTokens(screening.refused)
            if not (screening.changed and screening.has_repeats):
                break
        if screening.left_out:
            fit_tool_choice(safe, screening.left_out.values())
        return safe, screening


def _serialised(request: Json) -> bytes:
    try:
        return msgspec.json.encode(request)
    except UnicodeEncodeError:
        raise malformed(("body",), "holds a lone surrogate, which is not valid text; remove it") from None


def _sources(forgeries: list[Forgery], strings: Iterable[str]) -> set[str]:
    """The request's strings behind these forgeries. The template saw some of them joined, and some decoded."""
    seen = {source for forgery in forgeries for source in forgery.sources}
    candidates = set(filter(None, strings))
    joined = [f"\n{source}\n" for source in seen - candidates]
    return seen | {text for source in joined for text in candidates if f"\n{text}\n" in source}
