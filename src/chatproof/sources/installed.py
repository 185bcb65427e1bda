"""Every model in the local Ollama store and Hub cache."""

from collections.abc import Iterator
from pathlib import Path

from chatproof.sources.ollama_store import ollama_sources


def installed_sources() -> Iterator[str]:
    from huggingface_hub import constants

    yield from ollama_sources()
    yield from map(str, sorted(Path(constants.HF_HUB_CACHE).glob("models--*/snapshots/*/")))
