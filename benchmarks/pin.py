"""Whole-process time and memory on a GGUF with Qwen3's vocabulary, beside `glyphhound scan`.

Then a bare `check` of a fleet, beside one run for each of its models.
"""

import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import gguf
import numpy

from common import BIN, corpus, medians, peak_megabytes

WEIGHTS = 4 << 30
FLEET = 50


def build(folder, path):
    tokenizer, config = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("tokenizer", "tokenizer_config")
    )
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    writer = gguf.GGUFWriter(path, "qwen3")
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([*sorted(vocabulary, key=vocabulary.get), *(token["content"] for token in added)])
    writer.add_token_types([1] * len(vocabulary) + [3 if token["special"] else 4 for token in added])
    writer.add_token_merges([" ".join(merge) for merge in tokenizer["model"]["merges"]])
    writer.add_chat_template(config["chat_template"])
    for index in range(256):
        writer.add_tensor_info(f"weight{index}", (WEIGHTS // 256 // 4,), numpy.float32, WEIGHTS // 256)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:  # The weights are a hole in the file.
        file.truncate(-(-path.stat().st_size // 32) * 32 + WEIGHTS)


def one_model():
    with tempfile.TemporaryDirectory() as scratch:
        model, lock = Path(scratch, "model.gguf"), Path(scratch, "lock.json")
        build(corpus() / "models/qwen3-0.6b", model)
        subprocess.run([BIN / "chatproof", "lock", model, "--reviewed", "-o", lock], check=True, capture_output=True)
        commands = {
            "glyphhound scan": [BIN / "glyphhound", "scan", model],
            "chatproof scan": [BIN / "chatproof", "scan", model],
            "chatproof check": [BIN / "chatproof", "check", model, "--lock", lock],
        }
        runs = {name: lambda _, c=c: subprocess.run(c, check=True, capture_output=True) for name, c in commands.items()}
        times = medians(15, **runs)
        for name, seconds in times.items():
            ratio, memory = seconds / times["glyphhound scan"], peak_megabytes(commands[name])
            print(f"{name}: {seconds * 1000:.0f} ms, {ratio:.2f}x, {memory:.0f} MB")


def folders(scratch):
    """Fine-tunes of the corpus's published tokenizers, each with a config of its own."""
    families = sorted((corpus() / "models").iterdir())
    for number in range(FLEET):
        folder = shutil.copytree(families[number % len(families)], scratch / f"m{number}", copy_function=os.symlink)
        folder.chmod(0o755)
        (folder / "generation_config.json").unlink(missing_ok=True)
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": number}))
        yield folder.name


def ggufs(scratch):
    build(corpus() / "models/qwen3-0.6b", scratch / "m0.gguf")
    for number in range(1, FLEET):
        os.link(scratch / "m0.gguf", scratch / f"m{number}.gguf")
    return [f"m{number}.gguf" for number in range(FLEET)]


def fleet(make):
    with tempfile.TemporaryDirectory() as scratch:

        def run(*arguments):
            subprocess.run([BIN / "chatproof", *arguments], check=True, capture_output=True, cwd=scratch)

        sources = list(make(Path(scratch)))
        run("lock", *sources, "--reviewed")
        start = time.perf_counter()
        for source in sources:  # Each is given its own lock, so that it does not pay for reading the others.
            run("check", source, "--lock", f"chatproof.locks/{source}.lock.json")
        separate = time.perf_counter() - start
        bare = medians(3, bare=lambda _: run("check"))["bare"]
        print(
            f"{FLEET} {make.__name__}: bare check {bare:.2f} s, separate runs {separate:.2f} s, {bare / separate:.2f}x"
        )


if __name__ == "__main__":
    one_model()
    fleet(folders)
    fleet(ggufs)
