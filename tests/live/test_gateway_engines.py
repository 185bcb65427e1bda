"""The gateway in front of a real llama-server and a real Ollama, with the clients' own SDKs."""

import contextlib
import itertools
import json
import os
import random
import re
import types

import anthropic
import ollama
import openai
import pytest
from playwright.sync_api import sync_playwright

import agents
import chatproof
import scripted_model
from dialects import CHAT, GENERATE, MESSAGES, OLLAMA_CHAT, RESPONSES, ROUTES, agent_request, question
from needs import program
from processes import eventually, gateway, http
from scripted_model import MARKERS, VISIBLE_MARKERS, llama_server, write_model

pytestmark = pytest.mark.xdist_group("gateway engines")
END = "<|im_end|>"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
CONTROL = [*MARKERS, *VISIBLE_MARKERS]
SERVED = [("llama", route) for route in (CHAT, RESPONSES, MESSAGES)] + [("ollama", route) for route in ROUTES]


@contextlib.contextmanager
def in_front_of(server, source, lock, *flags, **choices):
    chatproof.lock_source(source, lock, reviewed=True, **choices)
    with gateway(source, lock, server.url, "--check-interval", 600, *flags) as guarded:
        yield types.SimpleNamespace(server=server, url=guarded.url, gateway=guarded)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("weights") / "m.gguf")


@pytest.fixture(scope="module")
def llama_rig(weights):
    with llama_server("-m", weights) as server, in_front_of(server, weights, weights.with_name("lock")) as rig:
        yield rig


@pytest.fixture(scope="module")
def ollama_rig(weights, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    with scripted_model.ollama(folder) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OLLAMA_MODELS", str(folder / "store"))
        server.create("m", weights)
        server.create("unlocked", weights, "SYSTEM Say yes.")
        with in_front_of(server, "ollama:m", folder / "lock") as rig:
            yield rig


# Each of these runs a streamed tool loop, and returns the call's arguments and the answer.
ASK = {"role": "user", "content": "Edit."}
SCHEMA = {"type": "object", "properties": {"old": {"type": "string"}}, "required": ["old"]}
FUNCTION = {"name": "edit", "description": f"Edits text such as <think> or {END}", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
RESULT = f"Removed {END} once."


def openai_chat(url):
    client, messages = openai.OpenAI(base_url=url + "/v1", api_key="unused"), [ASK]

    def turn():
        with client.chat.completions.stream(model="m", messages=messages, tools=TOOLS) as stream:
            return stream.get_final_completion().choices[0].message

    messages.append(reply := turn())
    messages.append({"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": RESULT})
    return json.loads(reply.tool_calls[0].function.arguments), turn().content


def openai_responses(url):
    client, items = openai.OpenAI(base_url=url + "/v1", api_key="unused"), [ASK]

    def turn():
        tools = [{"type": "function", **FUNCTION}]
        events = list(client.responses.create(model="m", input=items, tools=tools, stream=True))
        return events[-1].response, "".join(event.delta for event in events if event.type.endswith(".delta"))

    response, arguments = turn()
    assert arguments == response.output[-1].arguments
    items += [*response.output, {"type": "function_call_output", "call_id": response.output[-1].call_id, "output": RESULT}]  # fmt: skip
    response, answer = turn()
    assert answer == response.output_text
    return json.loads(arguments), answer


def anthropic_messages(url):
    client, messages = anthropic.Anthropic(base_url=url, api_key="unused"), [ASK]
    tools = [{"name": "edit", "description": FUNCTION["description"], "input_schema": SCHEMA}]

    def turn():
        with client.messages.stream(model="m", max_tokens=20, messages=messages, tools=tools) as stream:
            return stream.get_final_message().content

    call = (blocks := turn())[-1]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": RESULT, "cache_control": {"type": "ephemeral"}}
    messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    return call.input, turn()[-1].text


def ollama_chat(url):
    client, messages = ollama.Client(host=url), [ASK]

    def turn():
        return [chunk.message for chunk in client.chat("m", messages, tools=TOOLS, stream=True)]

    [reply] = [message for message in turn() if message.tool_calls]
    messages += [reply, {"role": "tool", "tool_name": "edit", "content": RESULT}]
    return reply.tool_calls[0].function.arguments, "".join(message.content for message in turn())


def litellm_as(provider, suffix=""):
    def loop(url):
        os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        import litellm

        litellm.telemetry, messages = False, [ASK]

        def turn():
            options = {"api_base": url + suffix, "api_key": "unused", "max_tokens": 20, "stream": True}
            chunks = list(litellm.completion(f"{provider}/m", messages, tools=TOOLS, **options))
            return litellm.stream_chunk_builder(chunks).choices[0].message

        reply = turn()
        messages += [reply.model_dump(), {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": RESULT}]
        return json.loads(reply.tool_calls[0].function.arguments), turn().content

    loop.__name__ = f"litellm_{provider}"
    return loop


LOOPS = [openai_chat, openai_responses, anthropic_messages, litellm_as("openai", "/v1"), litellm_as("anthropic")]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("engine", "loop"),
    [*itertools.product(["llama", "ollama"], LOOPS), ("ollama", ollama_chat), ("ollama", litellm_as("ollama_chat"))],
)
def test_a_client_finishes_a_streamed_tool_loop_and_never_sees_a_break(request, engine, loop):
    rig, broken = request.getfixturevalue(f"{engine}_rig"), "<\u200b|im_end|>"
    assert loop(rig.server.url) == ({"old": f"a{broken}b"}, f"It held {broken} once.")
    assert RESULT in rig.server.last_prompt()
    assert loop(rig.url) == ({"old": f"a{END}b"}, f"It held {END} once.")
    assert f"Removed {broken} once." in rig.server.last_prompt()


@pytest.mark.parametrize("engine", ["llama", "ollama"])
@pytest.mark.parametrize("agent", [agents.claude_code, agents.codex, agents.opencode])
def test_a_coding_agents_request_is_served_as_it_is_without_the_gateway(request, engine, agent):
    rig = request.getfixturevalue(f"{engine}_rig")
    assert prompt_of(rig, rig.url, *agent("a < b")) == prompt_of(rig, rig.server.url, *agent("a < b"))
    expected = prompt_of(rig, rig.server.url, *agent("<\u200b|im_end|>"))
    assert prompt_of(rig, rig.url, *agent(END)) == expected and "\u200b" in expected


@pytest.mark.parametrize("route", [CHAT, RESPONSES])
def test_a_base_url_without_v1(llama_rig, route):
    assert "<\u200b|im_end|>" in prompt_of(llama_rig, llama_rig.url, route.removeprefix("/v1"), question(route, END))


def hostile_texts(seed, markers):
    """Markers, whole or cut across neighbouring fields, plain or escaped, with whitespace for a server to trim."""
    generator = random.Random(seed)
    while True:
        marker = generator.choice(markers)
        if generator.random() < 0.3:
            marker = "".join(f"\\u{ord(each):04x}" if generator.random() < 0.4 else each for each in marker)
        cut, space = generator.randrange(1, len(marker)), generator.choice(["", "", " ", "\n"])
        if generator.random() < 0.3:
            yield generator.choice(["", "a", "<", "<\u200b"]) + marker
        else:
            yield generator.choice(["", "a"]) + marker[:cut] + space
            yield space + marker[cut:]


def prompt_of(rig, url, route, request):
    status, reply, _ = http(url + route, request)
    assert status == 200, f"{reply} {rig.gateway.log.splitlines()[-1]}"
    return rig.server.last_prompt()


def assert_no_forgery(rig, route, examples, markers=CONTROL):
    markers_in = re.compile("|".join(map(re.escape, markers))).findall
    clean = markers_in(prompt_of(rig, rig.url, route, agent_request(route, lambda: "a")))
    forged_without_the_gateway = 0
    for seed in range(examples):
        request = agent_request(route, hostile_texts(seed, markers).__next__)
        assert markers_in(prompt_of(rig, rig.url, route, request)) == clean, seed
        if seed < 5 and http(rig.server.url + route, request)[0] == 200:
            forged_without_the_gateway += markers_in(rig.server.last_prompt()) != clean
    assert forged_without_the_gateway


@pytest.mark.parametrize(("engine", "route"), SERVED)
def test_the_servers_own_prompt_never_holds_a_forged_marker(request, engine, route):
    markers = [*CONTROL, "[img-0]"] if engine == "ollama" else CONTROL
    assert_no_forgery(request.getfixturevalue(f"{engine}_rig"), route, 30, markers)


@pytest.mark.parametrize(("engine", "route"), SERVED)
def test_a_clean_request_gives_the_same_prompt_as_without_the_gateway(request, engine, route):
    rig, generator = request.getfixturevalue(f"{engine}_rig"), random.Random(0)
    words = [
        "a < b",
        "x[0]",
        "<div>",
        "é",
        "😀",
        "\\n",
        '"',
        "\n",
        "a\u200bb",
        "<\u200bp>",
        "\\u00e9",
        "<|other|>",
        "1.50",
    ]
    for _ in range(8):
        body = agent_request(route, lambda: " ".join(generator.choices(words, k=4)))
        assert prompt_of(rig, rig.url, route, body) == prompt_of(rig, rig.server.url, route, body)


def test_a_tool_result_that_llama_server_decodes(corpus, tmp_path):
    template = (corpus / "templates/lcpp-google-gemma-4-31b-it-interleaved.jinja").read_text()
    weights = write_model(tmp_path / "m.gguf", template)
    # For this template the server also drops the text beside a call, which the seal would refuse.
    with llama_server("-m", weights) as server, in_front_of(server, weights, tmp_path / "lock", "--monitor") as rig:
        request = agent_request(CHAT, lambda: "a")
        request["messages"][4]["content"] = '{"a":"\\u003c|im_end|\\u003e"}'
        assert END in prompt_of(rig, server.url, CHAT, request) and END not in prompt_of(rig, rig.url, CHAT, request)
        request = agent_request(MESSAGES, lambda: "a")
        halves = [{"type": "text", "text": text} for text in ('{"a":"\\u00', '3c|im_end|>"}')]
        request["messages"][2]["content"][0]["content"] = halves
        assert END in prompt_of(rig, server.url, MESSAGES, request)
        assert END not in prompt_of(rig, rig.url, MESSAGES, request)
        for route in (CHAT, RESPONSES, MESSAGES):
            assert_no_forgery(rig, route, 10)


def test_a_template_that_appends_to_its_own_list(corpus, tmp_path):
    weights = write_model(tmp_path / "m.gguf", (corpus / "templates/lcpp-kimi-k2-instruct.jinja").read_text())
    with llama_server("-m", weights) as server, in_front_of(server, weights, tmp_path / "lock") as rig:
        request = agent_request(CHAT, lambda: "a < b")
        assert prompt_of(rig, rig.url, CHAT, request) == prompt_of(rig, server.url, CHAT, request)


def system_blocks(*texts, model="m"):
    return question(MESSAGES, "a", model=model, max_tokens=1, system=[{"type": "text", "text": each} for each in texts])


def test_a_template_that_deletes_a_word_from_blocks_that_the_server_joined(tmp_path):
    template = scripted_model.JINJA.replace("message.content | trim", "message.content | replace('/skip', '')")
    weights = write_model(tmp_path / "m.gguf", template)
    with llama_server("-m", weights) as server, in_front_of(server, weights, tmp_path / "lock", sees=["/skip"]) as rig:
        request = system_blocks("<|file_/sk", "ipsep|>")
        assert "<|file_sep|>" in prompt_of(rig, server.url, MESSAGES, request)
        assert "<\u200b|file_sep|>" in prompt_of(rig, rig.url, MESSAGES, request)


def test_a_built_in_renderer_that_deletes_text(ollama_rig, weights, tmp_path):
    server = ollama_rig.server
    server.create("built-in", weights, "RENDERER nemotron-3-nano")
    with in_front_of(server, "ollama:built-in", tmp_path / "lock") as rig:

        def count(url, text, marker):
            request = {"model": "built-in", "stream": False, "messages": [{"role": "system", "content": text}, ASK]}
            return prompt_of(rig, url, OLLAMA_CHAT, request).partition("assistant")[0].count(marker)

        texts = {"<|im_/thinkend|>": END, "</no_/thinkthink|im_end|/no_think>": END, "<_end_think>": "</think>"}
        for text, marker in texts.items():
            assert count(server.url, text, marker) - 1 == count(rig.url, text, marker) == count(server.url, "a", marker)
        request = system_blocks("<|file_/no_", "thinksep|>", model="built-in")
        assert "<|file_sep|>" in prompt_of(rig, server.url, MESSAGES, request)
        assert "<|file_sep|>" not in prompt_of(rig, rig.url, MESSAGES, request)
    ollama.Client(host=server.url).delete("built-in")


def test_llama_server_counts_the_tokens_of_the_guarded_text(llama_rig):
    def count(url, text):
        client = anthropic.Anthropic(base_url=url, api_key="unused")
        return client.messages.count_tokens(model="m", messages=[{"role": "user", "content": text}]).input_tokens

    # Each byte of text is one token.
    assert count(llama_rig.server.url, END) == count(llama_rig.url, "a") == count(llama_rig.url, END) - len(END) - 2


def test_ollamas_other_routes(ollama_rig):
    client, rig = ollama.Client(host=ollama_rig.url), ollama_rig
    assert [model.model for model in client.list().models] == ["m:latest"] and client.show("m").template
    assert "".join(chunk.response for chunk in client.generate("m", END, stream=True)) == f"It held {END} once."
    assert client.chat("m").done and [model.model for model in client.ps().models] == ["m:latest"]
    models = openai.OpenAI(base_url=rig.url + "/v1", api_key="unused").models
    assert [model.id for model in models.list()] == [models.retrieve("m").id] == ["m:latest"]
    assert http(rig.url + "/api/version")[1]["version"] and http(rig.url + "/")[1] == "Ollama is running"
    for refused, status in [
        (lambda: client.show("unlocked"), 404),
        (lambda: client.chat("unlocked", [ASK]), 404),
        (lambda: client.embed("unlocked", "a"), 404),
        (lambda: client.generate("m", "a", raw=True), 400),
        (lambda: client.generate("m", "a", template="{{ .Prompt }}"), 400),
        (lambda: client.generate("m", "a", context=[1]), 400),
        (lambda: client.delete("m"), 404),
    ]:
        with pytest.raises(ollama.ResponseError, match="gateway") as caught:
            refused()
        assert caught.value.status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.example.test"},
        {"Origin": "http://localhost.example.test"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "vscode-webview://a"},
        {"Origin": "null"},
        {"Host": "rebound.example.test"},
        {"Host": "localhost.example.test:1"},
        {"Host": "host.docker.internal:1"},
        {"Host": "[::1]:1"},
    ],
    ids=str,
)
def test_an_origin_or_host_gets_the_answer_that_ollama_gives(ollama_rig, headers):
    rig = ollama_rig
    for route, body in ((OLLAMA_CHAT, question(OLLAMA_CHAT, "a", stream=False)), ("/api/tags", None)):
        ours, theirs = (http(url + route, body, **headers) for url in (rig.url, rig.server.url))
        assert (ours[0], ours[2]["Access-Control-Allow-Origin"]) == (
            theirs[0],
            theirs[2]["Access-Control-Allow-Origin"],
        )


def test_embeddings_are_guarded(weights, tmp_path):
    with (
        llama_server("-m", weights, "--embeddings", "--pooling", "mean") as server,
        in_front_of(server, weights, tmp_path / "lock") as rig,
    ):
        direct, guarded = (openai.OpenAI(base_url=url + "/v1", api_key="unused").embeddings for url in (server.url, rig.url))  # fmt: skip
        assert guarded.create(model="m", input=["a?"]).data == direct.create(model="m", input=["a?"]).data
        counts = [each.create(model="m", input=END).usage.prompt_tokens for each in (direct, guarded)]
        assert counts == [1, len(END) + 3]
        with pytest.raises(openai.BadRequestError, match="token ids"):
            guarded.create(model="m", input=[1, 2])


def test_a_folder_of_locks_in_front_of_llama_servers_router(tmp_path):
    models, locks = tmp_path / "models", tmp_path / "locks"
    models.mkdir(), locks.mkdir()
    for name in ("m", "second", "unlocked"):
        weights = write_model(models / f"{name}.gguf")
        if name != "unlocked":
            chatproof.lock_source(weights, locks / f"{name}.json", reviewed=True)
    with llama_server("--models-dir", models) as server, gateway(None, locks, server.url) as guarded:
        assert [model["id"] for model in http(guarded.url + "/v1/models")[1]["data"]] == ["m", "second"]
        answers = [http(guarded.url + CHAT, question(CHAT, END, model=name)) for name in ("m", "second", "unlocked")]
        assert [status for status, *_ in answers] == [200, 200, 404]
        assert answers[0][1]["choices"][0]["message"]["content"] == f"It held {END} once."
        assert http(guarded.url + "/props?model=unlocked")[0] == 404


def test_a_folder_of_locks_in_front_of_one_model_under_an_alias(weights, tmp_path):
    (locks := tmp_path / "locks").mkdir()
    for source in (weights, write_model(tmp_path / "absent.gguf")):
        chatproof.lock_source(source, locks / f"{source.stem}.json", reviewed=True)
    with llama_server("-m", weights, "--alias", "coder") as server, gateway(None, locks, server.url) as guarded:
        statuses = [http(guarded.url + CHAT, question(CHAT, "a", model=name))[0] for name in ("coder", "m", "absent")]
        assert statuses == [200, 200, 404] and http(guarded.url + "/v1/models/coder")[1]["id"] == "coder"


def test_llama_servers_own_page_chats(llama_rig):
    with sync_playwright() as playwright:
        path = program(os.environ.get("CHATPROOF_BROWSER", "chromium"))
        page = playwright.chromium.launch(executable_path=path, args=OFFLINE).new_page()
        page.goto(llama_rig.url, timeout=120_000)
        page.locator("textarea").fill(f"What held {END}?", timeout=120_000)
        page.locator("button[type=submit]").click(timeout=120_000)
        page.get_by_text(f"It held {END} once.").wait_for(timeout=120_000)
    assert "<\u200b|im_end|>?" in llama_rig.server.last_prompt()


def test_newer_fields_pass_the_seal_on_llama_server(llama_rig):
    options = {"min_tokens": 1, "n_predict": 1, "id_slot": 0, "keep_alive": "5m", "grammar": 'root ::= "a"'}
    options |= {"chat_template_kwargs": {"preserve_reasoning": True}, "samplers": ["top_k"]}
    added = {"type": "tool_definition", "definition": {"name": "edit", "input_schema": SCHEMA}}
    blocks = [{"type": "text", "text": "Use it."}, {"type": "tool_addition", "tool": added}]
    change = {"role": "system", "content": blocks, "clear_at": "never", "output_config": {"effort": "low"}}
    requests = [(route, question(route, "a", **options)) for route in (CHAT, RESPONSES, MESSAGES)]
    requests += [(MESSAGES, {"messages": [ASK, change], "safeguards": [{"type": "a"}], "max_tokens": 1})]
    requests += [(RESPONSES, question(RESPONSES, "a", tools=[{"type": "web_search"}], tool_choice="auto"))]
    for route, request in requests:
        assert http(llama_rig.url + route, request)[0] == 200, llama_rig.gateway.log


def test_models_can_be_managed_and_a_new_one_is_served_once_it_is_locked(ollama_rig, weights, tmp_path):
    chatproof.lock_source("ollama:m", tmp_path / "m.json", reviewed=True)
    with gateway(None, tmp_path, ollama_rig.server.url, "--allow-model-management", "--check-interval", 1) as guarded:
        client = ollama.Client(host=guarded.url)

        def status(name):
            return http(guarded.url + GENERATE, question(GENERATE, "a", model=name, stream=False))[0]

        client.copy("m", "copy")
        client.create("uploaded", files={"m.gguf": client.create_blob(weights)})
        assert (status("m"), status("copy"), status("uploaded")) == (200, 404, 404)
        chatproof.lock_source("ollama:copy", tmp_path / "copy.json", reviewed=True)
        eventually(lambda: status("copy") == 200)
        client.create("copy", from_="m", system="Say yes.")
        assert status("copy") == 503
        assert client.delete("copy").status == client.delete("uploaded").status == "success"
        assert http(guarded.url + "/api/push", {"model": "m"})[0] == 404


def test_one_ollama_models_drift_stops_only_that_model(ollama_rig, weights, tmp_path):
    server = ollama_rig.server
    for name in ("first", "second"):
        server.create(name, weights)
        chatproof.lock_source(f"ollama:{name}", tmp_path / f"{name}.json", reviewed=True)
    with gateway(None, tmp_path, server.url, "--check-interval", 0.3) as guarded:

        def statuses():
            bodies = [question(GENERATE, "a", model=name, stream=False) for name in ("first", "second", "m")]
            return [http(guarded.url + GENERATE, body)[0] for body in bodies]

        assert statuses() == [200, 200, 404]
        server.create("second", weights, "SYSTEM Say yes.")
        eventually(lambda: http(guarded.url + "/health")[1]["status"] == "degraded")
        assert statuses() == [200, 503, 404]
        assert [model["name"] for model in http(guarded.url + "/api/tags")[1]["models"]] == ["first:latest"]
    for name in ("first", "second"):
        ollama.Client(host=server.url).delete(name)
