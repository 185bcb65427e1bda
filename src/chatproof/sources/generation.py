"""What a folder's configs make a model say, or keep it from saying: stop tokens, and suppressed or forced ones."""

import hashlib
from collections.abc import Mapping
from typing import Any

from chatproof.sources.store import Files
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import parse_object

GENERATION_CONFIG = "generation_config.json"
STOP_IDS, INVALID = f"{GENERATION_CONFIG}: eos_token_id", f"{GENERATION_CONFIG}: sha256 of its invalid JSON"
_STOPS = ("eos_token_id", "stop_strings")
# These set sampling, length, speed or the form of the result, and favour no token. Any other key is pinned.
_ONLY_SAMPLING = frozenset(
    """do_sample temperature top_k top_p top_h min_p typical_p epsilon_cutoff eta_cutoff seed repetition_penalty
    presence_penalty frequency_penalty encoder_repetition_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size
    num_beams num_beam_groups diversity_penalty penalty_alpha length_penalty early_stopping num_return_sequences
    max_length max_new_tokens min_length min_new_tokens max_time renormalize_logits remove_invalid_values use_cache
    cache_implementation cache_config compile_config disable_compile low_memory prefill_chunk_size output_attentions
    output_hidden_states output_scores output_logits return_dict_in_generate transformers_version _from_model_config
    _commit_hash""".split()
)
# What counts in the model's own config, beside its stop ids. Transformers takes the first of these where there is no
# generation config, its pipeline puts `prefix` before a prompt, and the last say which tokens stand for media.
_STEERING = """suppress_tokens begin_suppress_tokens bad_words_ids sequence_bias force_words_ids forced_bos_token_id
    forced_eos_token_id forced_decoder_ids decoder_start_token_id stop_strings prefix image_token_id image_token_index
    video_token_id video_token_index audio_token_id audio_token_index""".split()


def generation_settings(store: Files, model_configs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    settings = _own_settings(store) if GENERATION_CONFIG in store.names else {}
    for name, config in model_configs.items():
        for place, part in (("", config), ("text_config.", config.get("text_config"))):
            if isinstance(part, dict):  # SGLang stops at these ids as well as at the generation config's.
                settings |= _named(f"{name}: {place}", {key: part.get(key) for key in ("eos_token_id", *_STEERING)})
    return settings


def is_new_in_version_3(setting: str, settings: Mapping[str, Any]) -> bool:
    """Older locks hold only the stop tokens that Transformers would use."""
    file, _, key = setting.rpartition(": ")
    if setting.startswith(f"{GENERATION_CONFIG}: "):
        return setting != INVALID and (file != GENERATION_CONFIG or key not in _STOPS)
    key = key.removeprefix("text_config.")
    return file.endswith(".json") and (key in _STEERING or (key == "eos_token_id" and STOP_IDS in settings))


def _own_settings(store: Files) -> dict[str, Any]:
    data = store.read(GENERATION_CONFIG, limits.CONFIG_BYTES)
    try:
        config = parse_object(data, GENERATION_CONFIG)
    except InputError:
        # Engines go on without this file, so the model is still usable. Its bytes are pinned instead.
        return {INVALID: hashlib.sha256(data).hexdigest()}
    return _named(f"{GENERATION_CONFIG}: ", {key: value for key, value in config.items() if key not in _ONLY_SAMPLING})


def _named(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Stops count by their meaning: one id and a list of that id are the same, in any order."""
    return {
        prefix + key: _as_sorted_list(value) if key in _STOPS else value
        for key, value in values.items()
        if value not in (None, [])
    }


def _as_sorted_list(value: Any) -> list[Any]:
    return sorted(value, key=lambda each: (len(str(each)), str(each))) if isinstance(value, list) else [value]
