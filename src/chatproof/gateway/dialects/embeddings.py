"""Embeddings, in OpenAI's form and in Ollama's. No template is rendered, but the server still matches markers."""

from typing import Any

from chatproof.chat.paths import Path
from chatproof.gateway.dialects import rules as r
from chatproof.gateway.dialects.base import Dialect
from chatproof.gateway.dialects.common import SIDE_DOORS, bypass
from chatproof.gateway.dialects.ollama import Ollama, options
from chatproof.gateway.faults import malformed
from chatproof.gateway.screening import Screening
from chatproof.guard.text.screen import Place


def _texts(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    if type(value) is not str and not (type(value) is list and all(type(item) is str for item in value)):
        raise malformed(path, "expected a string or a list of strings; token ids would bypass the guard")
    return r.data(value, path, screening, place)


_SHARED = {
    **SIDE_DOORS,
    **r.fields("model user", r.unrendered),
    "input": _texts,
    "dimensions": r.scalar,
    "content": bypass,
}


class Embeddings(Dialect):
    request = staticmethod(
        r.record({**_SHARED, "encoding_format": r.keyword, "truncate_prompt_tokens": r.scalar}, "input")
    )
    replies_with_text = False


class OllamaEmbeddings(Ollama):
    request = staticmethod(
        r.record({**_SHARED, "prompt": r.text, "truncate": r.scalar, "keep_alive": r.unrendered, "options": options})
    )
    markers = ()
    replies_with_text = False
