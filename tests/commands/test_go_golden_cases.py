"""Golden cases for Go templates."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from builders import ROOT, gguf_file, model_folder, ollama_model, write
from chatproof.commands.cases import record_again
from chatproof.pin.lockfile import format_lock, read_lock
from chatproof.probe.ollama import preset_of
from chatproof.sources import read_all
from go_templates import CHAT

LOCK = Path("chatproof.lock.json")
VERSION_1 = ROOT / "tests/fixtures/chatproof-1-ollama.lock.json"
SHORT = "{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}{{ if .Tools }}tools{{ end }}"


def requests(*each):
    return write(Path("cases.jsonl"), "\n".join(map(json.dumps, each)))


@pytest.fixture
def in_ollama(tmp_path, monkeypatch):
    """A model with a Jinja template in its GGUF, and a Go template that Ollama uses."""
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    ollama_model(tmp_path / "store", "tiny", gguf_file(tmp_path / "m.gguf"), template=SHORT, system="Be kind.")
    return "ollama:tiny"


def test_cases_record_the_prompt_that_ollama_would_build(cli, in_ollama):
    assert (
        cli(
            "lock", in_ollama, "--reviewed", "--cases", requests({"messages": [{"role": "user", "content": "Hi"}]})
        ).code
        == 0
    )
    [case] = json.loads(LOCK.read_text())["cases"]
    assert (case["language"], case["text"]) == ("go", "system: Be kind.\nuser: Hi\n")
    assert cli("check", in_ollama, "--cases").code == 0
    lock = read_lock(LOCK)
    write(LOCK, format_lock(replace(lock, cases=(replace(lock.cases[0], text="system: Be curt.\nuser: Hi\n"),))))
    result = cli("check", in_ollama, "--cases")
    assert result.code == 1 and "character 11 was 'curt" in result.out


def test_a_version_1_lock_still_replays_with_the_jinja_template(cli, in_ollama):
    assert cli("check", in_ollama, "--lock", VERSION_1, "--cases").code == 0
    cases, mismatches = record_again(in_ollama, read_lock(VERSION_1))
    assert [case.language for case in cases] == ["go", "go"]
    assert mismatches[0].message == "was recorded as text, and is now a Go template's text"


def test_the_clock_is_stopped_and_a_suffix_fills_in_the_middle(cli):
    source = write(Path("t.gotmpl"), "{{ currentDate }} {{ .Prompt }}_{{ .Suffix }}")
    cli("lock", source, "--reviewed", "--cases", requests({"prompt": "a", "suffix": "b"}))
    assert json.loads(LOCK.read_text())["cases"][0]["text"] == "2025-01-01 a_b"
    assert cli("check", source, "--cases").code == 0


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"messages": "Hi"}, "lists of objects"),
        ({"messages": []}, "without messages"),
        ({"messages": [{"role": "user", "content": 1}]}, "where Ollama expects"),
        ({"messages": [{"role": "user", "content": [{"type": "audio"}]}]}, "chatproof cannot render"),
        ({"messages": [{"role": "user", "content": "Hi"}], "think": "loudly"}, "think must be"),
    ],
)
def test_a_request_that_cannot_be_rendered_is_not_recorded(cli, request_, reason):
    result = cli("lock", write(Path("t.gotmpl"), CHAT), "--reviewed", "--cases", requests(request_))
    assert result.code == 2 and "cases.jsonl: line 1" in result.err and reason in result.err and not LOCK.exists()


@pytest.mark.parametrize(
    "files",
    [
        {"Modelfile": f'FROM base\nTEMPLATE """{SHORT}"""\nSYSTEM Be kind.\nMESSAGE user A\nMESSAGE assistant B\n'},
        {"template": SHORT, "system": "Be kind."},
    ],
    ids=["Modelfile", "repository"],
)
def test_a_folders_own_system_message_is_part_of_the_prompt(cli, files):
    for name, text in files.items():
        write(Path("model", name), text)
    examples = "user: A\nassistant: B\n" if "Modelfile" in files else ""
    for source in ("model", *(["model/Modelfile"] if examples else [])):
        cli(
            "lock",
            source,
            "--reviewed",
            "--force",
            "--cases",
            requests({"messages": [{"role": "user", "content": "Hi"}]}),
        )
        assert json.loads(LOCK.read_text())["cases"][0]["text"] == f"system: Be kind.\n{examples}user: Hi\n"
        assert cli("check", source, "--cases").code == 0


def test_each_go_template_in_a_folder_takes_the_system_message_from_its_own_file(tmp_path):
    folder = model_folder(tmp_path / "model")
    write(folder / "Modelfile", f'FROM .\nTEMPLATE """{SHORT}"""\nSYSTEM Be kind.\n')
    write(folder / "template", CHAT)
    write(folder / "system", "Be brief.")
    found = {each.text: preset_of(each, model).system for model in read_all(folder) for each in model.templates}
    assert (found[SHORT], found[CHAT]) == ("Be kind.", "Be brief.")
