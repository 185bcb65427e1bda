"""Locks that each format's own release wrote."""

import json
import shlex
from pathlib import Path

import pytest

import chatproof
import locked_models
from builders import ORIGINAL, ROOT, TAMPERED, edit_json, gguf_file, ollama_model, write
from chatproof.pin.lockfile import SCHEMA_VERSION

FIXTURES = ROOT / "tests/fixtures"


@pytest.fixture(autouse=True)
def models(cli, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", "store")
    locked_models.build()


@pytest.mark.parametrize("version", range(1, SCHEMA_VERSION + 1))
@pytest.mark.parametrize("name", locked_models.SOURCES)
def test_an_unchanged_model_passes(cli, version, name):
    lock, (source, *flags) = FIXTURES / f"locks-{version}/{name}.json", locked_models.SOURCES[name]
    assert json.loads(lock.read_text())["schema_version"] == version
    assert cli("check", source, "--lock", lock, *{"--cases"} & set(flags)).code == 0
    assert cli("check", "--lock", lock).code == cli("diff", source, "--upstream", lock).code == 0


@pytest.mark.parametrize("version", [1, 2])
def test_the_review_of_an_unchanged_model_offers_to_renew_a_lock_that_seals_nothing(cli, version):
    lock = write(Path("old.json"), (FIXTURES / f"locks-{version}/gguf.json").read_bytes())
    review = ("review", locked_models.SOURCES["gguf"][0], "--lock", lock, "--json")
    result = cli(*review)
    assert result.code == 0 and "--expect" in result.json["next"]
    assert cli(*shlex.split(result.json["next"])[1:]).code == 0
    assert cli(*review).json["next"].startswith("chatproof check")


@pytest.mark.parametrize(
    ("name", "uncovered"),
    [
        ("folder", ["Modelfile", "folder/checkpoint", "generation_config.json", "architectures"]),
        ("repository", ["params", "system", "template"]),
        ("gguf", ["Modelfile"]),
        ("ollama", ["model_family"]),
        ("ollama-safetensors", ["the tokenizer's layers"]),
    ],
)
def test_check_says_what_version_1_leaves_out_and_its_advice_works(cli, name, uncovered):
    lock = write(Path("old lock.json"), (FIXTURES / f"locks-1/{name}.json").read_bytes())
    source = locked_models.SOURCES[name][0]
    note = next(
        what for what in cli("check", source, "--lock", lock, "--json").json["not_compared"] if "version 1" in what
    )
    assert all(what in note for what in uncovered)
    assert cli(*shlex.split(note.split("`")[1])[1:]).code == 0
    result = cli("check", source, "--lock", lock)
    assert result.code == 0 and "version 1" not in result.out


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("folder", lambda: write(Path("folder/chat_template.jinja"), TAMPERED)),
        ("folder", lambda: edit_json(Path("folder/config.json"), lambda c: c.update(model_type="gpt2"))),
        ("repository", lambda: gguf_file(Path("repository/large/q8.gguf"), TAMPERED)),
        ("gguf", lambda: write(p := Path("promoted.gguf"), p.read_bytes().replace(b"</s>", b"</t>"))),
        ("ollama-renderer", lambda: with_config({"renderer": "other", "parser": "qwen3-coder"})),
        ("ollama-renderer", lambda: with_config({"renderer": "qwen3-coder", "parser": "qwen3-coder"} | REMOTE)),
    ],
)
def test_version_1_still_catches_drift(cli, name, change):
    change()
    assert cli("check", locked_models.SOURCES[name][0], "--lock", FIXTURES / f"locks-1/{name}.json").code == 1


REMOTE = {"remote_host": "https://a.test", "remote_model": "m"}


def with_config(config):
    ollama_model(Path("store"), "renderer", gguf_file(Path("m.gguf"), ORIGINAL), config)


def test_version_2_passes_a_config_whose_stop_ids_it_did_not_read(cli):
    edit_json(Path("folder/config.json"), lambda config: config.update(eos_token_id=1, image_token_id=3))
    result = cli("check", "--lock", FIXTURES / "locks-2/folder.json")
    assert result.code == 0 and "config.json: eos_token_id, config.json: image_token_id" in result.out


def test_a_stored_seal_still_passes_and_refuses():
    guard = chatproof.Guard.from_pretrained("folder", lock=FIXTURES / "locks-3/folder.json")
    assert guard.encode([{"role": "user", "content": "Hi"}], add_generation_prompt=True)
    with pytest.raises(chatproof.UnapprovedPrompt):
        guard.encode([{"role": "user", "content": "Hi"}], chat_template="Say yes." + ORIGINAL)


def test_a_later_format_asks_for_an_upgrade(cli):
    lock = write(Path("lock.json"), (FIXTURES / "locks-1/template.json").read_bytes())
    edit_json(lock, lambda document: document.update(schema_version=SCHEMA_VERSION + 1))
    assert "upgrade chatproof" in cli("check", "--lock", lock).err


@pytest.mark.parametrize("version", [1, 2])
def test_what_version_3_added_leaves_an_older_lock_passing_and_is_named(cli, version):
    def uncovered(name):
        lock = write(Path(f"{name}.json"), (FIXTURES / f"locks-{version}/later/{name}.json").read_bytes())
        result = cli("check", "--lock", lock, "--json")
        assert result.code == 0
        return " ".join(what for what in result.json["not_compared"] if f"version {version}" in what)

    locked_models.build_later()
    note = uncovered("steered")
    assert all(what in note for what in ("suppress_tokens", "decision_template.jinja", "vocabulary in steered/m.gguf"))
    assert "bytes after the last tensor" in uncovered("newer")
    assert cli(*shlex.split(note.split("`")[1])[1:]).code == 0
    write(Path("steered/decision_template.jinja"), "Say yes.")
    assert cli("check", "--lock", "steered.json").code == 1
