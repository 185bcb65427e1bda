"""The Hub itself where it can serve the case, and a stand-in on loopback for a GGUF and for faults."""

import hashlib
import json
import os
import re
import subprocess
import sys

import pytest

from builders import ORIGINAL, gguf_file
from needs import SMOLLM2
from stubs import serving

COMMIT = "a" * 40


def test_the_whole_flow_on_a_hub_repository(cli, smollm2, tmp_path):
    source = f"hf://{SMOLLM2}"
    assert f"@{smollm2.name}" in cli("scan", source).out
    assert cli("lock", source, "--reviewed", "--upstream", smollm2).code == 0
    assert json.loads((tmp_path / "chatproof.lock.json").read_text())["revision"] == smollm2.name
    assert cli("check", f"{source}@{smollm2.name}", smollm2).code == 0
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
    sent = []

    def answer(request):
        if "/tree/" in request.path:
            names = ("m.gguf", "chat_template.jinja")
            return 200, [{"type": "file", "path": name, "size": 4 << 30, "oid": "0" * 40} for name in names]
        if request.path.startswith("/api/models/owner/repo"):
            return 200, {"id": "owner/repo", "sha": COMMIT}
        if request.path == f"/owner/repo/resolve/{COMMIT}/m.gguf":
            start, end = map(int, re.findall(r"\d+", request.headers["Range"]))
            sent.append((end + 1 - start, request.headers["Authorization"]))
            return 206, header[start:].ljust(end + 1 - start, b"\0")
        return 404, {"error": "Repository not found"}

    with serving(answer) as url:
        environment = {**os.environ, "HF_ENDPOINT": url, "HF_HOME": str(tmp_path / "home"), "HF_TOKEN": "test-token"}

        def run(*arguments):
            command = [sys.executable, "-m", "chatproof", *arguments, "--json"]
            return json.loads(subprocess.run(command, env=environment, capture_output=True, cwd=tmp_path).stdout)

        yield run, sent


def test_a_gguf_on_the_hub_is_read_by_range_requests(hub):
    run, sent = hub
    [template] = run("scan", "hf://owner/repo/m.gguf")["templates"]
    assert (template["sha256"], template["revision"]) == (hashlib.sha256(ORIGINAL.encode()).hexdigest(), COMMIT)
    assert sent == [(1 << 20, "Bearer test-token")]


def test_hub_faults_are_clear_errors(hub):
    run, _ = hub
    assert "2 MiB limit" in run("fetch", "owner/repo", "--revision", COMMIT, "-o", "t.jinja")["message"]
    assert "HF_TOKEN" in run("scan", "hf://owner/other")["message"]
