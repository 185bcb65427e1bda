"""Every model in the local Ollama store and Hub cache."""

from pathlib import Path

NONE_INSTALLED = "no model with a chat template is installed; pull one, or set OLLAMA_MODELS or HF_HOME to its place"


def installed_sources() -> list[str]:
    from huggingface_hub import constants

    from chatproof.sources.ollama_store import ollama_sources

    return [*ollama_sources(), *map(str, sorted(Path(constants.HF_HUB_CACHE).glob("models--*/snapshots/*/")))]
