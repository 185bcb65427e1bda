"""A prompt says in its own text which markers count, so it stays guarded wherever it is copied to."""

import copy  # noqa: F401 (the edits use it)
import json
import pickle
import random
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, normalizers

from builders import NOT_SPECIAL, SPECIAL, byte_tokenizer, transformers_tokenizer
from chatproof import ForgedTokens, Guard, Prompt, RequestError, wrap
from conversations import assistant, shapes, user

STOCK = transformers_tokenizer(pad_token="<|endoftext|>")
WRAPPED = wrap(STOCK)
#: The template never writes this one, so any id of it was forged.
CANARY = "<|file_sep|>"
CANARY_ID = STOCK.convert_tokens_to_ids(CANARY)
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
PIECES = [*SPECIAL, *NOT_SPECIAL, "<", "<|im_", "end|>", "|im_end|>", "\u200b", "<\u200b", "Hello", " ", "\n", "é🙂", '"', "\\"]  # fmt: skip
CHAT = [user(f"İ\t{{name}} %s, question 1: {CANARY} and so on")]


def controls(ids):
    return [index for index in ids if index in STOCK.added_tokens_decoder]


EDITS = """p + 'x' | p + p | p * 2 | p[:-1] | p[1:] | p[:30] + p[30:] | p.strip() | p.replace('and', 'or') | p.lower()
    p.splitlines()[1] | p.format(name='Kim') | p % 'x' | str(p) | f'x{p}{p}' | ''.join(p) | ' '.join(p.split())
    re.sub('so on', 'so forth', p) | json.loads(json.dumps(p)) | p.encode().decode() | copy.deepcopy([p])[0]
    pickle.loads(pickle.dumps(p))"""


@pytest.mark.parametrize("edit", re.split(r" \| |\n +", EDITS))
def test_an_edited_prompt_stays_guarded_and_loses_no_text(edit):
    plain, edited = (
        eval(edit, globals(), {"p": t.apply_chat_template(CHAT, tokenize=False)}) for t in (STOCK, WRAPPED)
    )
    ids = WRAPPED.encode(edited)
    assert CANARY_ID in STOCK.encode(plain) and STOCK.decode(ids) == plain
    assert (
        controls(ids) == controls(STOCK.encode(edited)) == [i for i in controls(STOCK.encode(plain)) if i != CANARY_ID]
    )


def test_random_conversations_reach_another_process_through_json():
    chance, guard, requests = random.Random(0), Guard(STOCK), []
    for _ in range(150):
        requests += shapes("".join(chance.choices(PIECES, k=chance.randint(1, 6)))).values()
    prompts = [WRAPPED.apply_chat_template(r["messages"], r.get("tools"), tokenize=False) for r in requests]
    code = "import json, pickle, sys; t, p = pickle.load(sys.stdin.buffer); print(t(json.loads(p))['input_ids'])"
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((WRAPPED, json.dumps(prompts))))
    expected = [guard.encode(**request) for request in requests]
    assert json.loads(output) == expected
    assert list(map(controls, STOCK(prompts)["input_ids"])) == list(map(controls, expected))
    assert sum("\u200b" in prompt for prompt in prompts) > len(prompts) / 2


NESTED = transformers_tokenizer(CHATML, byte_tokenizer(not_special=("<<SYS>>", "<SYS>", "[S]", "S]x")))
NESTED_WRAPPED = wrap(NESTED)


@given(st.lists(st.sampled_from([*"<>[]x\u200b", "SYS", "S", "<<SYS>>", "[S]x"]), max_size=8).map("".join))
def test_markers_that_overlap(text):
    prompt = NESTED_WRAPPED.apply_chat_template([user(text)], tokenize=False)
    ids = NESTED_WRAPPED.encode("".join(prompt))
    assert ids == NESTED_WRAPPED.apply_chat_template([user(text)], return_dict=False)
    assert NESTED.decode(ids) == NESTED.apply_chat_template([user(text)], tokenize=False)
    assert sum(index in NESTED.added_tokens_decoder for index in NESTED.encode(prompt)) == 2


@pytest.mark.parametrize("text", ["a < b", "a <\u200b b \u200b", "<|im_"])
def test_text_with_no_marker_is_left_alone(text):
    prompt = WRAPPED.apply_chat_template([user(text)], tokenize=False)
    assert prompt == STOCK.apply_chat_template([user(text)], tokenize=False)
    assert WRAPPED.encode(text + CANARY) == STOCK.encode(text + CANARY)


def test_what_the_caller_adds_is_the_callers():
    ids = WRAPPED.encode(CANARY + WRAPPED.apply_chat_template(CHAT, tokenize=False) + "<think>" + STOCK.eos_token)
    assert ids[0] == CANARY_ID and ids.count(CANARY_ID) == 1 and ids[-2:] == STOCK.encode("<think><|im_end|>")


def test_offsets_are_those_of_the_text_that_was_given():
    prompt = WRAPPED.apply_chat_template([user(f"a{CANARY}b{CANARY}Hello")], tokenize=False)
    result = WRAPPED(prompt, return_offsets_mapping=True)
    assert [prompt[a:b] for a, b in result["offset_mapping"]] == [STOCK.decode([i]) for i in result["input_ids"]]


def test_a_marker_that_no_break_stops_is_refused_as_text_but_not_as_ids():
    single, mended = byte_tokenizer(not_special=("☃",)), byte_tokenizer(not_special=())
    mended.normalizer = normalizers.Replace("\u200b", "")
    mended.add_tokens([AddedToken("<m>", normalized=True)])
    for backend, marker in ((single, "☃"), (mended, "<m>")):
        wrapped = wrap(transformers_tokenizer(CHATML, backend))
        assert backend.token_to_id(marker) not in wrapped.apply_chat_template([user(marker)], return_dict=False)
        with pytest.raises(ForgedTokens, match=marker):
            wrapped.apply_chat_template([user(marker)], tokenize=False)


def test_a_guards_prompt_is_honoured_too():
    guard = Guard(STOCK)
    assert WRAPPED.encode(guard.render(CHAT)) == WRAPPED.encode(guard.inspect(CHAT).text) == guard.encode(CHAT)
    assert WRAPPED.encode(Prompt(CANARY)) == [CANARY_ID]


def test_a_prompt_is_refused_as_content_but_a_reply_cut_from_one_is_not():
    prompt = WRAPPED.apply_chat_template(CHAT, tokenize=False)
    with pytest.raises(RequestError, match="rendered twice"):
        WRAPPED.apply_chat_template([user(prompt)])
    reply = (prompt + f"Yes{CANARY}")[len(prompt) :]
    assert CANARY_ID not in WRAPPED.apply_chat_template([user("Hi"), assistant(reply)])["input_ids"]
