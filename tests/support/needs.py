"""What some tests need beyond the package. Without it they skip, or fail where nothing may be skipped."""

import os
import shutil

import pytest

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def need(value, reason):
    if not value:
        (pytest.fail if os.environ.get("CHATPROOF_NO_SKIPS") else pytest.skip)(reason)
    return value


def program(name):
    return need(shutil.which(name), f"{name} is not on PATH")
