"""What a Go template needs beside a request, to be rendered as Ollama renders it."""

import re
from collections.abc import Iterable
from dataclasses import replace

from chatproof.model.surface import Surface, Template
from chatproof.probe.trials import Trial
from chatproof.template.go.calling import Convention
from chatproof.template.go.requests import Preset, native_request
from chatproof.template.go.values import Failure, Unsupported


def preset_of(template: Template, model: Surface) -> Preset:
    """The model's own system message and messages, which Ollama puts before each chat."""
    # A Modelfile holds both the template and these. A repository has the files `template` and `system`.
    own_file = "system" if template.engine_file.lower() == "template" else template.engine_file.lower()
    injected = dict(model.injected)
    for name, held in (model.engine_files or {}).items():
        injected |= held.injected if name.lower() == own_file else {}
    said = sorted(
        (each for each in injected.values() if each.position is not None), key=lambda each: each.position or 0
    )
    system = injected["system"].text if "system" in injected else ""
    messages = [{"role": each.role, "content": each.text} for each in said]
    return Preset(system, messages, not any(each.has_more for each in said))


def for_ollama(convention: Convention, trial: Trial) -> Trial:
    """The request as /api/chat takes it, without the parts for which Ollama would refuse it."""
    try:
        request = native_request(trial.request)
    except (Failure, Unsupported):
        return trial  # Rendering it will give the reason.
    if not convention.takes_tools:
        request.pop("tools", None)
    if not convention.thinks and request.get("think"):
        del request["think"]
    return replace(trial, request=request)


def decoded_words(words: Iterable[str]) -> list[str]:
    """Texts to try for the words that a Go template tests, which may be a byte's number, in hex or quoted."""
    texts = []
    for word in words:
        if re.fullmatch(r"[0-9]{2,3}", word) and chr(int(word)).isprintable():
            texts += [chr(int(word)), chr(int(word)) * 20]
        elif re.fullmatch(r"(?:[2-7][0-9a-fA-F]){2,}", word):
            texts.append(bytes.fromhex(word).decode())
        elif word.startswith('"'):
            texts.append(word.strip('"'))
    return texts


def as_fill_in(trial: Trial) -> Trial:
    """A request to fill in the middle, with the user's last text before the gap and the system text after it."""
    texts = {each["role"]: each.get("content") for each in native_request(trial.request)["messages"]}
    return replace(trial, request={"prompt": texts.get("user") or "a", "suffix": texts.get("system") or "b"})
