"""The vLLM plugin: `--tokenizer-mode chatproof`. See docs/vllm.md."""

import inspect
import logging
from importlib.metadata import version
from typing import Any

MODE = "chatproof"
#: The methods of vLLM's renderer that ours overrides, and how many arguments ours passes on.
_OVERRIDDEN = {
    "__init__": 2,
    "warmup": 1,
    "render_messages": 2,
    "render_messages_async": 2,
    "_tokenize_prompt": 2,
    "_process_multimodal": None,
}


def register() -> None:
    """vLLM calls this in each of its processes. It only adds a name, and imports nothing until the name is used."""
    try:
        from vllm.renderers.registry import RENDERER_REGISTRY
        from vllm.tokenizers.registry import TokenizerRegistry

        TokenizerRegistry.register(MODE, "vllm.tokenizers.hf", "CachedHfTokenizer")
        RENDERER_REGISTRY.register(MODE, __name__, "make_renderer")
    except (ImportError, AttributeError, TypeError) as error:  # A vLLM that does not ask for the mode has to start.
        logging.getLogger("vllm.chatproof").warning(_misfit(error))


def make_renderer(config: Any, tokenizer: Any) -> Any:
    """An override of a method that vLLM has renamed would never run, so this checks that each one still fits."""
    from chatproof.support.errors import InputError

    try:
        from vllm.renderers.hf import HfRenderer

        from chatproof.adapters.vllm.renderer import GuardedRenderer

        for name, count in _OVERRIDDEN.items():
            signature = inspect.signature(getattr(HfRenderer, name))
            if count is not None:
                signature.bind(None, *range(count))
    except (ImportError, AttributeError, TypeError) as error:
        raise InputError(_misfit(error)) from None
    return GuardedRenderer(config, tokenizer)


def _misfit(error: Exception) -> str:
    return (
        f"--tokenizer-mode {MODE} does not fit vLLM {version('vllm')} ({error}); use vLLM 0.33 to 0.36, "
        "upgrade chatproof, or serve without the plugin behind `chatproof serve`"
    )
