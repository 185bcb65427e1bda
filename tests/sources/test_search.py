"""A search examines or lists every model in a folder."""

import os
from pathlib import Path

import pytest

from builders import gguf_file, write


@pytest.mark.parametrize(
    "name",
    [
        "blobs/sha256-0123",
        "model/weights.bin",
        "other/m.llamafile",
        "model/mlc-chat-config.json",
        "model/openvino_tokenizer.xml",
        "phone/m.litertlm",
        "adapter/adapter_model.safetensors",
        "original/consolidated.00.pth",
        ".no_exist/m.gguf",
        ".git/m.gguf",
    ],
)
def test_every_model_in_a_folder_is_examined_or_listed(cli, model, name):
    is_gguf = name.endswith(("0123", ".bin", ".gguf"))
    gguf_file(Path(name)) if is_gguf else write(Path(name), "{}")
    document = cli("scan", ".", "--json").json
    assert name in str([document["not_examined"], [t["source"] for t in document["templates"]]])


def test_a_hub_cache_has_nothing_to_list(cli):
    blob = gguf_file(Path("cache/blobs/0123"))
    write(Path("cache/.no_exist/abc/tokenizer_config.json"), "")
    write(Path("cache/.git/HEAD"), ""), gguf_file(Path("cache/.git/lfs/objects/0123"))
    os.makedirs("cache/snapshots/abc"), os.symlink(blob.resolve(), "cache/snapshots/abc/m.gguf")
    result = cli("scan", "cache", "--json")
    assert result.code == 0 and result.json["not_examined"] == []
