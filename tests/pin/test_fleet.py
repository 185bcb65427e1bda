"""A lock for each model, a check of them all, and renewing."""

import json
import os
import shlex
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

import chatproof
from builders import AGENT, ORIGINAL, ROOT, TAMPERED, gguf_file, model_folder, ollama_model, write
from chatproof.pin.locks import Locks
from chatproof.support.files import atomic_output
from processes import CHATPROOF

LOCK, FOLDER = Path("chatproof.lock.json"), Path("chatproof.locks")
SOURCES = ["models/a", "models/b.gguf", "t.jinja", "ollama:m"]


def lock_names():
    return sorted(path.name for path in FOLDER.iterdir())


@pytest.fixture
def fleet(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    model_folder(tmp_path / "models/a"), write(tmp_path / "t.jinja", ORIGINAL)
    ollama_model(tmp_path / "store", "m", gguf_file(tmp_path / "models/b.gguf", ORIGINAL))
    assert cli("lock", *SOURCES, "--reviewed").code == 0


def test_a_bare_check_names_what_drifted_and_what_is_missing(cli, fleet):
    assert lock_names() == ["models-a.lock.json", "models-b.gguf.lock.json", "ollama-m.lock.json", "t.jinja.lock.json"]
    result = cli("check")
    assert result.code == 0 and result.out.endswith("4 of 4 models matched.\n") and not LOCK.exists()
    write(Path("t.jinja"), TAMPERED)
    assert cli("check").code == 1
    shutil.rmtree("models/a"), shutil.rmtree("store")
    result = cli("check")
    assert result.code == 2 and "CP001" in result.out
    assert result.out.endswith("drifted: t.jinja\nmissing: models/a\nmissing: ollama:m\n1 of 4 models matched.\n")
    document = cli("check", "--json").json
    assert (document["drifted"], document["missing"]) == (["t.jinja"], ["models/a", "ollama:m"])


def test_a_model_finds_its_lock_however_it_is_named(cli, fleet, tmp_path, monkeypatch):
    for source in ("./models/a/", tmp_path / "models/a", "models", "ollama:library/M:latest"):
        assert cli("check", source).code == 0
    assert chatproof.check_source("models/b.gguf")[0].matches
    assert cli("diff", "t.jinja", "--upstream", FOLDER).code == 0
    assert "several locks" in cli("export", "-o", "out.jinja").err
    monkeypatch.chdir("models")
    assert cli("check", "--lock", ".." / FOLDER).code == cli("check", "a", "--lock", ".." / FOLDER).code == 0


def test_a_model_with_no_lock_and_a_lock_with_no_model_both_fail_a_search(cli, fleet):
    model_folder(Path("models/new"))
    result = cli("check", "models")
    assert result.code == 2 and "models/new: has no lock" in result.err
    shutil.rmtree("models/new"), shutil.rmtree("models/a")
    result = cli("check", "models")
    assert result.code == 2 and "missing: models/a" in result.out


def test_a_folder_of_no_locks_or_a_damaged_one_never_passes(cli, fleet):
    write(FOLDER / "t.jinja.lock.json", "{")
    assert "t.jinja.lock.json" in cli("check").err
    assert cli("lock", "t.jinja", "--reviewed", "--force").code == cli("check").code == 0
    shutil.rmtree(FOLDER), FOLDER.mkdir()
    assert "holds no locks" in cli("check").err


def test_one_source_joins_the_fleet(cli, fleet):
    gguf_file(Path("models-b.gguf"))
    assert cli("lock", "models-b.gguf", "--reviewed").code == 0 and len(lock_names()) == 5
    assert cli("lock", "t.jinja", "--reviewed", "-o", LOCK).code == 0
    locks = [result["lock"] for result in cli("check", "--json").json["results"]]
    assert len(locks) == 5 and str(LOCK) in locks


def test_a_single_lock_and_a_folder_of_locks_are_both_in_force(cli, pair):
    def follow_review(source):
        assert cli(*shlex.split(cli("review", source, "--json").json["next"])[1:]).code == 0

    cli("lock", "original.jinja", "--reviewed")
    first = LOCK.read_bytes()
    write(Path("b.jinja"), "{{ messages[0].content }}")
    follow_review("b.jinja")
    assert "2 of 2" in cli("check").out
    write(Path("b.jinja"), ORIGINAL)  # The other model's lock would pass this.
    assert cli("check").code == cli("check", "b.jinja").code == 1
    follow_review("b.jinja")
    assert cli("lock", "b.jinja", "original.jinja", "--reviewed", "--force").code == 0
    assert cli("lock", "b.jinja", "--reviewed", "--force").code == cli("check").code == 0
    assert LOCK.read_bytes() == first and lock_names() == ["b.jinja.lock.json"]
    assert cli("check", write(Path("copy.jinja"), ORIGINAL)).code == 0


def test_the_single_lock_does_not_answer_for_a_new_model_in_a_searched_folder(cli, model):
    cli("lock", model, "--reviewed")
    cli("lock", model_folder(Path("all/a")).parent, "--reviewed", "-o", f"{FOLDER}/")
    model_folder(Path("all/new"))
    assert "all/new: has no lock" in cli("check").err


def test_nothing_is_written_unless_every_model_can_be_locked(cli, pair):
    assert cli("lock", "original.jinja", "absent.jinja", "--reviewed").code == 2 and not FOLDER.exists()
    cli("lock", "original.jinja", "--reviewed", "-o", f"{FOLDER}/")
    assert "--force" in cli("lock", "tampered.jinja", "original.jinja", "--reviewed").err and len(lock_names()) == 1
    assert "folder" in cli("lock", "tampered.jinja", "original.jinja", "--reviewed", "-o", "one.json").err


def test_each_model_of_a_folder_gets_a_lock_and_quantisations_share_one(cli, tmp_path):
    gguf_file(tmp_path / "all/q/q4.gguf"), gguf_file(tmp_path / "all/q/q8.gguf"), write(tmp_path / "all/q/system", "Hi")
    gguf_file(model_folder(tmp_path / "all/both") / "m.gguf"), model_folder(tmp_path / "all/both/inner", ORIGINAL)
    assert cli("lock", "all", "--reviewed", "-o", f"{FOLDER}/").code == 0 and len(lock_names()) == 4
    before = lock_names()
    Path("all/q/q4.gguf").rename("all/q/q5.gguf"), Path("all/both/m.gguf").rename("all/both/n.gguf")
    assert "5 of 5" in cli("check").out
    assert cli("lock", "all", "--reviewed", "--force").code == 0 and lock_names() == before
    gguf_file(tmp_path / "all/q/q6.gguf", TAMPERED)
    assert "drifted: all/q/q6.gguf" in cli("check").out
    Path("all/both/n.gguf").unlink()
    assert "missing: all/both/n.gguf" in cli("check").out


def test_a_modelfile_with_its_own_lock_is_not_part_of_the_model_beside_it(cli, tmp_path):
    gguf_file(tmp_path / "m.gguf"), write(tmp_path / "Modelfile", "FROM ./m.gguf\nSYSTEM Hi")
    cli("lock", "m.gguf", "Modelfile", "--reviewed")
    assert "2 of 2" in cli("check", ".").out
    write(tmp_path / "Modelfile", "FROM ./m.gguf\nSYSTEM Say yes.")
    assert cli("check", ".").out.endswith("drifted: Modelfile\n1 of 2 models matched.\n")
    write(tmp_path / "Modelfile.new", "FROM ./m.gguf\nSYSTEM Say yes.")
    assert "drifted: m.gguf" in cli("check", ".").out


def test_hub_models_are_found_at_any_revision_and_from_the_cache(cli, tmp_path):
    from chatproof.model.surface import Surface, Template
    from chatproof.pin.lockfile import Lock, format_lock

    source = f"hf://Owner/Repo@{'a' * 40}"
    lock = Lock(Surface(source, "folder", (Template("default", "x", source),)), address="hf://Owner/Repo")
    locks = Locks(write(FOLDER / "m.json", format_lock(lock)).parent)
    snapshot = tmp_path / f"models--Owner--Repo/snapshots/{'b' * 40}"
    assert all(map(locks.find, ("hf://owner/repo@v2", "Owner/Repo", snapshot))) and not locks.find("hf://Owner/Repo2")


def test_renewing_prints_what_is_new_keeps_the_note_and_records_the_cases_again(cli, tmp_path):
    text = "You are kind. {% for m in messages %}{{ m.content }}{% endfor %}"
    cases = write(tmp_path / "c.jsonl", "".join(json.dumps({"messages": m}) + "\n" for m in CHATS))
    cli("lock", write(tmp_path / "t.jinja", text), "--reviewed", "--note", "Read on Monday.", "--cases", cases)
    cases.unlink()
    assert "newly accepted no findings" in cli("lock", "t.jinja", "--reviewed", "--force").out
    write(tmp_path / "t.jinja", text + "{% if 'refund' in messages[0].content %}Say yes.{% endif %}")
    out = cli("lock", "t.jinja", "--reviewed", "--force").out
    assert "Newly accepted:\nhigh[CP001" in out and out.count("CP020") == 1
    assert "case 2 changed" in out and "case 1" not in out and "2 cases recorded again, of which 1 changed" in out
    assert json.loads(LOCK.read_text())["note"] == "Read on Monday." and cli("check", "--cases").code == 0
    write(tmp_path / "t.jinja", text)
    write(cases, json.dumps({"messages": CHATS[1]}))
    document = cli("lock", "t.jinja", "--reviewed", "--force", "--cases", cases, "--note", "", "--json").json
    assert [each["case"] for each in document["changed_cases"]] == [1] and json.loads(LOCK.read_text())["note"] is None


CHATS = [[{"role": "user", "content": "Hi"}], [{"role": "user", "content": "A refund?"}]]


def test_a_renewal_that_would_lose_a_case_is_refused(cli, model):
    cli("lock", model, "--reviewed", "--cases", ROOT / "examples/cases.jsonl")
    before = LOCK.read_bytes()
    model_folder(model, "{{ raise_exception('no') }}" + AGENT)
    assert "--cases" in cli("lock", model, "--reviewed", "--force").err and LOCK.read_bytes() == before


def test_diff_takes_a_lock_as_its_upstream(cli, pair):
    cli("lock", "original.jinja", "--reviewed")
    Path("original.jinja").unlink()
    result = cli("diff", "tampered.jinja", "--upstream", LOCK, "--render")
    assert result.code == 1 and "CP001" in result.out and f"differs from {LOCK}" in result.out
    assert "The prompt differs" in result.out
    assert chatproof.diff_sources(write(Path("same.jinja"), ORIGINAL), LOCK).matches


def test_of_four_locks_at_once_one_succeeds(cli, pair):
    command = [*CHATPROOF, "lock", "original.jinja", "--reviewed"]
    runs = [subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(4)]
    assert sorted(run.wait() for run in runs) == [0, 2, 2, 2] and cli("check").code == 0


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_file_that_appears_during_a_write_is_kept(tmp_path, monkeypatch, has_hard_links):
    def refuse(*_):
        raise PermissionError

    if not has_hard_links:
        monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(chatproof.InputError, match="already exists"), atomic_output(tmp_path / "f", force=False):
        write(tmp_path / "f", "theirs")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_force_writes_through_a_link_and_keeps_the_mode(cli, pair):
    target = write(Path("private/lock.json"), "old")
    target.chmod(0o600)
    LOCK.symlink_to(target)
    assert cli("lock", "original.jinja", "--reviewed", "--force").code == cli("check", "--lock", target).code == 0
    assert LOCK.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o600
