"""Whole-process time and memory on a GGUF with Qwen3's vocabulary, beside `glyphhound scan`."""

import json
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy

from common import BIN, corpus, medians, peak_megabytes

WEIGHTS = 4 << 30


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


def main():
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


if __name__ == "__main__":
    main()
