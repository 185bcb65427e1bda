"""What some tests need beyond the package. Without it they skip, or fail where nothing may be skipped."""

import importlib.util
import os
import shutil

import pytest

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def need(value, reason):
    if not value:
        pytest.fail(reason) if os.environ.get("CHATPROOF_NO_SKIPS") else pytest.skip(reason, allow_module_level=True)
    return value


def program(name):
    return need(shutil.which(name), f"{name} is not on PATH")


def trainers():
    """For tests that need PyTorch, whose default build is a CUDA download of several gigabytes."""
    need(importlib.util.find_spec("trl"), "install PyTorch and the `test-torch` extra")
