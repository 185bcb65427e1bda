"""Which servers may be sent the API key. A lock can name any server, and anyone may have edited it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

KEY_VARIABLE, URL_VARIABLE = "CHATPROOF_API_KEY", "CHATPROOF_API_URL"
#: The servers that the running command names. None in a program, where every address is the caller's own.
_named: set[str] | None = None


@contextmanager
def key_only_for(arguments: Iterable[str]) -> Iterator[None]:
    """Keeps the key for the servers that these arguments, or chatproof's environment variables, name."""
    global _named
    texts = [*arguments, *(value for name, value in os.environ.items() if name.startswith("CHATPROOF_"))]
    urls = (re.sub(r"^--[\w-]+=", "", word) for text in texts for word in text.split())
    _named = {re.sub(r"[?#].*", "", url).rstrip("/").removesuffix("/v1") for url in urls}
    try:
        yield
    finally:
        _named = None


def is_named(root: str) -> bool:
    return _named is None or root in _named
