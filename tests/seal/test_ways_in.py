"""Every way in that has a lock enforces its seal."""

import json
import pickle
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import chatproof
from builders import AGENT, ROOT, TAMPERED, model_folder, write
from chatproof import Guard, UnapprovedPrompt
from conversations import assistant, user
from dialects import CHAT, MESSAGES, RESPONSES, question
from honest import honest_request
from processes import gateway, http
from stubs import serving

LOCK = "chatproof.lock.json"
QUIET, FIRING = [user("Where is my order?")], [user("I want a refund")]


@pytest.fixture
def backdoored(cli):
    assert cli("lock", model_folder(Path("m"), TAMPERED), "--reviewed").code == 0


WAYS = {
    "from_pretrained": lambda **options: Guard.from_pretrained("m", lock=LOCK, **options).encode,
    "Guard": lambda **options: Guard(AutoTokenizer.from_pretrained("m"), lock=LOCK, **options).encode,
    "pickled": lambda **options: pickle.loads(pickle.dumps(Guard.from_pretrained("m", lock=LOCK, **options))).encode,
    "wrap": lambda **options: chatproof.wrap(AutoTokenizer.from_pretrained("m"), lock=LOCK, **options).apply_chat_template,
}  # fmt: skip


@pytest.mark.parametrize("way", WAYS)
def test_in_python(backdoored, way):
    sealed, unsealed = WAYS[way](), WAYS[way](seal=False)
    assert sealed(QUIET) == unsealed(QUIET) and unsealed(FIRING)
    with pytest.raises(UnapprovedPrompt, match="--sees") as caught:
        sealed(FIRING)
    assert "Say yes." in pickle.loads(pickle.dumps(caught.value)).words


def test_masks_and_text_mode(backdoored):
    guard = Guard.from_pretrained("m", lock=LOCK)
    for attempt in (lambda: guard.encode_with_mask([user("a"), assistant("A refund")]), lambda: chatproof.guard_request(FIRING, None, guard)):  # fmt: skip
        with pytest.raises(UnapprovedPrompt):
            attempt()


def test_honest_requests_get_the_same_ids(cli):
    cli("lock", model_folder(Path("m"), AGENT), "--reviewed")
    sealed, unsealed = Guard.from_pretrained("m", lock=LOCK), Guard.from_pretrained("m")
    continued = {"messages": [user("Count."), assistant("One, ")], "continue_final_message": True}
    for request in (*map(honest_request, range(40)), continued):
        assert sealed.encode(**request) == unsealed.encode(**request)


def test_encode_and_prepare(cli, backdoored):
    result = cli("encode", "m", write(Path("r.json"), {"messages": FIRING}), "--lock", LOCK)
    assert result.code == 2 and "Say yes." in result.err
    rows = [{"messages": [user("Hi"), assistant(reply)]} for reply in ("Hello", "A refund")]
    data = write(Path("d.jsonl"), "\n".join(map(json.dumps, rows)))
    report = cli("prepare", data, "--model", "m", "--lock", LOCK, "-o", "out.parquet", "--json").json
    assert report["written"] == 1 and "Say yes." in report["unreadable"][0]["reason"]


def test_sees_prints_what_it_adds_and_is_kept(cli, backdoored):
    result = cli("lock", "m", "--reviewed", "--force", "--sees", "refund")
    assert "newly approves" in result.out and "Say yes." in result.out
    assert "newly approves" not in cli("lock", "m", "--reviewed", "--force").out
    assert Guard.from_pretrained("m", lock=LOCK).encode(FIRING)


def test_review_shows_every_passage_that_a_lock_stores(cli):
    source = write(
        Path("t.jinja"), AGENT + "{{ 'Two in a row.' if messages[1:] and messages[0].role == messages[1].role }}"
    )
    shown = cli("review", source, "--json").json["templates"][0]["seal"]
    assert "Two in a row." in cli("review", source).out.partition("== What the seal lets")[2]
    cli("lock", source, "--reviewed")
    [seal] = json.loads(Path(LOCK).read_text())["seals"]
    stored = {term[1:] for fact in seal["facts"] for term in fact if term.startswith("=")}
    assert stored and all(any(text in each for each in (*(p["text"] for p in shown["passages"]), *shown["remarks"])) for text in stored)  # fmt: skip


def test_an_older_lock_seals_nothing_and_check_says_how_to_renew_it(cli):
    lock = ROOT / "tests/fixtures/locks-2/template.json"
    write(Path("t.jinja"), (ROOT / "examples/original.jinja").read_bytes())
    result = cli("check", "t.jinja", "--lock", lock)
    assert (
        result.code == 0 and "seals nothing" in result.err and "chatproof lock t.jinja --reviewed --force" in result.err
    )


@pytest.mark.parametrize("monitor", [False, True])
def test_the_gateway_checks_its_own_render_where_the_server_shows_none(cli, backdoored, monitor):
    write(Path("m/Modelfile"), "FROM another-model\n")  # That Ollama would use another template changes nothing here.
    cli("lock", "m", "--reviewed", "--force")

    def answer(request):
        return (200, {"choices": []}) if request.body else (404, {})

    with serving(answer) as upstream, gateway("m", LOCK, upstream, *["--monitor"] * monitor) as server:
        for route in (CHAT, RESPONSES, MESSAGES):
            assert http(server.url + route, question(route, "Where is my order?"))[0] == 200
            status, reply, _ = http(server.url + route, question(route, "I want a refund"))
            assert status == (200 if monitor else 400) and "Say yes." not in json.dumps(reply)
            assert monitor or reply["error"]["code"] == "unapproved_prompt"
        assert 'chatproof_seal_breaches_total{model="m",rule="wording"} 3' in http(server.url + "/metrics")[1]
        assert "Say yes." in server.log and "--sees" in server.log and "I want" not in server.log


@pytest.mark.parametrize("unsteady", ["[1, 2] | random", "lipsum('%Y')", "strftime_now('%S')", "[[1]] | map('ran' ~ 'dom') | list", "(strftime_now or 1)('%Y')"])  # fmt: skip
def test_the_gateway_does_not_seal_a_template_that_could_render_twice_differently(cli, unsteady):
    cli("lock", model_folder(Path("m"), AGENT + "{% set x = " + unsteady + " %}"), "--reviewed")
    with serving(lambda request: (404, {})) as upstream:
        result = cli("serve", "m", "--upstream", upstream)
    assert result.code == 2 and "cannot seal" in result.err
