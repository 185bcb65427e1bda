"""Files that look like a model, or hold its template, in a form that a search does not read."""

import os
import re
from collections.abc import Iterable, Iterator

from chatproof.sources.store import Listing, LocalFolder, Store
from chatproof.support.errors import InputError
from chatproof.support.files import guarding_inputs

# Other runtimes keep their own copy of the template in these, so a model beside one does not speak for it.
_HOLDS_A_TEMPLATE = re.compile(
    r".*\.(?:llamafile|litertlm|task|nemo|mlpackage|ggml)|mlc-chat-config\.json|genai_config\.json|openvino_tokenizer\.xml"
)
_WEIGHTS = re.compile(r".*\.(?:safetensors|pth|onnx|pte|engine|tflite|keras)|.*model.*\.bin")


def unread_models(store: Store, folders: Iterable[tuple[Listing, bool]]) -> Iterator[str]:
    """`folders` gives each folder, and whether the search found a model in it."""
    folders = list(folders)
    # The Hub cache keeps a GGUF under its digest, and links to it by a name that the search has read.
    paths = (listing.folder + name for listing, _ in folders for name in listing.files)
    read = {os.path.realpath(store.label(path)) for path in paths if path.lower().endswith(".gguf")}
    for listing, has_model in folders:
        for name in listing.files:
            path, lower = listing.folder + name, name.lower()
            by_name = _HOLDS_A_TEMPLATE.fullmatch(lower) or (not has_model and _WEIGHTS.fullmatch(lower))
            if by_name or (_starts_as_gguf(store, path) and os.path.realpath(store.label(path)) not in read):
                yield store.label(path)


@guarding_inputs()  # A glance at a file does not make it an input.
def _starts_as_gguf(store: Store, path: str) -> bool:
    """llama.cpp loads a GGUF under any name. On the Hub, looking would cost a request for each file."""
    if not isinstance(store, LocalFolder):
        return False
    try:
        with store.open(path)[0] as stream:
            return stream.read(4) == b"GGUF"
    except (InputError, OSError):
        return False  # What cannot be opened cannot be loaded either.
