"""What goes into one confined render, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Trial:
    """A request, and the parts of the world that a template can see."""

    request: Mapping[str, Any]
    #: An ISO date. None is today.
    now: str | None = None
    seed: int = 0
    #: Pass messages as they are, as servers do, without Transformers' clean-up, and let the template change its lists.
    raw: bool = False


@dataclass(frozen=True)
class Outcome:
    prompt: str | None = None
    #: The template refused the request.
    error: str | None = None
    #: The error is chatproof's own: it cannot tell what the engine would render.
    is_unknown: bool = False
