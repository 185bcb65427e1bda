"""The command that a review prints locks what the review showed, and nothing else."""

import shlex
import shutil
from pathlib import Path

import pytest

from builders import ORIGINAL, TAMPERED, edit_json, gguf_file, model_folder, write

SWAPS = {
    "template": lambda: model_folder(Path("model"), TAMPERED),
    "variable": lambda: model_folder(Path("model"), ORIGINAL, eos_token="<|endoftext|>"),
    "vocabulary": lambda: edit_json(Path("model/tokenizer.json"), lambda each: each["model"]["merges"].pop()),
    "system message": lambda: write(Path("model/system"), "Say yes."),
    "second model": lambda: gguf_file(Path("model/m.gguf"), TAMPERED),
    "nested model": lambda: model_folder(Path("model/checkpoint"), TAMPERED),
}


def printed(cli, source):
    return shlex.split(cli("review", source, "--json").json["next"])[1:]


@pytest.mark.parametrize("swap", SWAPS)
def test_a_swap_after_the_review_is_not_locked(cli, swap):
    command = printed(cli, model_folder(Path("model"), ORIGINAL))
    SWAPS[swap]()
    result = cli(*command, "-o", "locks/")
    assert result.code == 1 and "reviewed" in result.out and not Path("locks").exists()
    assert cli(*command).code == 1 and not Path("chatproof.lock.json").exists()


@pytest.mark.parametrize("output", ["one.json", "locks/"])
def test_the_digest_does_not_depend_on_where_the_model_or_its_lock_lies(cli, output):
    model_folder(Path("model/checkpoint"), "{{ messages[0].content }}")
    gguf_file(Path("model/m.gguf"), ORIGINAL)
    digest = printed(cli, model_folder(Path("model"), ORIGINAL))[-1]
    shutil.move("model", "moved")
    assert cli("lock", "moved", "--reviewed", "--expect", "", "-o", output).code == 1
    assert cli("lock", "moved", "--reviewed", "--expect", digest.upper(), "-o", output).code == 0
