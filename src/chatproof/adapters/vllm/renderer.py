"""vLLM's own Jinja renderer, with a guarded tokenizer. It sits behind every chat dialect and `LLM.chat`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from prometheus_client import Counter
from vllm.exceptions import VLLMValidationError
from vllm.renderers.chat_utils import has_non_text_content
from vllm.renderers.hf import HfRenderer, resolve_chat_template, resolve_chat_template_content_format

from chatproof.adapters.built import Built
from chatproof.adapters.vllm.placeholders import Placeholders
from chatproof.adapters.vllm.prompts import ServerPrompt
from chatproof.adapters.vllm.startup import logger, matching_lock, refuse_unguarded_paths
from chatproof.adapters.wrapped import Guarded, check_pinned, guarded
from chatproof.guard.core import GuardCore
from chatproof.guard.tracing.compiler import compile_traced
from chatproof.guard.tracing.renderer import Rendered
from chatproof.support.errors import RequestError, UnapprovedPrompt
from chatproof.support.invisible import escaped

# As template arguments, these would let a request vouch for its own markers or add raw text to the prompt.
_RESERVED = ("allow", "tokenizer_kwargs")
#: The roles that vLLM itself gives to the two texts that a scoring model compares.
_SCORING_ROLES = ("query", "document")
_REFUSALS = Counter("chatproof_seal_refusals", "Prompts that the lock's seal refused.", ["rule"])


class _ServerTokenizer(Guarded):
    _warns_of_processors = False  # vLLM's processors get only stand-in text.

    def check_pinned(self, template: str) -> None:
        if lock := self._built.options["lock"]:
            check_pinned(template, lock, "CHATPROOF_LOCK")

    def apply_chat_template(self, conversation: Any, *args: Any, **kwargs: Any) -> Any:
        self.check_pinned(self.get_chat_template(kwargs.get("chat_template"), kwargs.get("tools")))
        # vLLM passes on only the arguments that Transformers has, so the renderer sends its note in this one.
        note = kwargs.pop("tokenizer_kwargs", None)
        if isinstance(note, Placeholders):
            conversation = note.restore(conversation)
        kwargs.pop("allow", None)
        try:
            return super().apply_chat_template(conversation, *args, **kwargs)
        except UnapprovedPrompt as error:
            logger.warning("the seal refused a prompt: the template %s", escaped(error.words))
            _REFUSALS.labels(error.rule).inc()
            error.__context__ = None  # vLLM would look there for the template's own words, and send them.
            raise

    def _as_text(self, core: GuardCore, rendered: Rendered) -> str:
        return ServerPrompt.of(rendered.text, rendered.vouched)

    def _read(self, text: str) -> str:
        return text  # A client's raw prompt is encoded as it is without the plugin.


class GuardedRenderer(HfRenderer):  # type: ignore[misc]
    def __init__(self, config: Any, tokenizer: Any) -> None:
        model = config.model_config
        refuse_unguarded_paths(model, tokenizer)
        lock = matching_lock(model, tokenizer)
        roles = os.environ.get("CHATPROOF_ROLES", "").replace(",", " ").split()
        roles += _SCORING_ROLES if model.runner_type == "pooling" else ()
        server = guarded(tokenizer, Built({"roles": roles, "fast": True, "lock": lock}), _ServerTokenizer).ready()
        super().__init__(config, server)
        self._core = self.tokenizer.ready()._built.core
        logger.info(
            "chatproof guards chat requests, with %s and %s",
            "fastokens" if self._core.encoder.fast else "the stock encoder",
            "a lock" if lock else "no lock",
        )
        if model.hf_config.model_type == "gpt_oss":
            logger.warning(
                "vLLM renders gpt-oss with Harmony, which keeps markers as text; no template is used or sealed"
            )

    def warmup(self, chat_params: Any = None) -> None:
        """Only here does a renderer learn of --chat-template. vLLM's own warm-up would only log a failure."""
        chat_params = chat_params or self.chat_template_config.to_chat_params()  # From 0.36, vLLM passes none.
        for tools in (None, list[Any]()):
            template = resolve_chat_template(
                self.tokenizer, chat_params.chat_template, tools, model_config=self.model_config
            )
            if template is not None:
                compile_traced(template)
                self.tokenizer.check_pinned(template)
        super().warmup(chat_params)

    def render_messages(self, messages: Any, params: Any) -> Any:
        messages, params, placeholders = self._prepared(messages, params)
        return _finished(super().render_messages(messages, params), placeholders)

    async def render_messages_async(self, messages: Any, params: Any) -> Any:
        messages, params, placeholders = self._prepared(messages, params)
        return _finished(await super().render_messages_async(messages, params), placeholders)

    def _prepared(self, messages: Any, params: Any) -> tuple[Any, Any, Placeholders | None]:
        # As text, the prompt goes through vLLM's own length checks, and `_finished` can see that it has its origins.
        arguments = {**params.chat_template_kwargs, "tokenize": False}
        params = replace(params, chat_template_kwargs=arguments)
        if reserved := [name for name in _RESERVED if arguments.get(name)]:
            raise VLLMValidationError(
                f"chat_template_kwargs cannot set {reserved[0]}", parameter="chat_template_kwargs"
            )
        if self.mm_processor is None:
            return messages, params, None
        messages = [_with_listed_parts(message) for message in messages]
        if not has_non_text_content(messages) or self._content_format(params) != "string":
            return messages, params, None
        placeholders = Placeholders(self._core.markers)
        try:
            messages = placeholders.hide_typed(messages)
        except RequestError as error:
            raise VLLMValidationError(str(error), parameter="messages") from None
        arguments["tokenizer_kwargs"] = placeholders
        return messages, params, placeholders

    def _content_format(self, params: Any) -> Any:
        tools, given = params.chat_template_kwargs.get("tools"), params.chat_template_content_format
        return resolve_chat_template_content_format(
            params.chat_template, tools, given, self.tokenizer, model_config=self.model_config
        )

    def _tokenize_prompt(self, prompt: Any, params: Any) -> Any:
        tokens = super()._tokenize_prompt(prompt, params)
        tokens["prompt"] = str.__str__(tokens["prompt"])  # vLLM's serializers take only plain strings.
        return tokens

    def _process_multimodal(self, prompt: list[int], *args: Any, **kwargs: Any) -> Any:
        """To place media, some models decode the ids and encode them again, which would undo the guard."""
        kept = self._markers_as_text(prompt)
        result = super()._process_multimodal(prompt, *args, **kwargs)
        if kept and self._markers_as_text(result["prompt_token_ids"]) < kept:
            raise VLLMValidationError(
                "the request spells a control token, which this model cannot keep as text beside media; remove it",
                parameter="messages",
            )
        return result

    def _markers_as_text(self, ids: Sequence[int]) -> int:
        core = self._core
        runs = [list(run) for is_control, run in groupby(ids, core.control_ids.__contains__) if not is_control]
        return sum(len(core.markers_in(core.encoder.decode(run))) for run in runs)


def _with_listed_parts(message: Any) -> Any:
    """vLLM's request models can leave a message's parts in an iterator, which can be read only once."""
    content = message.get("content")
    return message if content is None or isinstance(content, str | list) else {**message, "content": list(content)}


def _finished(rendered: tuple[Any, Any], placeholders: Placeholders | None) -> tuple[Any, Any]:
    conversation, prompt = rendered
    if not isinstance(prompt.get("prompt"), ServerPrompt):
        raise VLLMValidationError("vLLM rewrote this prompt where chatproof cannot follow, so it cannot be guarded")
    if placeholders:
        conversation = [
            {**message, "content": str.__str__(content)}
            if isinstance(content := message.get("content"), str)
            else message
            for message in placeholders.restore(conversation)
        ]
    return conversation, prompt
