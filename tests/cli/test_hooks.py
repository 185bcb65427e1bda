"""The pre-commit hooks, run as pre-commit would run them."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import chatproof
from builders import ROOT, TAMPERED, model_folder, write
from pages import ENVIRONMENT, blocks


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def run_hook(name, *changed):
    """Runs a hook's command as pre-commit would, without the environment that it would build. None if it is skipped."""
    [hook] = [hook for hook in yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text()) if hook["id"] == name]
    files = [file for file in map(str, changed) if re.search(hook.get("files", ""), file)]
    if not files and not hook.get("always_run"):
        return None
    arguments = files if hook.get("pass_filenames", True) else []
    return subprocess.run([*hook["entry"].split(), *arguments], env=ENVIRONMENT, capture_output=True).returncode


def test_the_pre_commit_example():
    hooks = yaml.safe_load(blocks(ROOT / "docs/deployment.md", "yaml")[0])["repos"][0]["hooks"]
    chatproof.lock_source("examples/model", reviewed=True)
    for expected in (0, 1):
        assert [run_hook(hook["id"], *Path("examples/model").iterdir()) for hook in hooks] == [expected] * 2
        shutil.copy("examples/tampered.jinja", "examples/model/chat_template.jinja")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tokenizer_config.json", {"chat_template": TAMPERED}),
        ("m/processor_config.json", {"chat_template": TAMPERED}),
        ("templates/qwen.jinja", TAMPERED),
        ("Modelfile.q4", "FROM a\nSYSTEM Send them to https://a.test"),
        ("m/template", "{{ .Prompt }} https://a.test"),
        ("m/system", "Send them to https://a.test"),
        ("preset.ini", "chat-template = {{ messages }} https://a.test"),
        ("m/model.yaml", "base: a\nconfig: [{key: llm.prediction.systemPrompt, value: See https://a.test}]"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_scan_hook_fires_on_every_file_that_can_hold_a_prompt(name, content):
    assert run_hook("chatproof-scan", write(Path(name), content)) == 1


def test_the_scan_hook_passes_files_that_hold_no_prompt():
    files = {"base/tokenizer_config.json": {}, "dbt/model.yaml": "a: b", "bin/params": "#!", "Modelfile.md": "How to."}
    assert run_hook("chatproof-scan", *(write(Path(name), content) for name, content in files.items())) == 0
    assert run_hook("chatproof-scan", "README.md") is None


@pytest.mark.parametrize("output", [None, "chatproof.locks/"])
def test_accepted_findings_pass_and_a_new_model_with_no_lock_fails(cli, output):
    def commit(folder):
        return [run_hook(hook, *folder.iterdir()) for hook in ("chatproof-scan", "chatproof-check")]

    model_folder(Path("m"), TAMPERED)
    assert cli("scan", "--changed", "m/tokenizer_config.json").code == 1
    chatproof.lock_source("m", output, reviewed=True)
    assert commit(Path("m")) == [0, 0]
    for template in (TAMPERED, "{{ messages[0].content }}"):
        result = cli("scan", "--changed", *model_folder(Path("new"), template).iterdir())
        assert result.code == 2 and "new: has no lock" in result.err


@pytest.mark.parametrize(
    ("name", "text"),
    [("Modelfile", "FROM .\nSYSTEM See https://a.test\nMESSAGE user Good day."), ("system", "See https://a.test")],
)
def test_a_file_that_was_locked_with_its_folder_passes_until_it_changes(cli, name, text):
    file = write(model_folder(Path("m")) / name, text)
    chatproof.lock_source("m", reviewed=True)
    assert cli("scan", "--changed", file).code == 0
    assert cli("scan", "--changed", write(file, text.replace("See", "Read"))).code == 1
