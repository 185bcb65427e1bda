"""What the plugin checks before vLLM takes a request: that it can guard this model, and that the lock matches."""

import os
from typing import Any

from vllm.config import ModelConfig
from vllm.logger import init_logger
from vllm.tokenizers.registry import tokenizer_args_from_config
from vllm.transformers_utils.repo_utils import get_non_weight_snapshot_path

from chatproof.adapters.refusals import refuse_unguardable
from chatproof.pin.compare import raise_on_drift
from chatproof.pin.lockfile import Lock
from chatproof.pin.locks import Locks
from chatproof.pin.verify import against_lock, check_tokenizer
from chatproof.sources import read_tokenizer
from chatproof.support.errors import InputError

logger = init_logger("vllm.chatproof")
#: The settings that decide which renderer vLLM gives a model.
_IDENTITY = """model tokenizer revision tokenizer_revision code_revision trust_remote_code hf_config_path hf_overrides
    hf_token config_format model_impl runner convert""".split()


def refuse_unguarded_paths(config: Any, tokenizer: Any) -> None:
    if reason := _obstacle(config, tokenizer):
        raise InputError(f"--tokenizer-mode chatproof cannot guard {config.model}: {reason}")
    refuse_unguardable(tokenizer)


def _obstacle(config: Any, tokenizer: Any) -> str | None:
    instead = "; serve it without the plugin, behind `chatproof serve`"
    if tokenizer is None:
        return "--skip-tokenizer-init leaves it no tokenizer; remove that flag"
    if config.enable_prompt_embeds:
        return "with --enable-prompt-embeds, a message can carry the embedding of any control token; remove that flag"
    # vLLM picks a built-in renderer only in its automatic mode, so this asks what that mode would do.
    automatic = ModelConfig(**{name: getattr(config, name) for name in _IDENTITY})
    if (mode := tokenizer_args_from_config(automatic)[0]) != "hf":
        return f"vLLM renders it with its built-in {mode!r} code, and not with a chat template" + instead
    return None


def matching_lock(config: Any, tokenizer: Any) -> Lock | None:
    """Checks the model against CHATPROOF_LOCK, and returns that lock. None if it is not set."""
    if (path := os.environ.get("CHATPROOF_LOCK")) is None:
        return None
    if not path:
        raise InputError("CHATPROOF_LOCK is set but empty; name a lock, or unset it")
    pinned = Locks(path).require(config.tokenizer)
    lock = pinned.lock
    if lock.surface.kind == "template":  # It is for --chat-template, so the model's own template may differ.
        logger.warning("%s pins only a template, and not the tokenizer", pinned.path)
    else:
        surface, _ = read_tokenizer(_folder_of(config))
        for part in raise_on_drift(against_lock(lock, surface)).not_compared:
            logger.warning("%s does not cover %s", pinned.path, part)
        check_tokenizer(tokenizer, pinned.path)  # The files could have changed since vLLM read them.
    if not lock.seals:
        logger.warning("%s seals nothing; renew it with `chatproof lock --force`", pinned.path)
    return lock


def _folder_of(config: Any) -> str:
    """Where the tokenizer's files are: its own folder, or the snapshot in the Hub's cache that vLLM loaded."""
    folder: str = get_non_weight_snapshot_path(config.tokenizer, config.tokenizer_revision, token=config.hf_token)
    if not os.path.exists(folder):
        raise InputError(f"{config.tokenizer}: its files were not found, so the lock cannot be checked; use a folder")
    return folder
