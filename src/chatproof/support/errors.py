"""Every error, divided by what the caller does next."""

from collections.abc import Iterable, Sequence
from typing import Any


class ChatproofError(ValueError):
    """Base class of every error that chatproof raises on purpose."""


class InputError(ChatproofError):
    """A file, source or argument could not be examined: repair it."""


class DriftError(ChatproofError):
    """What shapes the prompt is not what was reviewed: review the change."""


class RequestError(ChatproofError):
    """A request is malformed, or the template refuses it: reject the request."""


class ForgedTokens(RequestError):
    """Request text spells control tokens. `found` holds a (field, marker, location) for each."""

    def __init__(self, found: Iterable[tuple[str, str, str]]) -> None:
        self.found = tuple(dict.fromkeys(found))
        listed = some_of([f"{location}: {marker} at {field}" for field, marker, location in self.found], 50, "; ")
        super().__init__(f"request text spells control tokens ({listed}); remove them from these fields")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.found,)


class UnapprovedPrompt(RequestError):
    """The template made a prompt that its lock does not approve.

    `words` says what it did, in its own words, which may be hostile. The message holds none of them.
    """

    def __init__(self, rule: str, words: str) -> None:
        self.rule, self.words = rule, words
        problem, remedy = _SEAL_RULES[rule]
        super().__init__(
            f"the seal refuses this prompt, because {problem} (rule: {rule}). If that is honest, whoever keeps the "
            f"lock can approve it with `chatproof lock SOURCE --reviewed --force {remedy}`"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.rule, self.words)


_SEAL_RULES = {
    "wording": ("the request's words change what the chat template writes", "--sees WORD"),
    "novelty": ("the chat template writes something that its reviewer was not shown", "--cases FILE"),
    "count": ("the chat template loses, moves or repeats something", "--cases FILE"),
}


class OriginError(ChatproofError):
    """The guard cannot tell who wrote part of the prompt: use another template or tokenizer."""


class OriginsLost(UserWarning):
    """A processor that is not wrapped has rendered this text, so its ids are not guarded."""


class UnprotectedDelimiters(UserWarning):
    """The template's turn delimiters are plain text, which no guard on ids can protect."""


def some_of(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """A list for a message, kept short however long the input."""
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def missing_extra(extra: str, error: ImportError) -> InputError:
    return InputError(
        f"this needs the `{extra}` extra ({error.name} is not installed); "
        f'in a chatproof checkout, run: pip install ".[{extra}]"'
    )
