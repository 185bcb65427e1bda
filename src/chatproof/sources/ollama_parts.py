"""What Ollama adds to a model, named alike whether it comes from the store, a Modelfile or a running server."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from chatproof.model.surface import Injected
from chatproof.support.errors import InputError

GO_TEMPLATE = "go"
#: What Ollama shows, and renders with, when a model has no template layer.
PLACEHOLDER = "{{ .Prompt }}"
PARAMETER = "ollama parameter "
RENDERER, PARSER = "ollama renderer", "ollama parser"
REMOTE_HOST, REMOTE_MODEL = "ollama remote_host", "ollama remote_model"
#: The settings that hand a chat to other code, in place of the template or around it.
ROUTING = (RENDERER, PARSER, REMOTE_HOST, REMOTE_MODEL)
#: Present when the tokenizer and the Jinja templates come from a safetensors model's named layers.
NAMED_LAYERS = "ollama keeps the tokenizer in named layers"

# These choose tokens or hardware. Any other parameter is taken to shape the prompt.
_NOT_PROMPT_SHAPING = frozenset(
    """seed num_predict top_k top_p min_p typical_p tfs_z temperature repeat_last_n repeat_penalty presence_penalty
    frequency_penalty penalize_newline mirostat mirostat_tau mirostat_eta num_batch num_gpu num_gqa main_gpu num_thread
    use_mmap use_mlock low_vram f16_kv logits_all vocab_only numa""".split()
)
# Go matches a JSON key in any letter case. Two letters outside ASCII, the long s and the kelvin sign, also match.
_GO_FOLDING = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ\u017f\u212a", "abcdefghijklmnopqrstuvwxyzsk")


def go_fields(value: Any, label: str) -> dict[str, Any]:
    """A JSON object under the names by which Ollama finds its members."""
    if not isinstance(value, dict):
        raise InputError(f"{label}: expected a JSON object; pull or create the model again")
    fields = {key.translate(_GO_FOLDING): member for key, member in value.items()}
    if len(fields) != len(value):
        [(key, _)] = Counter(key.translate(_GO_FOLDING) for key in value).most_common(1)
        raise InputError(
            f"{label}: has the key {key[:80]!r} twice, in different letter case, and Ollama reads both as one; "
            "do not use this model"
        )
    return fields


def injected_text(system: Any, messages: Any, label: str) -> dict[str, Injected]:
    """What Ollama puts before every chat."""
    if not isinstance(messages or [], list):
        raise InputError(f"{label}: the model's messages are not a list of objects; create it again")
    injected = {"system": Injected(str(system))} if system else {}
    for index, entry in enumerate(messages or []):
        message = go_fields(entry, f"{label} (message {index})")
        rest = {key: value for key, value in message.items() if value and key not in ("role", "content")}
        text = str(message.get("content") or "") + (json.dumps(rest, sort_keys=True) if rest else "")
        role = str(message.get("role")).lower()
        injected[f"message {index} ({role})"] = Injected(text, index, role, bool(rest))
    return injected


def message_fields(messages: Any, label: str) -> dict[str, str]:
    """What a message holds besides its role and text, in order. In `injected_text`, the text could imitate it."""
    found = {}
    for index, entry in enumerate(messages or []):
        fields = sorted(go_fields(entry, f"{label} (message {index})").items())
        if rest := {key: value for key, value in fields if value and key not in ("role", "content")}:
            found[f"ollama message {index}"] = json.dumps(rest)
    return found


def shaping_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {PARAMETER + name: value for name, value in parameters.items() if name not in _NOT_PROMPT_SHAPING}


def shapes_the_prompt(setting: str) -> bool:
    """Whether this is one of Ollama's settings that every kind of source shows in the same way."""
    if setting.startswith(PARAMETER):
        return setting.removeprefix(PARAMETER) not in _NOT_PROMPT_SHAPING
    return setting in ROUTING


def unread_code(renderer: str) -> str:
    return f"{renderer}: its code renders this model's prompts, in place of any template"


def other_renderer(settings: Mapping[str, Any]) -> str | None:
    """The code that builds this model's prompts in place of its templates, if there is any."""
    if settings.get(REMOTE_HOST) and settings.get(REMOTE_MODEL):
        return f"the server at {settings[REMOTE_HOST]}"
    if settings.get(RENDERER):
        return f"Ollama's built-in renderer {settings[RENDERER]!r}"
    return None
