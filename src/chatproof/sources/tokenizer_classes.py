"""Builds the tokenizer that Transformers would, since its model classes replace parts of tokenizer.json."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from chatproof.model.surface import Surface, Token
from chatproof.sources.folder import TokenizerFiles
from chatproof.support.errors import InputError

_GENERIC = ("TokenizersBackend", "PreTrainedTokenizer")
# For these, Transformers 5 ignores the class that the config names and loads the file whole.
_GENERIC_MODEL_TYPES = frozenset(
    """EvollaModel arctic aria beam bigbird_pegasus canary chatlm cohere_asr ernie4_5 ernie4_5_moe flex_olmo fuyu glm
    glm4 glm4_moe glm4_moe_lite glm4v glm4v_moe glm_image glmasr got_ocr2 gpt_bigcode gradium_phonon_tts granite
    granitemoe granitemoehybrid granitemoeshared h2ovl_chat hyperclovax hyperclovax_vlm internlm2 internlm3
    iquestcoder jamba kimi_k25 kimi_linear kosmos-2 llava llava_next mimo_v2_flash minicpm3 minicpm_ocr minicpmv
    minicpmv4_6 minicpmv4_7 minimax_m2 ministral ministral3 mistral mistral3 mistral_large4 mixtral modernbert
    modernbert-decoder molmo molmo2 nemo_speechlm nemotron nvfp4 nystromformer olmo2 olmo3 olmo_hybrid omniasr opencua
    openvla paddleocr_vl pegasus_x persimmon phi3 phi3_v phimoe pix2struct pixtral pocket_tts smolvlm stablelm
    step3_vl umt5 vipllava voxtral voxtral_realtime xlm-roberta-xl""".split()
)
#: The class that Transformers uses for a model type, whichever class the config names.
CLASS_OF_MODEL_TYPE = {
    **dict.fromkeys(_GENERIC_MODEL_TYPES, _GENERIC[0]),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"), "Qwen3_5Tokenizer"),
    "qwen2": "Qwen2Tokenizer",
    "hyperclovax_vision_v2": "GPT2Tokenizer",
    "siglip2": "Siglip2Tokenizer",
}
QWEN2_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN3_5_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_END = "<|endoftext|>"
_DEFAULT_VARIABLES = {
    "LlamaTokenizer": {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"},
    "GPT2Tokenizer": {"unk_token": _END, "bos_token": _END, "eos_token": _END},
    "Qwen2Tokenizer": {"unk_token": _END, "eos_token": _END, "pad_token": _END},
    "Qwen3_5Tokenizer": {"unk_token": _END, "eos_token": _END, "pad_token": _END},
    "GemmaTokenizer": {f"{name}_token": f"<{name}>" for name in ("unk", "bos", "eos", "pad", "mask")},
}


def load_tokenizer(surface: Surface, files: TokenizerFiles) -> tuple[Surface, Any]:
    """The Surface as it is once loaded, and a `tokenizers.Tokenizer` with its vocabulary and stages."""
    from tokenizers import Tokenizer

    layout: dict[str, Any] = {**files.tokenizer, "added_tokens": [], "truncation": None, "padding": None}
    name = _class_name(surface, layout)
    variables, tokens = dict(surface.variables), list(surface.tokens or ())
    in_file = {entry["content"] for entry in files.tokenizer.get("added_tokens") or ()}
    listed = in_file | (files.declared or set())
    if name in _DEFAULT_VARIABLES and layout.get("model", {}).get("merges") is not None:
        model = {"type": "BPE", "vocab": layout["model"].get("vocab"), "merges": layout["model"]["merges"]}
        stages, model_options = _rebuilt(name, surface.settings)
        layout.update(stages, model={**model, **model_options})
        defaults = {key: text for key, text in _DEFAULT_VARIABLES[name].items() if key not in surface.settings}
        variables = {**defaults, **variables}
        if files.declared is not None:  # A model class keeps only the tokens that the config lists.
            unlisted = in_file - files.declared - files.named
            tokens = [token for token in tokens if token.content not in unlisted]
    elif name not in _GENERIC:
        warnings.warn(
            f"{surface.source}: Transformers may rebuild a {name}, so its ids may differ from those of "
            "tokenizer.json, which is used here; to be sure, pass a loaded tokenizer to Guard()",
            stacklevel=4,
        )
    try:
        backend = Tokenizer.from_str(json.dumps(layout))
    except Exception as error:  # tokenizers raises plain Exception.
        raise InputError(f"{surface.source}: tokenizer.json does not load ({error}); get a fresh copy") from None
    return replace(surface, variables=variables, tokens=_numbered(backend, tokens, variables, listed)), backend


def _numbered(backend: Any, tokens: list[Token], variables: Mapping[str, str], listed: set[str]) -> tuple[Token, ...]:
    """Tokens that are new to the vocabulary take the next ids: first the `listed` ones, then the named ones."""
    named = [variables.get(f"{name}_token") for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
    first = [token for token in tokens if token.content in listed]
    rest = [Token(0, text, True) for text in named if text] + tokens
    tokens = list({token.content: token for token in (*first, *rest, *first)}.values())
    free, table = backend.get_vocab_size(False), []
    for token in tokens:
        if (index := backend.model.token_to_id(token.content)) is None:
            index, free = free, free + 1
        table.append(token._replace(id=index))
    return tuple(sorted(table))


def _class_name(surface: Surface, layout: Mapping[str, Any]) -> str:
    settings = surface.settings
    model_type = settings.get("config.json: model_type")
    declared = settings.get("tokenizer_class") or settings.get("config.json: tokenizer_class")
    if str(model_type) in CLASS_OF_MODEL_TYPE and not surface.remote_code:
        return CLASS_OF_MODEL_TYPE[str(model_type)]
    if not declared:  # Transformers then goes by the model type alone.
        return f"tokenizer for {model_type} models" if model_type else _GENERIC[0]
    name = str(declared).removesuffix("Fast")
    if name == "LlamaTokenizer" and "ByteLevel" in json.dumps([layout.get("pre_tokenizer"), layout.get("decoder")]):
        return _GENERIC[0]
    return name


def _rebuilt(name: str, settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    prefix_space = settings.get("add_prefix_space")
    byte_level = {"type": "ByteLevel", "add_prefix_space": bool(prefix_space), "trim_offsets": True}
    if name == "GPT2Tokenizer":
        return {"normalizer": None, "pre_tokenizer": {**byte_level, "use_regex": True}}, {}
    if pattern := {"Qwen2Tokenizer": QWEN2_SPLIT, "Qwen3_5Tokenizer": QWEN3_5_SPLIT}.get(name):
        split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        steps = {"type": "Sequence", "pretokenizers": [split, {**byte_level, "use_regex": False}]}
        return {"normalizer": {"type": "NFC"}, "pre_tokenizer": steps}, {}
    pieces = {"fuse_unk": True, "byte_fallback": True}
    if name == "GemmaTokenizer":
        space = {"pattern": {"String": " "}}
        split = {"type": "Split", **space, "behavior": "MergedWithPrevious", "invert": False}
        normalizer = {"type": "Replace", **space, "content": "▁"}
        return {"normalizer": normalizer, "pre_tokenizer": split}, {**pieces, "unk_token": "<unk>"}
    scheme = "never" if prefix_space is False else "always" if settings.get("legacy") else "first"
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    return {"normalizer": None, "pre_tokenizer": metaspace}, pieces
