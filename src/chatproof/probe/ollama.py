"""What a Go template needs beside a request, to be rendered as Ollama renders it."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from chatproof.model.surface import Surface, Template
from chatproof.template.go.calling import Convention
from chatproof.template.go.requests import Preset, native_request
from chatproof.template.go.values import Failure, Unsupported

if TYPE_CHECKING:
    from chatproof.probe.confine import Trial

# The keys of `Surface.injected`. In a folder, each also names the file that it came from.
_INJECTED = re.compile(r"(?:system|message \d+ \((?P<role>.*?)\))(?: \(in (?P<file>.*)\))?", re.DOTALL)
# A model's own message is recorded as its text, followed by any other fields as JSON.
_OTHER_FIELDS = re.compile(r'\{"(?:images|thinking|tool_calls|tool_name|tool_call_id)": ', re.IGNORECASE)


def preset_of(template: Template, model: Surface) -> Preset:
    """The model's own system message and messages, which Ollama puts before each chat."""
    system, messages, is_exact = "", [], True
    # A Modelfile holds both the template and these. A repository has the files `template` and `system`.
    place = template.file.lower()
    own_file = "system" if place == "template" else place.partition(" (in ")[2].removesuffix(")")
    for key, text in model.injected.items():
        match = _INJECTED.fullmatch(key)
        if not match or (match["file"] or "").lower() not in ("", own_file):
            continue
        if match["role"] is None:
            system = text
        else:
            messages.append((int(key.split()[1]), {"role": match["role"], "content": text}))
            is_exact &= not _OTHER_FIELDS.search(text)
    return Preset(system, [message for _, message in sorted(messages, key=lambda pair: pair[0])], is_exact)


def for_ollama(convention: Convention, trial: "Trial") -> "Trial":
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


def as_fill_in(trial: "Trial") -> "Trial":
    """A request to fill in the middle, with the user's last text before the gap and the system text after it."""
    texts = {each["role"]: each.get("content") for each in native_request(trial.request)["messages"]}
    return replace(trial, request={"prompt": texts.get("user") or "a", "suffix": texts.get("system") or "b"})
