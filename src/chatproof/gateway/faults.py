"""What is wrong with a request, or was changed in it, in words that are safe to log."""

import re
from typing import NamedTuple

from chatproof.chat.paths import Path, json_path
from chatproof.support.errors import ForgedTokens, RequestError

MOST_FAULTS = 50
_API_NAMES = re.compile(r"[\w ]*(?:\[\d+\](?:\.\w+)?)?")


class Note(NamedTuple):
    """Neither member holds message text."""

    field: str
    reason: str

    @classmethod
    def inside(cls, field: str, reason: str) -> "Note":
        """Keeps only the start of a path, since a key in a call's arguments is message text."""
        return cls(_API_NAMES.findall(field)[0].strip(), reason)


class Faults(RequestError):
    """Each of a request's faults, as its client is told it and as it is logged."""

    def __init__(self, faults: dict[str, Note]) -> None:
        super().__init__(". ".join(faults))
        self.faults = faults


def malformed(path: Path, problem: str) -> Faults:
    return Faults({f"{json_path(path)}: {problem}": Note(json_path(path), problem)})


def faults_of(error: RequestError, path: Path) -> dict[str, Note]:
    """Only the gateway's own errors are known not to quote the request."""
    if isinstance(error, ForgedTokens):
        raise error
    return error.faults if isinstance(error, Faults) else {str(error): Note(json_path(path), "is not well formed")}
