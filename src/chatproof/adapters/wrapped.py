"""`wrap`: a Transformers tokenizer or processor that encodes chats by origin. See docs/wrap.md."""

import copy
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from chatproof.adapters import trl
from chatproof.adapters.built import Built
from chatproof.adapters.encodings import OriginBackend, Vouched, strings_of
from chatproof.adapters.refusals import refuse_unguardable, refuse_unguardable_processor
from chatproof.chat.types import Prompt
from chatproof.guard.core import GuardCore
from chatproof.guard.prompts import restored, safe_prompt
from chatproof.guard.tracing.renderer import Rendered
from chatproof.guard.tracing.traced import Span
from chatproof.masks.tokens import tokens_of
from chatproof.model.markers import ZERO_WIDTH_SPACE
from chatproof.model.surface import template_fingerprint
from chatproof.pin.lockfile import Lock
from chatproof.pin.verify import checked_lock
from chatproof.sources.engines import TRANSFORMERS, as_shown_by
from chatproof.sources.loaded import template_sources
from chatproof.support.errors import DriftError, InputError, OriginsLost, RequestError
from chatproof.support.files import StrPath


# Callers catch these two from Transformers, to retry without a system message or with arguments as a string.
class _TemplateRefusal(RequestError, TemplateError):
    pass


class _TemplateTypeError(RequestError, TypeError):
    pass


def wrap(tokenizer: Any, *, lock: StrPath | None = None, **guard_options: Any) -> Any:
    """A copy of a Transformers tokenizer or processor in which request text stays text. Takes `Guard`'s options."""
    processor = tokenizer if hasattr(tokenizer, "get_attributes") else None
    if processor is not None:
        refuse_unguardable_processor(processor)
        tokenizer = processor.tokenizer
    stock = tokenizer._as_stock() if isinstance(tokenizer, Guarded) else tokenizer
    refuse_unguardable(stock)
    # The guard is built again whenever the tokenizer changes, and an iterator can be read only once.
    options: dict[str, Any] = {
        name: tuple(value) if isinstance(value, Iterator) else value for name, value in guard_options.items()
    }
    if lock is not None:
        options["lock"] = checked_lock(tokenizer, lock)
        for template in () if processor is None else template_sources(processor).values():
            check_pinned(template, options["lock"])
    if processor is None:
        return guarded(copy.deepcopy(stock), Built(options)).ready()
    from chatproof.adapters.processors import guarded_processor

    return guarded_processor(processor, copy.deepcopy(stock), options)


def check_pinned(template: str, lock: Lock, name: str = "the lock") -> None:
    """For a template that does not come from the tokenizer, which has been checked as a whole."""
    pinned = lock.surface.templates if lock.only is None else lock.surface.copies(lock.only)
    if not any(template in as_shown_by(TRANSFORMERS, each.text) for each in pinned):
        raise DriftError(
            f"the chat template {template_fingerprint(template)[:12]} is not one that {name} pins; "
            "review it and lock it, or use the model's own"
        )


if TYPE_CHECKING:
    _Tokenizer = Any
else:
    _Tokenizer = object


class Guarded(_Tokenizer):  # type: ignore[misc]
    """Comes before the tokenizer's own class, in a subclass that has that class's name."""

    _stock_class: Any
    _built = Built({})
    _warns_of_processors = True

    def __reduce__(self) -> tuple[Any, ...]:
        return guarded, (self._as_stock(), self._built, self._bases[0])

    def _as_stock(self) -> Any:
        """An instance of the tokenizer's own class, which shares this one's parts."""
        stock = object.__new__(self._stock_class)
        vars(stock).update(vars(self))
        vars(stock).pop("_built", None)
        return stock

    def ready(self) -> "Guarded":
        """This tokenizer, with a guard that matches its present state."""
        if not self._built.fits(self):
            self._built = Built(self._built.options, self._as_stock())
        return self

    def _add_tokens(self, *args: Any, **kwargs: Any) -> Any:
        self._built = Built(self._built.options)  # This can change a token's flags without adding an id.
        return super()._add_tokens(*args, **kwargs)

    @property
    def chat_template(self) -> Any:
        return trl.as_seen_from(sys._getframe(1), vars(self).get("chat_template"))

    @chat_template.setter
    def chat_template(self, templates: Any) -> None:
        self.__dict__["chat_template"] = templates

    def apply_chat_template(
        self,
        conversation: Any,
        tools: Any = None,
        documents: Any = None,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool | str = False,
        tokenize: bool = True,
        sanitize_control_tokens: bool | None = None,  # The guard does all that this would.
        padding: Any = False,
        truncation: Any = False,
        max_length: int | None = None,
        return_tensors: Any = None,
        return_dict: bool = True,
        return_assistant_tokens_mask: bool = False,
        tokenizer_kwargs: dict[str, Any] | None = None,
        **variables: Any,
    ) -> Any:
        if return_assistant_tokens_mask and (continue_final_message or not (return_dict and tokenize)):
            raise InputError(
                "return_assistant_tokens_mask needs tokenize=True and return_dict=True, and no continue_final_message"
            )
        first = conversation[0] if isinstance(conversation, list | tuple) and conversation else None
        is_batch = isinstance(first, list | tuple) or hasattr(first, "messages")
        core, found = self.rendered(
            conversation if is_batch else [conversation],
            return_assistant_tokens_mask,
            tools,
            documents,
            chat_template=self.get_chat_template(chat_template, tools),
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
            **variables,
        )
        if not tokenize:
            prompts = [self._as_text(core, rendered) for rendered, _ in found]
            return prompts if is_batch else prompts[0]
        is_shaped = (
            padding or truncation or max_length or return_tensors or tokenizer_kwargs or self.split_special_tokens
        )
        if not (return_dict or is_shaped):
            rows = [core.encoder.encode(rendered.text, rendered.vouched) for rendered, _ in found]
            self._eventual_warn_about_too_long_sequence(max(rows, key=len), None, True)
            return rows if is_batch else rows[0]
        texts, masks = [], []
        for rendered, spans in found:
            tokens = tokens_of(core.encoder, rendered, spans) if return_assistant_tokens_mask else None
            texts.append(Vouched.of(rendered.text, rendered.vouched, ids=tokens.ids if tokens else None))
            masks.append(tokens.mask() if tokens else [])
        result = self(
            texts if is_batch else texts[0],
            add_special_tokens=False,
            padding=padding,
            truncation=truncation,
            max_length=max_length,
            return_tensors=return_tensors,
            **(tokenizer_kwargs or {}),
        )
        if return_assistant_tokens_mask:
            rows = [self._fitted(mask, row) for mask, row in zip(masks, result.encodings, strict=True)]
            result["assistant_masks"] = rows if is_batch or return_tensors else rows[0]
            result.convert_to_tensors(return_tensors)
        return result if return_dict else result["input_ids"]

    def rendered(
        self, chats: Any, with_replies: bool, /, tools: Any = None, documents: Any = None, **variables: Any
    ) -> tuple[GuardCore, list[tuple[Rendered, list[Span]]]]:
        """The guard, and each chat as it rendered it, with the spans of the replies if those are asked for."""
        built, tools = self.ready()._built, _listed(tools)
        variables["documents"] = _listed(documents)
        try:
            if with_replies:
                return built.core, [built.masker.spans(_listed(chat), tools, **variables) for chat in chats]
            return built.core, [(built.core.render(_listed(chat), tools, **variables), []) for chat in chats]
        except RequestError as error:
            if not isinstance(error.__cause__, TemplateError | TypeError):
                raise
            kind = _TemplateTypeError if isinstance(error.__cause__, TypeError) else _TemplateRefusal
            raise kind(str(error)) from error.__cause__

    def _as_text(self, core: GuardCore, rendered: Rendered) -> str:
        return safe_prompt(core, rendered)[0]

    def _fitted(self, mask: list[int], encoding: Any) -> list[int]:
        """`mask`, truncated and padded as its ids were."""
        attention = encoding.attention_mask
        kept = sum(attention)
        before = attention.index(1) if kept else 0
        mask = mask[len(mask) - kept :] if self.truncation_side == "left" else mask[:kept]
        return [0] * before + mask + [0] * (len(attention) - kept - before)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A processor hands over plain text that it rendered itself, so only the caller's name gives it away.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if self._warns_of_processors and caller.startswith("transformers") and ".processing_" in caller:
            warnings.warn(
                "these ids are not guarded: a processor renders its own prompts; wrap the processor itself",
                OriginsLost,
                stacklevel=2,
            )
        return super().__call__(*args, **kwargs)

    def _encode_plus(self, text: Any, text_pair: Any = None, **options: Any) -> Any:
        """Every way to encode comes through here: calling the tokenizer, `encode` and `tokenize`."""
        inputs = self._with_origins(text), self._with_origins(text_pair)
        vouched = [each for each in strings_of(inputs) if isinstance(each, Vouched)]
        encodings = self._built.encodings if vouched else None
        if encodings is None or (options.get("is_split_into_words") and not any(map(encodings.is_forged, vouched))):
            return super()._encode_plus(text, text_pair=text_pair, **options)
        from transformers import TokenizersBackend

        stock = self._as_stock()
        stock._tokenizer = OriginBackend(encodings)
        # Not the subclass's version: Code Llama's would add control tokens where the request says <FILL_ME>.
        return TokenizersBackend._encode_plus(stock, inputs[0], text_pair=inputs[1], **options)

    def _with_origins(self, value: Any) -> Any:
        """`value`, with a Vouched in place of each prompt."""
        if isinstance(value, list | tuple):
            items = list(map(self._with_origins, value))
            return items if isinstance(value, list) else tuple(items)
        if not isinstance(value, str) or isinstance(value, Vouched):
            return value
        return self._read(value)

    def _read(self, text: str) -> str:
        """A Prompt with no break would get the same ids as a plain string, but gets them sooner as a Vouched."""
        if not isinstance(text, Prompt) and ZERO_WIDTH_SPACE not in text:
            return text
        found = restored(self.ready()._built.core, text)
        return Vouched.of(*found) if found.breaks or isinstance(text, Prompt) else text


def _listed(items: Any) -> Any:
    """Transformers takes any iterable of messages or tools, such as the array that pandas reads from Parquet."""
    is_other = isinstance(items, Iterable) and not isinstance(items, list | tuple | str | Mapping)
    return list(items) if is_other and not hasattr(items, "messages") else items


@cache
def subclass_of(stock_class: type, bases: tuple[type, ...]) -> type:
    # `save_pretrained` records the class's name, and for remote code its module.
    names = {"__module__": stock_class.__module__, "_stock_class": stock_class, "_bases": bases}
    return type(stock_class.__name__, bases, names)


def guarded(stock: Any, built: Built, mixin: type = Guarded) -> Guarded:
    """A guarded tokenizer that shares the parts of `stock`. Pickles name this function."""
    result: Guarded = object.__new__(subclass_of(stock.__class__, (mixin, stock.__class__)))
    result.__dict__.update(vars(stock), _built=built)
    return result
