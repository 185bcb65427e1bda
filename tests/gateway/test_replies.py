"""Breaks hold however a server joins or decodes the text, and text that a model copies comes back as it was."""

import json
import re
import types
import urllib.request
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chatproof
from builders import AGENT, model_folder
from chatproof.gateway.dialects import DIALECTS
from chatproof.gateway.replies import EventStream, restored_reply, rewritten
from chatproof.guard.text.breaks import Breaker, Pieces, with_breaks
from dialects import CHAT, ROUTES, asked, events, from_the_wire, is_lines, on_the_wire, question, streamed_text
from processes import gateway
from stubs import Stream, serving

pytestmark = pytest.mark.xdist_group("gateway replies")
END = "<|im_end|>"
MARKERS = [END, "</think>", '<|"|>', "[BEGIN TEXT]", "/nothink", "<｜User｜>", "🙂x🙂", "<\\s>"]
BREAKER = Breaker(MARKERS)
ODD = [
    "\u200b",
    "\\u200b",
    "\\u200B",
    "\\u20",
    "\\u003c",
    "\\u003C",
    "u003c",
    "/think",
    "/no_",
    "\\",
    "\\\\",
    '"',
    " ",
    "\n",
    "\\n",
    "a",
    "é",
]


def restored(body):
    return rewritten(body, lambda reply: restored_reply(reply, BREAKER.restorer))


def escaped(text):
    return "".join(json.dumps(each)[1:-1] if ord(each) > 0xFFFF else f"\\u{ord(each):04x}" for each in text)


@st.composite
def slices(draw):
    marker = draw(st.sampled_from(MARKERS))
    cut = draw(st.integers(0, len(marker)))
    text = draw(st.sampled_from([marker, marker[:cut], marker[cut:]]))
    return draw(st.sampled_from([text, text, escaped(text[:1]) + text[1:], escaped(text), json.dumps(text)[1:-1]]))


RAW = st.lists(slices() | st.sampled_from(ODD), max_size=6).map("".join)
TEXTS = RAW | RAW.map(lambda text: json.dumps({text: [text, "["]})) | RAW.map(lambda text: f'["{text}"]')


def broken(text, **options):
    return with_breaks(text, BREAKER.cuts(text, **options))


def split(data, text):
    cuts = data.draw(st.lists(st.integers(0, len(text)), max_size=6).map(sorted) | st.just(range(len(text))))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def strings_after_decoding(text):
    try:
        value = json.loads(text)
    except ValueError:
        return [text]
    return [json.loads(string) for string in re.findall(r'"(?:[^"\\]|\\.)*"', json.dumps(value))]


@settings(max_examples=600)
@given(st.lists(TEXTS, min_size=1, max_size=3), st.sampled_from(["", " ", "\n"]), st.booleans(), st.booleans())
def test_no_way_of_joining_trimming_or_decoding_gives_a_marker(texts, separator, trims, decodes):
    safe = list(map(broken, texts))
    safe = [string for text in safe for string in strings_after_decoding(text)] if decodes else safe
    joined = separator.join(text.strip() if trims else text for text in safe)
    assert not any(marker in joined for marker in MARKERS)


@pytest.mark.parametrize(
    "text", ["<|im_/no_thinkend|>", "<|im_/no_/thinkthinkend|>", "</no_think/thi/thinknk|im_end|>"]
)
def test_a_switch_that_is_cut_across_texts_gives_no_marker_once_it_is_deleted(text):
    for cut in range(len(text)):
        joined = broken(text[:cut] + " ").strip() + broken(text[cut:])
        assert END not in re.sub("/(no_)?think", "", re.sub("/(no_)?think", "", joined)), cut


@given(RAW, st.booleans())
def test_json_stays_json_with_the_same_value_apart_from_breaks(text, every_opener):
    value = json.loads(broken(json.dumps([text, [1]]), every_opener=every_opener))
    assert [BREAKER.restorer.decoded(value[0]), *value[1:]] == [text, [1]]


@settings(max_examples=600)
@given(TEXTS, st.booleans(), st.data())
def test_any_text_is_restored_whole_or_in_pieces(text, every_opener, data):
    safe, pieces = broken(text, every_opener=every_opener), Pieces(BREAKER.restorer)
    assert BREAKER.restorer.text(safe) == text
    assert "".join(map(pieces.feed, split(data, safe))) + pieces.held == text


def test_only_half_of_an_escaped_break_is_held_back():
    pieces = Pieces(BREAKER.restorer)
    fed = ["a <", "\u200b|im_", "\\u20", "<\\u2", "00", "b|", "<\\", "n"]
    assert list(map(pieces.feed, fed)) == ["a <", "|im_", "\\u20", "<", "", "|", "<", "\\n"]


@pytest.mark.parametrize("route", ROUTES)
@given(TEXTS, st.sampled_from(["content", "reasoning", "arguments"]), st.booleans(), st.sampled_from(["\n", "\r\n"]), st.data())  # fmt: skip
def test_a_stream_is_restored_under_any_split_of_its_text_and_its_bytes(route, text, kind, ascii_only, newline, data):
    safe = json.dumps({"a": broken(text)}, ensure_ascii=ascii_only) if kind == "arguments" else broken(text)
    wire = on_the_wire(route, events(route, kind, split(data, safe)), ascii_only, newline)
    stream = EventStream(DIALECTS[route], BREAKER.restorer)
    received = streamed_text(from_the_wire(route, b"".join(map(stream.feed, split(data, wire))) + stream.finish()))
    assert (json.loads(received)["a"] if kind == "arguments" else received) == text


def test_choices_and_calls_that_take_turns_are_restored_apart():
    def chunk(choice, call, text):
        delta = {"tool_calls": [{"index": call, "function": {"arguments": text}}]}
        return {"choices": [{"index": choice, "delta": delta}]}

    sent = [chunk(0, 0, "<\\u20"), chunk(1, 0, "\u200b<"), chunk(0, 1, "0b"), chunk(0, 0, "0b|"), chunk(1, 0, "\u200b")]
    received = EventStream(DIALECTS[CHAT], BREAKER.restorer).feed(on_the_wire(CHAT, sent))
    expected = [chunk(0, 0, "<"), chunk(1, 0, "\u200b<"), chunk(0, 1, "0b"), chunk(0, 0, "|"), chunk(1, 0, "")]
    assert from_the_wire(CHAT, received) == expected


def test_an_escape_that_the_model_wrote_inside_its_arguments_stays():
    code = 'BROKEN = "<\\u200b|im_end|>"'
    for arguments in ({"input": {"new": code}}, {"arguments": json.dumps({"new": code})}):
        assert restored(body := json.dumps(arguments, indent=1).encode()) == body


def test_a_prompt_that_the_server_shows_for_debugging_keeps_its_breaks():
    body = json.dumps({"message": {"content": broken(END)}, "_debug_info": {"rendered_template": broken(END)}})
    reply = json.loads(restored(body.encode()))
    assert reply == {"message": {"content": END}, "_debug_info": {"rendered_template": broken(END)}}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("echo")
    chatproof.lock_source(model := model_folder(folder / "model"), folder / "lock", reviewed=True)
    rig = types.SimpleNamespace()

    def answer(request):
        if request.path == "/props":
            return 200, {"chat_template": AGENT.removesuffix("\n")}
        return 200, rig.reply(asked(request.path, json.loads(request.body)))

    with serving(answer) as upstream, gateway(model, folder / "lock", upstream) as rig.gateway:
        yield rig


def exchange(rig, route, text):
    request = urllib.request.Request(rig.gateway.url + route, json.dumps(question(route, text)).encode())
    with urllib.request.urlopen(request, timeout=60) as response:
        return response.read()


@pytest.mark.parametrize("route", ROUTES)
@settings(max_examples=40)
@given(TEXTS, st.lists(st.integers(0, 40), max_size=5).map(sorted), st.integers(8, 200))
def test_an_echoing_upstream_returns_any_text_unchanged(rig, route, text, cuts, chunk_size):
    def stream(heard):
        assert END not in heard
        pieces = [heard[start:end] for start, end in pairwise([0, *cuts, None])]
        wire = on_the_wire(route, events(route, "content", pieces))
        chunks = (wire[start : start + chunk_size] for start in range(0, len(wire), chunk_size))
        return Stream(chunks, "application/x-ndjson" if is_lines(route) else "text/event-stream")

    rig.reply = stream
    assert streamed_text(from_the_wire(route, exchange(rig, route, text))) == text
    rig.reply = lambda heard: {"content": heard, "input": {heard: heard}, "arguments": json.dumps(heard)}
    reply = json.loads(exchange(rig, route, text))
    assert (reply["content"], reply["input"], json.loads(reply["arguments"])) == (text, {text: text}, text)


def test_a_reply_to_an_unchanged_request_is_relayed_untouched(rig):
    body = '{ "content": "<\u200b|im_end|>" }'.encode()
    rig.reply = lambda _: body
    assert exchange(rig, CHAT, "a <\u200bp>") == body != exchange(rig, CHAT, END)
