"""The render check: whether the template makes a marker out of strings that are each safe alone."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from chatproof.chat.context import Request
from chatproof.chat.forms import Json, as_text, texts_of
from chatproof.chat.paths import KEY, Found, Path
from chatproof.chat.walker import strings_in
from chatproof.guard.core import GuardCore
from chatproof.guard.text.trust import trusted_results
from chatproof.support.errors import ForgedTokens, RequestError, UnapprovedPrompt


class Forgery(NamedTuple):
    found: Found
    #: The request's strings that the marker was made from.
    sources: list[str]


class Untraced(RequestError):
    """The prompt spells a marker, and who wrote it could not be traced."""


class RenderCheck:
    def __init__(self, core: GuardCore, trusted_tools: Collection[str] = ()) -> None:
        self._core, self._trusted_tools = core, trusted_tools

    def forgeries(self, request: Request) -> list[Forgery]:
        """Raises RequestError if the template cannot say."""
        if not self._core.renderer.templates and "chat_template" not in request.variables:
            return self._without_template(request)
        if not (found := self._in_any_form(request)):
            return []
        # The template saw a message's parts as one string, but it is the parts that can be screened again.
        contents = [message.get("content") for message in request.messages]
        parts = {"".join(texts): texts for texts in (texts_of(each) for each in contents if type(each) is list)}
        return [
            Forgery(marker, [*sources, *(text for source in sources for text in parts.get(source, ()) if text)])
            for marker, sources in found
        ]

    def _in_any_form(self, request: Request) -> list[Forgery]:
        return self._in_forms(request, (dict, as_text))

    def _in_forms(self, request: Request, forms: Sequence[Callable[[Json], Json]]) -> list[Forgery]:
        """The forgeries in each form of the messages that the template takes. It has to take one."""
        tried: list[list[Json]] = []
        found: list[Forgery] = []
        errors = []
        for form in forms:
            if (messages := list(map(form, request.messages))) not in tried:
                tried.append(messages)
                try:
                    found += self._check(request._replace(messages=messages))
                except (ForgedTokens, UnapprovedPrompt, Untraced):
                    raise
                except RequestError as error:
                    errors.append(error)
        if len(errors) == len(tried):
            raise errors[-1]
        return found

    def _check(self, request: Request) -> list[Forgery]:
        messages, tools, variables = request
        allow = dict.fromkeys(trusted_results(messages, self._trusted_tools), self._core.markers.spellings)
        rendered = self._core.render(messages, tools, allow=allow, **variables)
        members = request.members()
        return [
            Forgery(found, [_string_at(members, origin.path) for origin in rendered.origins(*span) if origin.path])
            for span, found in self._core.forged(rendered).items()
        ]

    def _without_template(self, request: Request) -> list[Forgery]:
        """Only a normalizer can then make a marker."""
        return [
            Forgery(Found.at(path, marker), [text])
            for path, text in (() if self._core.matches_by_spelling else strings_in(request.messages, ("messages",)))
            for marker, start, end in self._core.encoder.unguarded_controls(text)
            if marker not in text[start:end]
        ]


def _string_at(request: Any, path: Path) -> str:
    if path[-1] is KEY:
        return str(path[-2])
    for step in path:
        try:
            request = request[step]
        except (LookupError, TypeError):  # The caller gave an object, such as a function, for this part.
            return ""
    return request if isinstance(request, str) else repr(request)
