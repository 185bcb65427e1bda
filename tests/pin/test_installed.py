"""`lock --installed` and `check --installed`."""

from pathlib import Path

import pytest
from huggingface_hub import constants

from builders import ORIGINAL, TAMPERED, gguf_file, model_folder, ollama_model, write

FOLDER, STORE = Path("chatproof.locks"), Path("store")


@pytest.fixture(autouse=True)
def empty_stores(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / STORE))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


def pull(name, template=ORIGINAL):
    ollama_model(STORE, name, gguf_file(Path("m.gguf"), template))


def test_each_chat_model_gets_a_lock_and_a_new_one_fails_until_it_has_its_own(cli):
    pull("a"), pull("embedder", None)
    model_folder(Path("hub/models--Owner--Repo/snapshots", "a" * 40), ORIGINAL)
    write(Path("hub/models--Owner--Base/snapshots", "b" * 40, "config.json"), {})
    assert "--reviewed" in cli("lock", "--installed").err
    assert cli("lock", "--installed", "--reviewed").code == 0
    assert sorted(path.name for path in FOLDER.iterdir()) == ["hf-owner-repo.lock.json", "ollama-a.lock.json"]
    assert "2 of 2" in cli("check", "--installed").out and cli("check").code == 0
    pull("b")
    result = cli("check", "--installed")
    assert result.code == 2 and "ollama:b:latest: has no lock" in result.err
    results = cli("lock", "--installed", "--reviewed", "--json").json["results"]
    assert [result["source"] for result in results] == ["ollama:b:latest"] and cli("check", "--installed").code == 0
    assert "already" in cli("lock", "--installed", "--reviewed").out
    assert cli("lock", "--installed", "--reviewed", "--json").json == {"status": "locked", "results": []}


def test_a_model_that_changed_fails_and_is_renewed_only_by_force(cli):
    pull("a")
    cli("lock", "--installed", "--reviewed")
    assert FOLDER.is_dir()
    pull("a", None)
    assert "ollama:a:latest: no chat template" in cli("check", "--installed").err
    pull("a", TAMPERED)
    assert cli("lock", "--installed", "--reviewed").code == cli("check", "--installed").code == 1
    assert cli("lock", "--installed", "--reviewed", "--force").code == cli("check", "--installed").code == 0


def test_a_single_lock_does_not_stand_in_for_another_installed_model(cli):
    pull("a"), pull("b")
    cli("lock", "ollama:a", "--reviewed")
    assert "ollama:b:latest: has no lock" in cli("check", "--installed").err
    assert cli("lock", "--installed", "--reviewed").code == 0 and len(list(FOLDER.iterdir())) == 1
    assert "2 of 2" in cli("check", "--installed").out


@pytest.mark.parametrize("has_embedder", [False, True])
def test_with_no_chat_model_nothing_passes(cli, pair, has_embedder):
    cli("lock", "original.jinja", "--reviewed")
    if has_embedder:
        pull("embedder", None)
    for result in (cli("lock", "--installed", "--reviewed"), cli("check", "--installed")):
        assert result.code == 2 and "no model with a chat template is installed" in result.err
    assert "Name a SOURCE" in cli("lock", "--reviewed").err
