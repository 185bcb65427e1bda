"""A Transformers processor whose chats are rendered by the guard. See docs/wrap.md.

The processor's own code still loads the media and expands their placeholders. It is given prompts in which each typed
marker is broken, so it finds only the template's, and its wrapped tokenizer takes the breaks out at the end.
"""

import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from transformers import ProcessorMixin

from chatproof.adapters.built import Built
from chatproof.adapters.refusals import STOCK_RENDERER
from chatproof.adapters.wrapped import Guarded, guarded, subclass_of
from chatproof.chat.types import Prompt
from chatproof.guard.core import TOKENIZER_OPTIONS
from chatproof.guard.prompts import safe_prompt, shifted
from chatproof.model.markers import MARKER_SHAPE, ZERO_WIDTH_SPACE
from chatproof.support.errors import InputError, OriginError

_RENDER_OPTIONS = ("tools", "documents", "add_generation_prompt", "continue_final_message")


class _ProcessorTokenizer(Guarded):
    _warns_of_processors = False


class GuardedProcessor(ProcessorMixin):  # type: ignore[misc]
    """Comes after the processor's own class, which may choose a template or edit the messages before it renders."""

    _stock_class: type
    chat_template = vars(Guarded)["chat_template"]

    def __reduce__(self) -> tuple[Any, ...]:
        return _instance, (self._stock_class,), vars(self)

    def apply_chat_template(self, *args: Any, allow: Any = None, **kwargs: Any) -> Any:
        if not isinstance(self.tokenizer, Guarded):
            raise InputError("this processor's tokenizer was replaced by one that is not guarded; wrap it again")
        is_broken = False

        def render(**given: Any) -> tuple[list[Prompt], list[Any]]:
            nonlocal is_broken
            prompts, replies, is_broken = self._render(allow, **given)
            return prompts, replies

        # Transformers has no hook for the render. This runs a private copy of its method that calls ours instead.
        stock = ProcessorMixin.apply_chat_template
        names = {**stock.__globals__, STOCK_RENDERER: render}
        method = FunctionType(stock.__code__, names, stock.__name__, stock.__defaults__, stock.__closure__)
        method.__kwdefaults__ = stock.__kwdefaults__
        if "sanitize_control_tokens" in stock.__code__.co_varnames:
            kwargs["sanitize_control_tokens"] = False  # The guard does all that this would.
        result = method(self, *args, **kwargs)
        if is_broken:
            self._refuse_stray_breaks(result)
        return result

    def _refuse_stray_breaks(self, result: Any) -> None:
        """A processor that edits the prompt can change a broken marker, whose break is then not taken out."""
        rows = result.get("input_ids", ()) if isinstance(result, Mapping) else result
        if any(not isinstance(row, str) and ZERO_WIDTH_SPACE in self.tokenizer.decode(row) for row in rows):
            raise OriginError(
                f"{type(self).__name__} rewrites the prompt, so it cannot keep a typed marker exactly as text; "
                "remove the marker from the request"
            )

    def _render(
        self, allow: Any, /, conversations: Any, chat_template: str, return_assistant_tokens_mask: bool, **given: Any
    ) -> tuple[list[Prompt], list[Any], bool]:
        """The prompts, the spans of their replies, and whether they hold U+200B as breaks only."""
        own = self.tokenizer.special_tokens_map
        # Transformers mixes the tokenizer's variables and the processor's options in with the caller's variables.
        variables = {
            name: value
            for name, value in given.items()
            if name in _RENDER_OPTIONS
            or (
                name in chat_template
                and name not in TOKENIZER_OPTIONS
                and not (isinstance(value, str) and own.get(name) == value)
            )
        }
        variables.update(chat_template=chat_template, allow=allow)
        core, found = self.tokenizer.rendered(conversations, return_assistant_tokens_mask, **variables)
        prompts, replies = [], []
        for rendered, spans in found:
            prompt, breaks = safe_prompt(core, rendered)
            prompts.append(prompt)
            replies.append(shifted(spans, breaks))
        is_typed = any(ZERO_WIDTH_SPACE in rendered.text for rendered, _ in found)
        return prompts, replies, not is_typed and any(ZERO_WIDTH_SPACE in prompt for prompt in prompts)


def _instance(stock_class: type) -> Any:
    return object.__new__(subclass_of(stock_class, (stock_class, GuardedProcessor)))


def guarded_processor(processor: Any, tokenizer: Any, options: dict[str, Any]) -> Any:
    """A guarded processor with this stock tokenizer. It shares the other parts of `processor`."""
    stock_class = getattr(processor, "_stock_class", type(processor))
    given = options.get("markers", ())
    markers = {*([given] if isinstance(given, str) else given), *_placeholders(processor, stock_class)}
    built = Built({**options, "markers": sorted(markers)})
    result = _instance(stock_class)
    vars(result).update(vars(processor), tokenizer=guarded(tokenizer, built, _ProcessorTokenizer).ready())
    return result


def _placeholders(processor: Any, stock_class: type) -> Iterator[str]:
    """What the processor may search a prompt for. Some of these are not tokens, and some are only in its code."""
    values = {name: getattr(processor, name, None) for name in ("image_token", "video_token", "audio_token")}
    for name, value in {**values, **vars(processor)}.items():
        text = getattr(value, "content", value)  # It may be an AddedToken.
        if isinstance(text, str) and name.endswith("_token") and len(text.strip()) > 1 and not text.isalnum():
            yield text
    pending = list(vars(processor).values())
    for base in stock_class.__mro__[: stock_class.__mro__.index(ProcessorMixin)]:
        pending += vars(base).values()
        module = getattr(sys.modules.get(base.__module__), "__dict__", {})
        pending += [value for value in module.values() if isinstance(value, str)]
    for value in pending:
        if isinstance(value, FunctionType):
            pending += [value.__code__, getattr(value, "__wrapped__", None)]
        elif isinstance(value, CodeType):
            pending += value.co_consts
        elif isinstance(value, str) and MARKER_SHAPE.fullmatch(value):
            yield value
