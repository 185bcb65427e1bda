"""The guard behind a wrapped tokenizer, and whether the tokenizer has changed since it was built."""

from collections.abc import Mapping
from typing import Any

from chatproof.adapters.encodings import Encodings
from chatproof.api.guard import Guard, core_of
from chatproof.masks.masker import Masker

_STAGES = ("normalizer", "pre_tokenizer", "post_processor")


class Built:
    """A guard's options, and the guard as it was built for one state of the tokenizer. Copies share it."""

    def __init__(self, options: Mapping[str, Any], stock: Any = None) -> None:
        self.options = options
        self._state: tuple[Any, ...] | None = None
        if stock is not None:
            self.core = core_of(Guard(stock, **options))
            self.core.renderer.checks_fields = False  # What Transformers renders, a wrapped tokenizer renders.
            self.masker, self.encodings = Masker(self.core), Encodings(self.core)
            # Counting the vocabulary is slow. A new token shows up at once as an id past this size.
            self._size = max([stock.vocab_size - 1, *stock.added_tokens_decoder]) + 1
            self._state = self._state_of(stock)

    def __reduce__(self) -> tuple[Any, ...]:
        return Built, (self.options,)

    def __deepcopy__(self, memo: Any) -> "Built":
        return self

    def fits(self, tokenizer: Any) -> bool:
        """Scripts set a pad token or a template, or add tokens, after they wrap. The guard must then be rebuilt."""
        return self._state is not None and self._state == self._state_of(tokenizer)

    def _state_of(self, tokenizer: Any) -> tuple[Any, ...]:
        """All that the guard copies from a tokenizer. It is compared on every call, so it must be quick to read."""
        backend, templates = tokenizer.backend_tokenizer, vars(tokenizer).get("chat_template")
        stages = [getattr(backend, name) for name in _STAGES]
        return (
            dict(templates) if isinstance(templates, dict) else templates,
            tokenizer.special_tokens_map,
            (backend.id_to_token(self._size - 1), backend.id_to_token(self._size)),
            [
                stage.__getstate__() if type(stage).__module__.startswith("tokenizers") else str(stage)
                for stage in stages
            ],
        )
