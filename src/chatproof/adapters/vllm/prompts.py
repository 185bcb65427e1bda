"""A prompt on its way from vLLM's renderer to its tokenizer. It never leaves the process, so it needs no breaks."""

from collections.abc import Sequence
from typing import Any

from chatproof.adapters.encodings import Vouched
from chatproof.guard.tracing.traced import Span


class ServerPrompt(Vouched):
    """Keeps the places of its markers through the two edits that vLLM makes: cutting it, and making it lower case."""

    markers: Sequence[Span]

    def __getitem__(self, key: Any) -> str:
        text = super().__getitem__(key)
        first, last, step = key.indices(len(self)) if isinstance(key, slice) else (0, 0, 0)
        kept = [(start - first, end - first) for start, end in self.markers if first <= start and end <= last]
        return ServerPrompt.of(text, kept if step == 1 else ())

    def lower(self) -> str:
        plain, position, growth, markers = str.__str__(self), 0, 0, []
        for start, end in self.markers:
            growth += len(plain[position:start].lower()) - (start - position)  # U+0130 becomes two characters.
            markers.append((start + growth, end + growth))
            position = start
        return ServerPrompt.of(plain.lower(), markers)
