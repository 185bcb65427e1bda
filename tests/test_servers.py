"""Servers and Ollama's store as sources, with scripted replies and stores. test_engines.py has the real ones."""

import subprocess
import time

import pytest

from builders import AGENT, NOT_SPECIAL, SPECIAL, TAMPERED, gguf_file, model_folder, ollama_model, write
from processes import CHATPROOF, free_port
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
