"""The vLLM plugin: `--tokenizer-mode chatproof`. See docs/vllm.md."""

MODE = "chatproof"


def register() -> None:
    """vLLM calls this in each of its processes. It only adds a name, and imports nothing until the name is used."""
    from vllm.renderers.registry import RENDERER_REGISTRY
    from vllm.tokenizers.registry import TokenizerRegistry

    TokenizerRegistry.register(MODE, "vllm.tokenizers.hf", "CachedHfTokenizer")
    RENDERER_REGISTRY.register(MODE, "chatproof.adapters.vllm.renderer", "GuardedRenderer")
