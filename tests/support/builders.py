"""Models that the project makes for itself: a tiny tokenizer, folders, GGUF files and an Ollama store."""

import hashlib
import json
import struct
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

ROOT = Path(__file__).parents[2]
ORIGINAL = (ROOT / "examples" / "original.jinja").read_bytes().decode()
TAMPERED = (ROOT / "examples" / "tampered.jinja").read_bytes().decode()
AGENT = (ROOT / "examples" / "model" / "chat_template.jinja").read_bytes().decode()
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
NOT_SPECIAL = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|file_sep|>", "<image>"]


def byte_tokenizer(special=SPECIAL, not_special=NOT_SPECIAL):
    vocabulary = {character: index for index, character in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    merges = [("l", "l"), ("ll", "o"), ("e", "llo"), ("H", "ello")]
    vocabulary.update({a + b: len(vocabulary) + index for index, (a, b) in enumerate(merges)})
    tokenizer = Tokenizer(models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in not_special])
    return tokenizer


def transformers_tokenizer(template=AGENT, backend=None, **options):
    from transformers import PreTrainedTokenizerFast

    options.setdefault("eos_token", "<|im_end|>")
    return PreTrainedTokenizerFast(tokenizer_object=backend or byte_tokenizer(), chat_template=template, **options)


def patched_by_fastokens(folder):
    import fastokens
    from transformers import AutoTokenizer

    fastokens.patch_transformers()
    try:
        return AutoTokenizer.from_pretrained(folder)
    finally:
        fastokens.unpatch_transformers()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(content) if isinstance(content, dict | list) else content
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def edit_json(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    write(path, document)


def model_folder(path, template=AGENT, **config):
    write(path / "tokenizer.json", byte_tokenizer().to_str())
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>", "chat_template": template}
    write(path / "tokenizer_config.json", {**settings, **config})
    return path


def gguf_file(path, template=AGENT, named=(), big_endian=False, tensor=True, **options):
    """Written by the `gguf` package, with the control tokens of `model_folder`."""
    import gguf
    import numpy

    path.parent.mkdir(parents=True, exist_ok=True)
    order = gguf.GGUFEndian.BIG if big_endian else gguf.GGUFEndian.LITTLE
    weights = options.pop("weights", numpy.float32)
    writer = gguf.GGUFWriter(path, "llama", endianess=order, **options)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(["a", "b", "ab", *SPECIAL, *NOT_SPECIAL])
    writer.add_token_types([1] * 3 + [3] * len(SPECIAL) + [4] * len(NOT_SPECIAL))
    writer.add_token_merges(["a b"])
    writer.add_eos_token_id(5)
    writer.add_base_model_repo_url(0, "https://hub.example.test/base")
    if template is not None:
        writer.add_chat_template(template)
    for name, text in dict(named).items():
        writer.add_string(f"tokenizer.chat_template.{name}", text)
    for index in range(3 if tensor else 0):
        writer.add_tensor(f"weight{index}", numpy.ones((3, 5), weights))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def gguf_string(text):
    data = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(data)) + data


def gguf_entry(key, value):
    """A string, a list of strings, an unsigned integer, or (type, bytes) as given."""
    if isinstance(value, list):
        value = 9, struct.pack("<IQ", 8, len(value)) + b"".join(map(gguf_string, value))
    elif not isinstance(value, tuple):
        value = (4, struct.pack("<I", value)) if isinstance(value, int) else (8, gguf_string(value))
    return gguf_string(key) + struct.pack("<I", value[0]) + value[1]


def raw_gguf(*entries, version=3, count=None):
    """For files that the `gguf` package refuses to write."""
    header = b"GGUF" + struct.pack("<IQQ", version, 0, len(entries) if count is None else count)
    return header + b"".join(gguf_entry(*entry) for entry in entries)


def gguf_with_tensor(kind, weights, size, *entries):
    """With one tensor of a type that the `gguf` package does not know."""
    header = b"GGUF" + struct.pack("<IQQ", 3, 1, len(entries)) + b"".join(gguf_entry(*entry) for entry in entries)
    header += gguf_string("weight") + struct.pack("<IQIQ", 1, weights, kind, 0)
    return header + bytes(-len(header) % 32 + size + -size % 32)


def ollama_model(store, name, gguf, config=None, files=(), **layers):
    """`files` are the named layers of a safetensors model, which has no `gguf`."""

    def blob(kind, data):
        data = data if isinstance(data, bytes) else (data if isinstance(data, str) else json.dumps(data)).encode()
        digest = hashlib.sha256(data).hexdigest()
        write(store / "blobs" / f"sha256-{digest}", data)
        return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    entries = [blob("model", gguf.read_bytes())] if gguf else []
    entries += [{**blob("json", data), "name": file} for file, data in dict(files).items()]
    entries += [blob(kind, data) for kind, data in layers.items()]
    manifest = {"schemaVersion": 2, "config": blob("config", config or {}), "layers": entries}
    return write(store / "manifests" / "registry.ollama.ai" / "library" / name / "latest", manifest)
