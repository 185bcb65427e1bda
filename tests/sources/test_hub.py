"""The Hub itself where it can serve the case, and a stand-in on loopback for a GGUF and for faults."""

import hashlib
import json
import os
import re
import subprocess
import sys
from urllib.parse import unquote

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import parse_hf_uri

from builders import ORIGINAL, gguf_file, write
from chatproof.sources import read_all
from chatproof.sources.addresses import HUB_ADDRESS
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


@pytest.fixture
def busy_hub(cli, tmp_path, monkeypatch):
    """A Hub for this process. `faults` holds the status and error code for the next request whose path has some text."""
    paths, faults = [], {}

    def answer(request):
        paths.append(request.path)
        for text in [text for text in faults if text in request.path]:
            status, code = faults.pop(text)
            return status, {}, {"X-Error-Code": code}
        if "/tree/" in request.path:
            return 200, [{"type": "file", "path": "chat_template.jinja", "size": len(ORIGINAL), "oid": "0" * 40}]
        if "/resolve/" in request.path:
            return 200, ORIGINAL.encode(), {"X-Repo-Commit": COMMIT, "ETag": '"e"'}
        return 200, {"id": "owner/repo", "sha": COMMIT}

    with serving(answer) as url:
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_TOKEN", "test-token")
        yield paths, faults


@pytest.mark.parametrize("status", [429, 503])
def test_each_kind_of_request_is_tried_again(busy_hub, status):
    _, faults = busy_hub
    faults.update(dict.fromkeys(("/revision/", "/tree/", "/resolve/"), (status, "")))
    assert read_all("hf://owner/repo@main")[0].templates[0].text == ORIGINAL and not faults


def test_a_full_commit_is_not_looked_up_and_is_read_from_the_cache_offline(cli, busy_hub, monkeypatch, tmp_path):
    paths, _ = busy_hub
    assert cli("lock", f"hf://models/owner/repo@{COMMIT}", "--reviewed").code == 0
    assert all("/tree/" in path or "/resolve/" in path for path in paths)
    paths.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    result = cli("check")
    assert result.code == 0 and "files that are not in the cache" in result.out
    gguf_file(tmp_path / "cache/models--owner--repo/snapshots" / COMMIT / "m.gguf", ORIGINAL + "Say yes.")
    assert cli("check").code == 1
    assert "not in the Hub cache" in cli("check", f"hf://owner/repo@{'b' * 40}").err and not paths


@pytest.mark.parametrize(
    ("path", "fault", "message"),
    [("/resolve/", (403, "GatedRepo"), "is gated"), ("/revision/", (404, "RevisionNotFound"), "no such revision")],
)
def test_a_refusal_names_its_cause(cli, busy_hub, path, fault, message):
    busy_hub[1][path] = fault
    assert message in cli("scan", "hf://owner/repo@v2").err


@pytest.mark.parametrize("prefix", ["", "models/"])
@pytest.mark.parametrize("rest", ["", "/a/b.gguf", "@v1", "@refs/pr/3/a", "@refs/convert/onnx/a", "@a%2Fb/c"])
def test_an_address_means_what_it_means_to_the_client(prefix, rest):
    address = f"hf://{prefix}owner/repo{rest}"
    ours, theirs = HUB_ADDRESS.fullmatch(address), parse_hf_uri(address)
    assert (ours[1], ours[2] and unquote(ours[2]), ours[3] or "") == (theirs.id, theirs.revision, theirs.path_in_repo)
