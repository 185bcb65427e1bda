"""A command never costs its user an input, a lock's contents, a key, or a true exit code."""

import json
import subprocess
from pathlib import Path

import pytest

import chatproof
from builders import AGENT, ORIGINAL, gguf_file, write
from processes import CHATPROOF
from stubs import serving

LOCK = Path("chatproof.lock.json")


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("review model", "model/chat_template.jinja"),
        ("scan model", "link"),
        ("scan m.gguf", "m.gguf"),
        ("diff m.gguf --upstream model", "model/tokenizer_config.json"),
        ("probe m.gguf --words rows.jsonl", "rows.jsonl"),
        ("extract model", "model/tokenizer.json"),
        ("lock model --reviewed", "model/tokenizer_config.json"),
        ("prepare rows.jsonl --model model", "model/tokenizer.json"),
    ],
)
def test_an_input_is_never_the_output(cli, model, command, output):
    write(model / "chat_template.jinja", AGENT), gguf_file(Path("m.gguf"))
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    write(Path("rows.jsonl"), json.dumps({"messages": chat}))
    Path("link").symlink_to(model / "tokenizer.json")
    before = Path(output).read_bytes()
    result = cli(*command.split(), "-o", output, "--force")
    assert result.code == 2 and "also an input" in result.err and Path(output).read_bytes() == before


def test_an_earlier_output_is_not_an_input(cli, model):
    for _ in range(2):
        assert cli("scan", model, "--fail-on", "none", "-o", model / "report.txt", "--force").code == 0
        chatproof.extract_template(model, "t.jinja", force=True)
        chatproof.lock_source("t.jinja", reviewed=True, force=True)
    assert cli("lock", "t.jinja", "--reviewed", "--force", "--upstream", LOCK).code == 0
    with pytest.raises(chatproof.InputError, match="also an input"):
        chatproof.extract_template(model, model / "tokenizer.json", force=True)


@pytest.mark.parametrize("output", [str(LOCK), "chatproof.locks/"])
def test_a_damaged_lock_is_not_replaced(cli, pair, output):
    command = ("lock", "original.jinja", "--reviewed", "-o", output)
    lock = Path(cli(*command, "--note", "Read on Monday.", "--json").json["output"])
    text = lock.read_text()
    for damaged, way_out in (
        (text.replace('  "kind"', '<<<<<<< HEAD\n  "kind"').encode(), "merge conflict; keep one side"),
        (text[:300].encode(), "delete it"),
        (text.replace("orders", "refunds").encode(), "delete it"),
        (text.replace('"schema_version": ', '"schema_version": 9').encode(), "upgrade chatproof"),
    ):
        write(lock, damaged)
        result = cli(*command, "--force")
        assert result.code == 2 and way_out in result.err and lock.read_bytes() == damaged


def test_the_key_goes_only_to_a_server_that_the_user_names(cli, monkeypatch):
    keys, wants_key = [], False

    def answer(request):
        keys.append(request.headers["Authorization"])
        if wants_key and not keys[-1]:
            return 401, {}
        return (200, {"chat_template": ORIGINAL}) if request.path == "/props" else (404, {})

    def sent(*arguments):
        keys.clear()
        cli(*arguments)
        return set(keys)

    monkeypatch.setenv("CHATPROOF_API_KEY", "k")
    with serving(answer) as url:
        assert sent("lock", url, "--reviewed") == sent("check", f"{url}/v1/") == {"Bearer k"}
        assert sent("check") == sent("check", "--render") == {None} and cli("check").code == 0
        wants_key = True
        assert chatproof.check_source(url)[0].matches
        monkeypatch.setenv("CHATPROOF_API_URL", url[:-1])
        assert f"CHATPROOF_API_URL to {url}" in cli("check").err
        monkeypatch.setenv("CHATPROOF_API_URL", f"https://other.test {url}")
        assert cli("check").code == 0


@pytest.mark.parametrize("command", ["check --json", "check", "scan tampered.jinja --json", "check --lock no --json"])
def test_a_full_disk_is_neither_a_pass_nor_drift(cli, pair, command):
    cli("lock", "original.jinja", "--reviewed")
    with open("/dev/full", "w") as full:
        result = subprocess.run([*CHATPROOF, *command.split()], stdout=full, stderr=subprocess.PIPE, text=True)
        assert result.returncode == 2 and result.stderr.count("\n") == 1 and "standard output" in result.stderr
        assert subprocess.run([*CHATPROOF, *command.split()], stdout=full, stderr=full).returncode == 2


def test_a_damaged_lock_does_not_get_a_twin_without_its_note(cli, pair):
    cli("lock", "original.jinja", "--reviewed", "--note", "Read on Monday.")
    Path("chatproof.locks").mkdir()
    write(LOCK, "<<<<<<< HEAD\n" + LOCK.read_text())
    assert "merge conflict" in cli("lock", "original.jinja", "--reviewed", "--force").err
    assert not list(Path("chatproof.locks").iterdir())
