"""`wrap`: a Transformers tokenizer that encodes chats by origin. See docs/wrap.md."""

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
from chatproof.adapters.refusals import refuse_unguardable
from chatproof.chat.forgeries import FORGERIES, OriginsLost
from chatproof.chat.prompt import Prompt, warn_of_lost_origins, with_recalled
from chatproof.masks.tokens import mask_of
from chatproof.pin.verify import checked_lock
from chatproof.support.errors import InputError, RequestError
from chatproof.support.files import StrPath


# Callers catch these two from Transformers, to retry without a system message or with arguments as a string.
class _TemplateRefusal(RequestError, TemplateError):
    pass


class _TemplateTypeError(RequestError, TypeError):
    pass


def wrap(tokenizer: Any, *, lock: StrPath | None = None, **guard_options: Any) -> Any:
    """A copy of a Transformers tokenizer in which request text stays text. Takes the options of `Guard`."""
    stock = tokenizer._as_stock() if isinstance(tokenizer, Guarded) else tokenizer
    refuse_unguardable(stock)
    if lock is not None:
        guard_options["lock"] = checked_lock(tokenizer, lock)
    # The guard is built again whenever the tokenizer changes, and an iterator can be read only once.
    options = {name: tuple(value) if isinstance(value, Iterator) else value for name, value in guard_options.items()}
    return guarded(copy.deepcopy(stock), Built(options)).ready()


if TYPE_CHECKING:
    _Tokenizer = Any
else:
    _Tokenizer = object


class Guarded(_Tokenizer):  # type: ignore[misc]
    """Comes before the tokenizer's own class, in a subclass that has that class's name."""

    _stock_class: Any
    _built = Built({})
    #: Whether to look out for lost origins: forged prompts inside plain strings, and calls from a processor.
    _watches_origins = True

    def __reduce__(self) -> tuple[Any, ...]:
        return guarded, (self._as_stock(), self._built, type(self)._mixin)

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
        built = self.ready()._built
        first = conversation[0] if isinstance(conversation, list | tuple) and conversation else None
        is_batch = isinstance(first, list | tuple) or hasattr(first, "messages")
        chats = [_listed(chat) for chat in (conversation if is_batch else [conversation])]
        tools, documents = _listed(tools), _listed(documents)
        variables.update(
            documents=documents,
            chat_template=self.get_chat_template(chat_template, tools),
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
        )
        try:
            if return_assistant_tokens_mask:
                found = [built.masker.spans(chat, tools, **variables) for chat in chats]
            else:
                found = [(built.core.render(chat, tools, **variables), []) for chat in chats]
        except RequestError as error:
            if not isinstance(error.__cause__, TemplateError | TypeError):
                raise
            kind = _TemplateTypeError if isinstance(error.__cause__, TypeError) else _TemplateRefusal
            raise kind(str(error)) from error.__cause__
        if not tokenize:
            prompts = [built.core.prompt(rendered, self._watches_origins) for rendered, _ in found]
            return prompts if is_batch else prompts[0]
        is_shaped = (
            padding or truncation or max_length or return_tensors or tokenizer_kwargs or self.split_special_tokens
        )
        if not (return_dict or is_shaped):
            rows = [built.core.encoder.encode(rendered.text, rendered.vouched) for rendered, _ in found]
            self._eventual_warn_about_too_long_sequence(max(rows, key=len), None, True)
            return rows if is_batch else rows[0]
        texts, masks = [], []
        for rendered, spans in found:
            ids, mask = mask_of(built.core.encoder, rendered, spans) if return_assistant_tokens_mask else (None, [])
            texts.append(Vouched.of(rendered.text, rendered.vouched, ids))
            masks.append(mask)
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
        if self._watches_origins and caller.startswith("transformers") and ".processing_" in caller:
            warnings.warn(
                "these ids are not guarded: a processor renders and edits its own prompts; "
                "use guard_request() on its messages",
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
        prompt = value if isinstance(value, Prompt) else self._recognised(value)
        return value if prompt is None else Vouched.of(prompt, self.ready()._built.core.vouched_in(prompt))

    def _recognised(self, text: str) -> Prompt | None:
        """The origins of a plain string that a forged prompt was joined into."""
        if not self._watches_origins:
            return None
        recalled = FORGERIES.recall(text)
        if recalled.is_copy or recalled.is_lost:
            warn_of_lost_origins()
        # A copy has probably been through storage. Restoring it would work only until another process reads it.
        return with_recalled(text, recalled) if recalled.request_text and not recalled.is_copy else None


def _listed(items: Any) -> Any:
    """Transformers takes any iterable of messages or tools, such as the array that pandas reads from Parquet."""
    is_other = isinstance(items, Iterable) and not isinstance(items, list | tuple | str | Mapping)
    return list(items) if is_other and not hasattr(items, "messages") else items


@cache
def _subclass(stock_class: type, mixin: type) -> type:
    # `save_pretrained` records the class's name, and for remote code its module.
    names = {"__module__": stock_class.__module__, "_stock_class": stock_class, "_mixin": mixin}
    return type(stock_class.__name__, (mixin, stock_class), names)


def guarded(stock: Any, built: Built, mixin: type = Guarded) -> Guarded:
    """A guarded tokenizer that shares the parts of `stock`. Pickles name this function."""
    result: Guarded = object.__new__(_subclass(stock.__class__, mixin))
    result.__dict__.update(vars(stock), _built=built)
    return result
