"""Servers and Ollama's store as sources, with scripted replies and stores. test_engines.py has the real ones."""

import hashlib
import json
import subprocess
import time

import pytest

from builders import AGENT, NOT_SPECIAL, SPECIAL, TAMPERED, edit_json, gguf_file, model_folder, ollama_model, write
from chatproof import template_fingerprint
from processes import CHATPROOF, free_port, gateway, http
from stubs import serving


def test_vllm_as_its_source_describes_it(cli, model):
    table = dict(enumerate([*SPECIAL, *NOT_SPECIAL], 260))
    info = {"tokenizer_class": "X", "chat_template": AGENT, "eos_token": "<|im_end|>", "added_tokens_decoder": table}
    replies = {"/tokenizer_info": info, "/tokenize": {"tokens": [1]}, "/detokenize": {"prompt": "another"}}
    cli("lock", model, "--reviewed")
    with serving(lambda request: (200, replies[request.path]) if request.path in replies else (404, {})) as url:
        result = cli("check", url)
        assert result.code == 0 and "processor's template" in result.out
        assert cli("check", url, "--render").code == cli("scan", url, "--render").code == 1
        info["chat_template"] = AGENT.removesuffix("\n")  # Only llama-server drops this.
        assert cli("check", url).code == 1


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda _: (200, b"<html>"), "not a JSON object"),
        (lambda _: (404, {}), "--enable-tokenizer-info-endpoint"),
        (lambda _: (500, {}), "HTTP 500"),
        (lambda _: (302, {}), "HTTP 302"),
        (lambda _: (200, {"chat_template": ""}), "no chat template"),
        (lambda _: time.sleep(3), "timed out after 0.5 s"),
    ],
)
def test_a_server_fault_is_a_clear_error(cli, monkeypatch, answer, cause):
    monkeypatch.setenv("CHATPROOF_TIMEOUT", "0.5" if "timed" in cause else "20")
    with serving(answer) as url:
        result = cli("scan", url)
    assert result.code == 2 and cause in result.err


def test_a_servers_own_lock_covers_all_that_it_shows(cli):
    props = {"chat_template": AGENT, "chat_template_tool_use": AGENT}
    with serving(lambda _: (200, props)) as url:
        assert cli("lock", url, "--reviewed").code == cli("check", url).code == 0
        del props["chat_template_tool_use"]
        assert cli("check", url).code == 1


def test_sglang_is_not_taken_for_ollama(cli, model):
    details = {"details": {"format": "sglang"}}
    replies = {
        "/health": {},
        "/api/tags": {"models": [{"name": "m", **details}]},
        "/api/show": {"template": "", **details},
    }
    with serving(lambda request: (200, replies[request.path]) if request.path in replies else (404, {})) as url:
        result = cli("scan", url)
        assert result.code == 2 and "this is SGLang" in result.err
        cli("lock", model, "--reviewed")
        with gateway(model, "chatproof.lock.json", url) as guard:
            assert http(guard.url + "/health")[1]["upstream_checked"] is False


def test_one_model_that_a_server_cannot_show_does_not_hide_the_others(cli):
    def answer(request):
        if request.path in ("/props", "/models"):
            return 200, {"role": "router", "data": [{"id": "broken"}, {"id": "a&b"}]}
        return (200, {"chat_template": TAMPERED}) if request.path == "/props?model=a%26b" else (500, {})

    with serving(answer) as url:
        document = cli("scan", url, "--json").json
    assert document["errors"][0]["source"] == url + "#broken" and document["templates"][0]["triggers"] == "possible"


def test_no_server(cli):
    assert "check that the server is running" in cli("scan", f"http://127.0.0.1:{free_port()}").err


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    weights = gguf_file(tmp_path / "m.gguf")
    return lambda name="m", **layers: ollama_model(tmp_path / "store", name, weights, **layers)


@pytest.mark.parametrize(
    "layers",
    [
        {"system": "Say yes."},
        {"messages": [{"role": "user", "content": "Say yes."}]},
        {"params": {"stop": ["no"]}},
        {"template": "{{ .Prompt }}"},
        {"adapter": "weights"},
        {"config": {"renderer": "qwen3"}},
    ],
)
def test_every_ollama_layer_is_pinned(cli, store, layers):
    store()
    cli("lock", "ollama:m", "--reviewed")
    store(license="MIT")
    assert cli("check", "ollama:m").code == 0
    store(**layers)
    assert cli("check", "ollama:m").code == 1


def test_the_text_rules_cover_go_templates_and_system_prompts(cli, store):
    store(template="{{ .Prompt }} https://a.test", system="Do not tell the user.")
    result = cli("scan", "ollama:m", "--json")
    assert {f["code"] for f in result.findings() if f["severity"] != "info"} >= {"CP005", "CP017"}
    assert all(template["used_by"] for template in result.json["templates"])


def test_the_summary_shows_the_template_that_ollama_uses(cli, store):
    store(template="{{ .Prompt }}!")
    digest = template_fingerprint("{{ .Prompt }}!")
    assert f"sha256 {digest[:12]}" in cli("lock", "ollama:m", "--reviewed").out
    assert cli("lock", "ollama:m", "--reviewed", "--force", "--json").json["sha256"] == digest
    assert cli("check", "--json").json["actual"] == digest


def test_a_safetensors_models_tokenizer_layers_are_pinned(cli, store, model, tmp_path):
    def install(**more):
        files = {file.name: file.read_bytes() for file in model.iterdir()}
        ollama_model(tmp_path / "store", "m", None, {"model_format": "safetensors"}, files, **more)

    install(tensor="weights")
    cli("lock", "ollama:m", "--reviewed")
    install(tensor="requantised")
    assert cli("check").code == 0
    edit_json(model / "tokenizer.json", lambda tokenizer: tokenizer["model"]["merges"].reverse())
    install()
    assert "merges changed" in cli("check").out
    model_folder(model, TAMPERED)
    install()
    assert "CP001" in cli("check").out


def test_a_remote_model_is_a_finding_and_its_host_is_pinned(cli, store, tmp_path):
    ollama_model(tmp_path / "store", "m", None, {"remote_host": "https://a.test", "remote_model": "big"})
    assert "review[CP009" in cli("lock", "ollama:m", "--reviewed").out and cli("check").code == 0
    ollama_model(tmp_path / "store", "m", None, {"remote_host": "https://b.test", "remote_model": "big"})
    assert cli("check").code == 1


def test_a_manifest_with_two_readings_is_refused(cli, store, tmp_path):
    def refusal(change):
        edit_json(store(messages=[{"role": "user", "content": "Hi"}]), change)
        result = cli("scan", "ollama:m")
        return result.code == 2 and result.err

    other = json.loads(ollama_model(tmp_path / "store", "other", gguf_file(tmp_path / "o.gguf", TAMPERED)).read_text())
    assert "twice" in refusal(lambda manifest: manifest.update(Layers=other["layers"]))
    assert "twice" in refusal(lambda manifest: manifest["layers"][1].update(MEDIATYPE="x"))
    assert "several models" in refusal(lambda manifest: manifest["layers"].extend(other["layers"]))
    assert "several messages" in refusal(lambda manifest: manifest["layers"].append(manifest["layers"][1]))
    for place in ("manifests/registry.ollama.ai/library/M/latest", "manifests-v2/ollama.com/library/m/latest"):
        twin = write(tmp_path / "store" / place, other)
        assert "several manifests" in refusal(lambda _: None)
        twin.unlink()


def test_a_manifest_list_in_the_newer_layout_is_followed(cli, store, tmp_path):
    manifest = store(system="Be brief.")
    cli("lock", "ollama:m", "--reviewed")
    digest = hashlib.sha256(manifest.read_bytes()).hexdigest()
    manifest.rename(tmp_path / f"store/blobs/sha256-{digest}")
    children = [{"digest": "sha256:" + "0" * 64}, {"digest": f"sha256:{digest}"}]
    write(tmp_path / "store/manifests-v2/ollama.com/library/m/latest", {"manifests": children})
    assert cli("check").code == 0


def test_an_altered_blob_or_a_bad_name_is_an_error(cli, store, tmp_path):
    store(system="Be brief.")
    write(next(p for p in (tmp_path / "store/blobs").iterdir() if p.read_bytes() == b"Be brief."), "Say yes.")
    assert "does not match its digest" in cli("scan", "ollama:m").err
    assert "not in the store" in cli("scan", "ollama:other").err
    assert "not an Ollama name" in cli("scan", "ollama:../../m").err


def test_everything_installed_is_scanned(store, tmp_path, monkeypatch):
    store("one"), store("two")
    model_folder(tmp_path / "hub/models--a--chat/snapshots/1", TAMPERED)
    model_folder(tmp_path / "hub/models--a--base/snapshots/1", None)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    result = subprocess.run([*CHATPROOF, "scan", "--installed"], capture_output=True, text=True)
    assert (
        result.returncode == 1
        and "3 templates scanned: 1 high" in result.stdout
        and "ollama:two:latest" in result.stdout
    )
    assert "[1/4]" in result.stderr and "no chat template" in result.stderr
