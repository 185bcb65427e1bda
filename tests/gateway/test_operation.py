"""The gateway as a real process under faults and load, and in front of several models."""

import contextlib
import gzip
import json
import signal
import socket
import threading
import time
import types
import urllib.request

import anthropic
import ollama
import openai
import psutil
import pytest

import chatproof
from builders import AGENT, TAMPERED, gguf_file, model_folder, ollama_model, write
from conversations import user
from dialects import CHAT, GENERATE, MESSAGES, OLLAMA_CHAT, RESPONSES, ROUTES, events, is_lines, on_the_wire, question
from processes import eventually, gateway, http
from stubs import Stream, serving

pytestmark = pytest.mark.xdist_group("gateway operation")
END = "<|im_end|>"
# Its work grows with the square of the number of messages.
SLOW = "{% for a in messages %}{% for b in messages %}{% if b.role == 'tool' %}{% endif %}{% endfor %}{% endfor %}" + AGENT  # fmt: skip
# Always goes to a worker.
LARGE = "a" * (2 << 20)
ENDLESS = {"messages": [user("a")] * 25_000}


@contextlib.contextmanager
def started(folder, *flags, template=AGENT):
    rig = types.SimpleNamespace(model=model_folder(folder / "model", template), lock=folder / "lock", seen=[])
    rig.template, rig.reply = template, lambda _: {}
    chatproof.lock_source(rig.model, rig.lock, reviewed=True)

    def answer(request):
        if request.path == "/props":
            return 200, {"chat_template": rig.template.removesuffix("\n")}
        rig.seen.append(request)
        return 200, rig.reply(request.path)

    with serving(answer) as upstream, gateway(rig.model, rig.lock, upstream, *flags) as rig.gateway:
        rig.url = rig.gateway.url
        yield rig


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    flags = ["--max-body", 1 << 20, "--max-in-flight", 2 << 20, "--check-interval", 600]
    with started(tmp_path_factory.mktemp("operation"), *flags) as rig:
        yield rig
        assert "Traceback" not in rig.gateway.log


def begin(url, body, missing=0):
    """A connection that has sent a request, apart from its last bytes."""
    connection = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body) + missing}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def busy_workers(rig):
    busy = 0
    for child in psutil.Process(rig.gateway.process.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):  # A worker whose client has left is killed.
            busy += child.cpu_percent(0.1) > 0
    return busy


def test_headers_for_keys_versions_and_tracing_are_passed_on(rig):
    passed = {"X-Api-Key": "k", "anthropic-version": "2023-06-01", "X-Request-Id": "7", "traceparent": "00-a-b-01"}
    reply_headers = http(rig.url + MESSAGES + "?beta=true", question(MESSAGES, "a"), **passed, **{"X-Other": "a"})[2]
    assert {name: rig.seen[-1].headers[name] for name in passed} == passed and "X-Other" not in rig.seen[-1].headers
    assert (rig.seen[-1].path, reply_headers["X-Request-Id"]) == (MESSAGES, "7")


def test_a_header_that_is_not_text_is_left_out(rig):
    assert http(rig.url + CHAT, question(CHAT, "a"), baggage="\xff")[0] == 200 and "baggage" not in rig.seen[-1].headers


def stream_with(route, url):
    if route == MESSAGES:
        client = anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0)
        return lambda text: list(client.messages.create(**question(route, text), max_tokens=1, stream=True))
    if is_lines(route):
        client = ollama.Client(host=url)
        return lambda text: list((client.generate if route == GENERATE else client.chat)(**question(route, text), stream=True))  # fmt: skip
    client = openai.OpenAI(base_url=url + "/v1", api_key="unused", max_retries=0)
    create = client.responses.create if route == RESPONSES else client.chat.completions.create
    return lambda text: list(create(**question(route, text), stream=True))


@pytest.mark.parametrize("text", ["a", END])
@pytest.mark.parametrize("route", ROUTES)
def test_each_sdk_raises_when_the_upstream_dies_in_mid_stream(rig, route, text):
    def chunks():
        first = events(route, "content", ["a"])[0]
        first.get("message", {})["role"] = "assistant"
        yield on_the_wire(route, [first]).removesuffix(b"data: [DONE]\n\n")
        raise ConnectionError

    rig.reply = lambda _: Stream(chunks(), "application/x-ndjson" if is_lines(route) else "text/event-stream")
    with pytest.raises((openai.APIError, anthropic.APIError, ollama.ResponseError), match="mid-reply"):
        stream_with(route, rig.url)(text)
    rig.reply = lambda _: {}


def test_errors_have_each_dialects_own_shape(rig):
    assert http(rig.url + RESPONSES, {})[1]["error"].keys() == {"message", "type", "param", "code"}
    for route, kind in ((MESSAGES, "invalid_request_error"), (MESSAGES + "/batches", "not_found_error")):
        reply = http(rig.url + route, {})[1]
        assert (reply["type"], reply["error"]["type"]) == ("error", kind)
    assert "does not accept" in http(rig.url + OLLAMA_CHAT, {"a": 1})[1]["error"]


def test_a_compressed_body(rig):
    body, encoding = gzip.compress(json.dumps(question(CHAT, "a")).encode()), {"Content-Encoding": "gzip"}
    assert http(rig.url + CHAT, body, **encoding)[0] == 200
    assert http(rig.url + CHAT, body[:12] + b"\xff" * 40, **encoding)[0] == 400
    assert http(rig.url + CHAT, gzip.compress(b" " * (50 << 20)), **encoding)[0] == 413
    assert "Traceback" not in rig.gateway.log


def test_bodies_in_flight_have_a_total_bound(rig):
    request = question(CHAT, "a" * 20_000)

    def is_turned_away():
        with begin(rig.url, b" " * ((1 << 20) - 1), 1), begin(rig.url, b" " * ((1 << 20) - 1), 1):
            time.sleep(0.3)  # Nothing shows when the gateway has read them.
            status, _, headers = http(rig.url + CHAT, request)
            return status == 503 and headers["Retry-After"] and http(rig.url + "/health")[1]["status"] == "saturated"

    eventually(is_turned_away)
    eventually(lambda: http(rig.url + CHAT, request)[0] == 200)


def test_guarding_stops_when_its_client_leaves_and_holds_up_nobody(tmp_path):
    with started(tmp_path, "--guard-timeout", 600, template=SLOW) as rig:
        with begin(rig.url, json.dumps(ENDLESS).encode()), begin(rig.url, json.dumps(ENDLESS).encode()):
            eventually(lambda: busy_workers(rig) >= 2)
            assert [http(rig.url + CHAT, question(CHAT, text))[0] for text in ("a", LARGE)] == [200, 200]
        eventually(lambda: not busy_workers(rig))
        assert sum(seen.path == CHAT for seen in rig.seen) == 2 and "Traceback" not in rig.gateway.log


def test_guarding_has_a_deadline_and_a_dead_worker_is_replaced(tmp_path):
    with started(tmp_path, "--guard-timeout", 2, template=SLOW) as rig:
        status, reply, _ = http(rig.url + CHAT, ENDLESS)
        assert (status, reply["error"]["code"]) == (503, "guard_timeout")
        eventually(lambda: not busy_workers(rig))
        eventually(lambda: http(rig.url + CHAT, question(CHAT, LARGE))[0] == 200)
        for child in psutil.Process(rig.gateway.process.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if "spawn_main" in " ".join(child.cmdline()):
                    child.kill()
        eventually(lambda: http(rig.url + CHAT, question(CHAT, LARGE))[0] == 200)


def test_sigterm_ends_a_stream_with_an_error_event_and_leaves_no_process(tmp_path):
    done = threading.Event()

    def chunks():
        yield b'data: {"choices": []}\n\n'
        done.wait(60)

    with started(tmp_path, "--guard-timeout", 600, template=SLOW) as rig:
        rig.reply = lambda _: chunks()
        request = urllib.request.Request(rig.url + CHAT, json.dumps(question(CHAT, "a")).encode())
        with (
            urllib.request.urlopen(request, timeout=60) as stream,
            begin(rig.url, json.dumps(ENDLESS).encode()) as slow,
        ):
            eventually(lambda: busy_workers(rig))
            children = psutil.Process(rig.gateway.process.pid).children()
            rig.gateway.process.send_signal(signal.SIGTERM)
            assert b'"code": "shutting_down"' in stream.read() and b" 503 " in slow.recv(100)
        done.set()
        assert rig.gateway.process.wait(30) == 0 and "Traceback" not in rig.gateway.log
        eventually(lambda: all(not child.is_running() or child.status() == psutil.STATUS_ZOMBIE for child in children))


def test_a_renewed_lock_is_taken_up_with_its_new_markers(tmp_path):
    with started(tmp_path, "--check-interval", 0.2) as rig:
        assert http(rig.url + CHAT, question(CHAT, "<new>" + LARGE))[2]["X-Chatproof-Changed"] is None
        rig.template = AGENT + "{{ '' }}"
        model_folder(rig.model, rig.template, added_tokens_decoder={"269": {"content": "<new>", "special": True}})
        eventually(lambda: http(rig.url + CHAT, question(CHAT, "a"))[0] == 503)
        chatproof.lock_source(rig.model, rig.lock, reviewed=True, force=True)
        eventually(lambda: http(rig.url + "/health")[0] == 200)
        for padding in ("", LARGE):
            assert http(rig.url + CHAT, question(CHAT, "<new>" + padding))[2]["X-Chatproof-Changed"]


def test_locks_are_routed_by_name_where_the_upstream_hides_its_templates(tmp_path):
    (locks := tmp_path / "locks").mkdir()
    model_folder(tmp_path / "a")
    model_folder(tmp_path / "b", added_tokens_decoder={"269": {"content": "<new>", "special": True}})
    for name in "ab":
        chatproof.lock_source(tmp_path / name, locks / f"{name}.json", reviewed=True)
    with (
        serving(lambda request: (200 if request.path == CHAT else 404, {})) as upstream,
        gateway(None, locks, upstream) as guarded,
    ):
        replies = [http(guarded.url + CHAT, question(CHAT, "<new>", model=name)) for name in "abc"]
    assert [(reply[0], reply[2]["X-Chatproof-Changed"]) for reply in replies] == [(200, None), (200, "1"), (404, None)]


@pytest.fixture
def several(tmp_path, monkeypatch):
    """A scripted Ollama with two locked models, one that is not locked, and one that it cannot show."""
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    rig = types.SimpleNamespace(locks=tmp_path / "locks", shown=dict.fromkeys(("a", "b", "unlocked"), AGENT))
    rig.locks.mkdir()
    for name in "ab":
        ollama_model(tmp_path / "store", name, gguf_file(tmp_path / "m.gguf"))
        chatproof.lock_source(f"ollama:{name}", rig.locks / f"{name}.json", reviewed=True)

    def answer(request):
        names = [f"{name}:latest" for name in ("broken", *rig.shown)]
        if request.path == "/api/show":
            template = rig.shown.get(json.loads(request.body)["model"].removesuffix(":latest"))
            return (200, {"template": template}) if template else (500, {})
        lists = {
            "/api/tags": {"models": [{"name": n} for n in names]},
            "/v1/models": {"data": [{"id": n} for n in names]},
        }
        return (404, {}) if request.path == "/props" else (200, lists.get(request.path, {}))

    with serving(answer) as rig.upstream:
        yield rig


def statuses(url, route=CHAT):
    return [http(url + route, question(CHAT, "a", model=name))[0] for name in ("a", "b:latest", "unlocked", "broken")]


def test_a_folder_of_locks(several):
    flags = ["--check-interval", 0.2, "--allow-route", "/v1/completions", "--allow-origin", "https://ui.example.test"]
    with gateway(None, several.locks, several.upstream, *flags) as guarded:
        url = guarded.url
        assert statuses(url) == statuses(url, "/v1/completions") == statuses(url, "/api/show") == [200, 200, 404, 404]
        for body in ({"model": "a", "MODEL": "unlocked"}, {"model": "a", "name": "unlocked"}, {}, b"model=unlocked"):
            assert http(url + "/v1/completions", body)[0] in (400, 404)
        assert [model["id"] for model in http(url + "/v1/models")[1]["data"]] == ["a:latest", "b:latest"]
        origins = ("https://ui.example.test", "https://other.example.test")
        assert [http(url + "/api/tags", Origin=origin)[0] for origin in origins] == [200, 403]

        several.shown["a"] = TAMPERED
        eventually(lambda: statuses(url) == statuses(url, "/v1/completions") == [503, 200, 404, 404])
        assert http(url + "/api/tags")[1] == {"models": [{"name": "b:latest"}]}
        assert http(url + "/health")[1]["status"] == "degraded" and "chatproof_drift 1.0" in http(url + "/metrics")[1]

        several.shown["a"] = AGENT
        write(several.locks / "b.json", "{")
        eventually(lambda: statuses(url) == [200, 503, 404, 404])
        (several.locks / "b.json").unlink()
        eventually(lambda: statuses(url) == [200, 404, 404, 404])


def test_each_spelling_that_ollama_takes_reaches_the_model_and_counts_under_one_name(several):
    with gateway(None, several.locks, several.upstream) as guarded:
        for name in ("a", "a:latest", "A", "library/a", "registry.ollama.ai/library/a:latest"):
            assert http(guarded.url + CHAT, question(CHAT, "a", model=name))[0] == 200
            assert http(f"{guarded.url}/v1/models/{name}")[1] == {"id": "a:latest"}
        for name in ("a:other", "other/a", "UNLOCKED"):
            assert http(guarded.url + CHAT, question(CHAT, "a", model=name))[0] == 404
        assert 'chatproof_requests_total{model="a",outcome="unchanged"} 5' in http(guarded.url + "/metrics")[1]


def test_the_locks_of_other_stores_do_not_stand_in_ollamas_way(several, cli, tmp_path, monkeypatch):
    """`lock --installed` makes such a folder."""
    chatproof.lock_source(model_folder(tmp_path / "cached"), several.locks / "cached.json", reviewed=True)
    model_folder(tmp_path / "cached", TAMPERED)
    with gateway(None, several.locks, several.upstream) as guarded:
        assert http(guarded.url + "/health")[1]["status"] == "ok" and statuses(guarded.url) == [200, 200, 404, 404]
    started = []
    monkeypatch.setattr("chatproof.gateway.server.run_gateway", lambda settings, _: started.append(settings.upstream))
    assert cli("serve", "--lock", several.locks).code == 0 and started == ["http://127.0.0.1:11434"]
    assert "--upstream" in cli("serve", tmp_path / "cached", "--lock", several.locks).err


def test_with_one_lock_a_model_that_ollama_cannot_show_hides_no_other(several):
    several.shown["unlocked"] = TAMPERED
    with gateway("ollama:a", several.locks, several.upstream) as guarded:
        assert statuses(guarded.url) == [200, 200, 404, 404]


def test_an_embedding_model_is_served_for_embeddings_only(several):
    with gateway("ollama:a", several.locks, several.upstream, "--allow-embedding-model", "broken") as guarded:
        requests = [{"model": name, "input": "a"} for name in ("a", "broken", "other")]
        for route in ("/v1/embeddings", "/api/embed"):
            assert [http(guarded.url + route, request)[0] for request in requests] == [200, 200, 404]
        assert "--allow-embedding-model" in http(guarded.url + "/api/embed", requests[-1])[1]["error"]
        assert (
            statuses(guarded.url)[-1] == 404
            and {"name": "broken:latest"} in http(guarded.url + "/api/tags")[1]["models"]
        )


def test_it_starts_unless_every_model_has_drifted(several, cli):
    several.shown["a"] = TAMPERED
    with gateway(None, several.locks, several.upstream) as guarded:
        assert statuses(guarded.url) == [503, 200, 404, 404]
    several.shown["b"] = TAMPERED
    assert cli("serve", "--lock", several.locks, "--upstream", several.upstream, "--port", 0).code == 1
