"""The models behind tests/fixtures/locks-N/. Each release of a lock format locks them once, and they never change.

To record a format, run this file in an empty folder with that release installed.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from builders import AGENT, ORIGINAL, ROOT, gguf_file, gguf_with_tensor, model_folder, ollama_model, raw_gguf, write

GO = "{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}"
SOURCES = {
    "template": ["t.jinja"],
    "go-template": ["t.gotmpl"],
    "config": ["config.json"],
    "folder": ["folder", "--cases", "cases.jsonl"],
    "one-template": ["folder", "--template", "default"],
    "gguf": ["promoted.gguf"],
    "repository": ["repository"],
    "ollama": ["ollama:layers", "--cases", "cases.jsonl"],
    "ollama-renderer": ["ollama:renderer"],
    "ollama-safetensors": ["ollama:safetensors"],
}


def build():
    """In the current folder, with Ollama's store in `store`. Most hold something that version 1 did not read."""
    write(Path("t.jinja"), ORIGINAL), write(Path("t.gotmpl"), GO)
    write(Path("config.json"), {"chat_template": ORIGINAL, "eos_token": "<|im_end|>"})
    write(Path("cases.jsonl"), '{"messages": [{"role": "user", "content": "Hello"}]}\n')
    shutil.copytree(ROOT / "examples/model", "folder")
    write(Path("folder/chat_template.jinja"), ORIGINAL)
    write(Path("folder/generation_config.json"), {"eos_token_id": [1, 2]})
    write(Path("folder/config.json"), {"model_type": "llama", "architectures": ["LlamaForCausalLM"]})
    write(Path("folder/Modelfile"), "FROM .\nSYSTEM Be brief.\n")
    write(Path("folder/checkpoint/chat_template.jinja"), "{{ messages[0].content }}")
    tokens = ["a", "<reponame>", "</s>", "<|im_end|>", "<|start|>"]
    write(Path("promoted.gguf"), raw_gguf(("tokenizer.chat_template", ORIGINAL), ("tokenizer.ggml.tokens", tokens)))
    weights = gguf_file(Path("repository/q4.gguf"), ORIGINAL)
    gguf_file(Path("repository/large/q8.gguf"), ORIGINAL)
    for name, text in {"template": GO, "system": "Be brief.", "params": {"stop": ["user:"]}}.items():
        write(Path("repository", name), text)

    store, family = Path("store"), {"model_family": "llama", "capabilities": ["completion"]}
    layers = {"template": GO, "system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}]}
    ollama_model(store, "layers", weights, family, params={"stop": ["user:"], "top_k": 1}, license="MIT", **layers)
    ollama_model(store, "renderer", weights, {**family, "renderer": "qwen3-coder", "parser": "qwen3-coder"})
    files = {"tokenizer_config.json": {"chat_template": ORIGINAL}}
    ollama_model(store, "safetensors", None, {"model_format": "safetensors"}, files=files, template=GO)


def build_later():
    """Models with what version 3 was the first to read. Their older locks are in locks-N/later/."""
    for folder, template in (("steered", AGENT), ("steered/checkpoint", ORIGINAL)):
        model_folder(Path(folder), template)
        write(Path(folder, "generation_config.json"), {"eos_token_id": 2, "suppress_tokens": [3]})
        write(Path(folder, "decision_template.jinja"), "{{ question }}")
    gguf_file(Path("steered/m.gguf"))
    entries = [("tokenizer.chat_template", ORIGINAL), ("tokenizer.ggml.tokens", ["a", "<|eot|>"])]
    write(Path("newer.gguf"), gguf_with_tensor(42, 64, 18, *entries) + b"x" * 100)


if __name__ == "__main__":
    build()
    os.environ["OLLAMA_MODELS"] = "store"
    os.mkdir("locks")
    for name, arguments in SOURCES.items():
        command = [sys.executable, "-m", "chatproof", "lock", *arguments, "--reviewed", "-o", f"locks/{name}.json"]
        subprocess.run(command, check=True)
