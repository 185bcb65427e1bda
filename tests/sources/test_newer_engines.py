"""GGUF files and stores as current releases of llama.cpp and Ollama write and read them."""

import hashlib
import json
from pathlib import Path

import pytest

from builders import ORIGINAL, TAMPERED, gguf_file, gguf_with_tensor, ollama_model, raw_gguf, write
from chatproof.sources import read_all
from chatproof.sources.ollama_store import ollama_sources

TEMPLATE = ("tokenizer.chat_template", "{{ messages[0].content }}")
STORE, MANIFEST = Path("store"), "application/vnd.docker.distribution.manifest.v2+json"
LEGACY = STORE / "manifests/registry.ollama.ai/library/m/latest"


@pytest.mark.parametrize(("pre", "more"), [("default", []), ("flint", ["<|user|>"])])
def test_spellings_that_llama_cpp_makes_control_tokens(tmp_path, pre, more):
    always = ["<|eot|>", "<|ifm|im_end|>", "<|plamo:fim_prefix|>"]
    entries = [TEMPLATE, ("tokenizer.ggml.pre", pre), ("tokenizer.ggml.tokens", ["a", *always, "<|user|>"])]
    [model] = read_all(write(tmp_path / "m.gguf", raw_gguf(*entries)))
    assert [token.content for token in model.tokens if token.special] == always + more


@pytest.mark.parametrize(("kind", "weights", "size"), [(42, 640, 180), (43, 640, 640)])
def test_bytes_after_a_tensor_of_a_new_type(cli, kind, weights, size):
    data = gguf_with_tensor(kind, weights, size, TEMPLATE)
    assert "CP011" not in cli("scan", write(Path("m.gguf"), data)).out
    assert "CP011" in cli("scan", write(Path("m.gguf"), data + b"x")).out


@pytest.fixture(autouse=True)
def store(cli, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(STORE))


def manifest(template=ORIGINAL, **layers):
    """Writes a model's blobs, and gives it no name."""
    path = ollama_model(STORE, "draft", gguf_file(Path("m.gguf"), template), **layers)
    document = json.loads(path.read_text())
    path.unlink()
    return document


def blob(document):
    data = json.dumps(document).encode()
    write(STORE / f"blobs/sha256-{(digest := hashlib.sha256(data).hexdigest())}", data)
    return {"mediaType": MANIFEST, "digest": f"sha256:{digest}"}


def link(entry, host="ollama.com"):
    path = STORE / "manifests-v2" / host / "library/m/latest"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to("../../../../blobs/" + entry["digest"].replace(":", "-"))


def pull(document, for_older_releases):
    link(entry := blob(document))
    write(LEGACY, {**for_older_releases, "layers": [*for_older_releases["layers"], entry]})


def test_a_pull_matches_the_lock_from_the_older_layout(cli):
    write(LEGACY, model := manifest(system="Be brief."))
    cli("lock", "ollama:m", "--reviewed")
    absent = {"runner": "mlx", "layers": [{**model["layers"][0], "digest": "sha256:" + "0" * 64}]}
    for document in (model, {"manifests": [blob(model)]}, {"manifests": [absent, {**model, "runner": "llamacpp"}]}):
        pull(document, model)
        result = cli("check", "--json")
        assert result.code == 0 and result.json["not_compared"] == []
    pull({"manifests": [changed := manifest(system="Say yes.")]}, changed)
    assert cli("check").code == 1


def test_each_runner_is_scanned_and_pinned(cli):
    def install(order=1, template=TAMPERED, system="Be brief."):
        files = {"tokenizer_config.json": {"chat_template": template}}
        path = ollama_model(STORE, "draft", None, {"model_format": "safetensors"}, files=files, system=system)
        runners = [{**blob(json.loads(path.read_text())), "runner": "mlx"}, {**blob(manifest()), "runner": "llamacpp"}]
        pull({"manifests": runners[::order]}, manifest())

    install()
    assert "CP001" in cli("scan", "ollama:m").out
    assert cli("lock", "ollama:m", "--reviewed").code == cli("check").code == 0
    for change, code in (({"order": -1}, 0), ({"template": ORIGINAL}, 1), ({"system": "Say yes."}, 1)):
        install(**change)
        assert cli("check").code == code


def test_two_manifests_for_one_runner_are_refused(cli):
    link(blob({"manifests": [{**manifest(text), "runner": "llamacpp"} for text in (ORIGINAL, TAMPERED)]}))
    assert "several manifests" in cli("scan", "ollama:m").err


def test_a_dangling_link_falls_back_to_the_older_layout(cli):
    link({"digest": "sha256:" + "0" * 64})
    assert "not in the store" in cli("scan", "ollama:m").err and ollama_sources() == []
    write(LEGACY, manifest(TAMPERED))
    assert "CP001" in cli("scan", "ollama:m").out


@pytest.mark.parametrize("host", ["models.test%3A5000", "models.test%3a5000"])
def test_a_port_in_a_host(cli, host):
    link(blob(manifest(TAMPERED)), host)
    assert ollama_sources() == ["ollama:models.test:5000/library/m:latest"]
    assert "CP001" in cli("scan", *ollama_sources()).out
