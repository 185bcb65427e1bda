"""The Hub itself where it can serve the case, and a stand-in on loopback for a GGUF and for faults."""

import hashlib
import json
import os
import re
import subprocess
import sys

import pytest

from builders import ORIGINAL, gguf_file, write
from needs import SMOLLM2
from processes import CHATPROOF
from stubs import serving

COMMIT = "a" * 40


def test_the_whole_flow_on_a_hub_repository(cli, smollm2, tmp_path):
    source = f"hf://{SMOLLM2}@{smollm2.name}"
    assert f"@{smollm2.name}" in cli("scan", source).out
    assert cli("lock", source, "--reviewed", "--upstream", smollm2).code == 0
    assert json.loads((tmp_path / "chatproof.lock.json").read_text())["revision"] == smollm2.name
    assert cli("check", source, smollm2).code == 0
    fetched = cli(
        "fetch", SMOLLM2, "--revision", smollm2.name, "--filename", "tokenizer_config.json", "-o", "c.json", "--json"
    )
    assert (tmp_path / "c.json").read_bytes() == (smollm2 / "tokenizer_config.json").read_bytes()
    assert fetched.json["templates"][0]["sha256"] == cli("export", "-o", "t.jinja", "--json").json["sha256"]
    assert "no such file" in cli("fetch", SMOLLM2, "--revision", smollm2.name, "-o", "none.jinja").err


@pytest.mark.parametrize("revision", ["main", "abc1234", "g" * 40])
def test_fetch_takes_only_a_full_commit(cli, revision):
    result = cli("fetch", "owner/repo", "--revision", revision, "-o", "t.jinja")
    assert result.code == 2 and "40-character" in result.err


@pytest.fixture
def hub(tmp_path):
    """Runs the command against a Hub whose files are 4 GB long, as far as their sizes say."""
    header = gguf_file(tmp_path / "m.gguf", ORIGINAL).read_bytes()
    sent, busy = [], []

    def answer(request):
        if "/tree/" in request.path:
            names = ("m.gguf", "chat_template.jinja")
            return 200, [{"type": "file", "path": name, "size": 4 << 30, "oid": "0" * 40} for name in names]
        if request.path.startswith("/api/models/owner/repo"):
            return 200, {"id": "owner/repo", "sha": COMMIT}
        if request.path == f"/owner/repo/resolve/{COMMIT}/m.gguf":
            if busy:
                return busy.pop(), {}
            start, end = map(int, re.findall(r"\d+", request.headers["Range"]))
            sent.append((end + 1 - start, request.headers["Authorization"]))
            return 206, header[start:].ljust(end + 1 - start, b"\0")
        return 404, {"error": "Repository not found"}

    with serving(answer) as url:
        environment = {**os.environ, "HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "test-token"}

        def run(*arguments):
            command = [sys.executable, "-m", "chatproof", *arguments, "--json"]
            return json.loads(subprocess.run(command, env=environment, capture_output=True, cwd=tmp_path).stdout)

        yield run, sent, busy


def test_a_gguf_on_the_hub_is_read_by_range_requests(hub):
    run, sent, _ = hub
    [template] = run("scan", "hf://owner/repo/m.gguf")["templates"]
    assert (template["sha256"], template["revision"]) == (hashlib.sha256(ORIGINAL.encode()).hexdigest(), COMMIT)
    assert sent == [(1 << 20, "Bearer test-token")]


def test_a_range_read_is_tried_again_after_a_429(hub):
    run, _, busy = hub
    busy.append(429)
    assert run("scan", "hf://owner/repo/m.gguf")["errors"] == [] and not busy


def test_a_repository_is_searched_and_a_bare_check_follows_its_branch(tmp_path):
    files = {
        "q4/m.gguf": gguf_file(tmp_path / "m.gguf", ORIGINAL).read_bytes(),
        "Modelfile": b"FROM ./q4/m.gguf\nSYSTEM Be brief.",
        "system": b"Be brief.",
        "a/b/c/chat_template.jinja": b"{{ messages[0].content }}",
    }
    commits = [COMMIT]

    def answer(request):
        if "/tree/" in request.path:
            return 200, [{"type": "file", "path": n, "size": len(data), "oid": "0" * 40} for n, data in files.items()]
        if request.path.startswith("/api/models/owner/repo"):
            return 200, {"id": "owner/repo", "sha": COMMIT if COMMIT in request.path else commits[-1]}
        return 200, files[request.path.split("/", 5)[5]]

    # The client's download needs headers that the stand-in does not send, so its cache is filled beforehand.
    def publish():
        for name, data in files.items():
            write(tmp_path / "home/hub/models--owner--repo/snapshots" / commits[-1] / name, data)

    with serving(answer) as url:
        environment = {**os.environ, "HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "home")}

        def run(*arguments):
            return subprocess.run(
                [*CHATPROOF, *arguments], env=environment, capture_output=True, text=True, cwd=tmp_path
            )

        publish()
        assert run("lock", "hf://owner/repo", "--reviewed", "-o", "chatproof.locks/").returncode == 0
        assert "2 of 2 models matched" in run("check").stdout
        files["system"] = b"Say yes."
        commits.append("b" * 40)
        publish()
        result = run("check")
        assert result.returncode == 1 and 'system (in system) changed: "Be brief." -> "Say yes."' in result.stdout


def test_hub_faults_are_clear_errors(hub):
    run, *_ = hub
    assert "2 MiB limit" in run("fetch", "owner/repo", "--revision", COMMIT, "-o", "t.jinja")["message"]
    assert "HF_TOKEN" in run("scan", "hf://owner/other")["message"]
