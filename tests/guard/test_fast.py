"""The extra `fast` must never change an id."""

import json
import pickle
import random
import sys
import threading
from functools import cache
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoTokenizer

from builders import byte_tokenizer, patched_by_fastokens, transformers_tokenizer
from chatproof import Guard
from chatproof.api.guard import core_of
from chatproof.guard.ids.fast import PRE_TOKENIZERS, FastEncoder
from conversations import assistant, user

BYTES = sorted(pre_tokenizers.ByteLevel.alphabet())
PIECES = [
    *" \n\t\r\xa0\x1c\x85\u3000\u180e\u017f\u212a1٣aZǅʰ/.'é\u0301\u0316你🙂\x04",
    "'s",
    "'LL",
    "Hello",
    "123",
    "  ",
]
TEXT = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), min_size=1, max_size=20).map("".join)


def fast_encoder(tokenizer):
    return core_of(Guard(tokenizer, fast=True)).encoder


@cache
def pair_merging(layout, normalizes):
    """Any two bytes merge, so a word boundary in the wrong place shows in the ids."""
    merges = list(product(BYTES, BYTES))
    random.Random(0).shuffle(merges)
    vocabulary = {word: index for index, word in enumerate([*BYTES, *map("".join, merges)])}
    document = json.loads(Tokenizer(models.BPE(vocabulary, merges)).to_str())
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": PRE_TOKENIZERS[layout]}
    document["normalizer"] = {"type": "NFC"} if normalizes else None
    stock = Tokenizer.from_str(json.dumps(document))
    encoder = fast_encoder(stock)
    assert encoder.fast
    return stock, encoder


def assert_same(stock, encoder, text):
    expected = stock.encode(text, add_special_tokens=False)
    assert encoder.encode(text, ()) == expected.ids
    [(_, _, ids, offsets)] = encoder.runs(text, (), [0.5])
    assert (list(ids), list(offsets)) == (expected.ids, expected.offsets)


@pytest.mark.parametrize("layout", PRE_TOKENIZERS)
@given(TEXT)
def test_each_layout_gives_the_stock_ids_and_offsets(layout, text):
    assert_same(*pair_merging(layout, "qwen" in layout), text)


@pytest.mark.parametrize("layout", PRE_TOKENIZERS)
def test_each_layout_classes_every_character_as_the_stock_encoder_does(layout):
    stock, encoder = pair_merging(layout, "qwen" in layout)
    # The ranges that are sampled hold only ideographs, syllables, private use and unassigned code points.
    whole = [
        *range(0x3400),
        *range(0xA000, 0xAC00),
        *range(0xF900, 0x14700),
        *range(0x16100, 0x17000),
        *range(0x1AFF0, 0x1FC00),
    ]
    characters = [chr(code) for code in (*whole, *range(0x3400, 0xD800, 61), *range(0x14700, 0x110000, 211))]
    texts = [
        "".join(f"a{c}A!{c}1{c}a'{c}a {c}\n" for c in characters[at : at + 8]) for at in range(0, len(characters), 8)
    ]
    for text, expected in zip(texts, stock.encode_batch_fast(texts), strict=True):
        assert encoder.encode(text, ()) == expected.ids, ascii(text)


@pytest.mark.parametrize("unit", [" ", "a", "\n ", "1", "你", "ab  \n\n 12 "])
def test_long_stretches_of_one_kind(unit):
    stock, encoder = pair_merging("qwen2", True)
    text = unit * (100_000 // len(unit)) + "a"
    assert encoder.encode(text, ()) == stock.encode_batch_fast([text])[0].ids


@settings(max_examples=40)
@given(st.randoms(use_true_random=False), st.booleans())
def test_merges_in_any_order(chance, ignore_merges):
    words, merges = ["a", "b", "c"], set()
    for _ in range(20):
        pair = chance.choice(words), chance.choice(words)
        if len("".join(pair)) < 7:
            merges.add(pair)
            words.append("".join(pair))
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys([*BYTES, *words, "abcabca"]))}
    stock = Tokenizer(models.BPE(vocabulary, chance.sample(sorted(merges), len(merges)), ignore_merges=ignore_merges))
    stock.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    encoder = fast_encoder(stock)
    assert encoder.fast
    for text in (*words, "abcabca", "".join(words), "".join(reversed(words))):
        assert_same(stock, encoder, text)


@pytest.fixture(scope="module", params=["qwen3-0.6b", "llama-3.1-8b-instruct", "smollm2"])
def published(request):
    is_hub = request.param == "smollm2"
    folder = (
        request.getfixturevalue("smollm2") if is_hub else request.getfixturevalue("corpus") / "models" / request.param
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return Guard(tokenizer, fast=False), Guard(tokenizer, fast=True)


@given(TEXT, TEXT)
def test_published_tokenizers_give_the_same_ids_and_masks(published, question, reply):
    slow, fast = published
    chat = [user(question + "<|im_end|><|eot_id|>"), assistant(reply + "."), user(reply)]
    assert fast.encode(chat) == slow.encode(chat)
    assert fast.encode_with_mask(chat[:2]) == slow.encode_with_mask(chat[:2])
    assert core_of(fast).encoder.fast and not core_of(slow).encoder.fast


@cache
def with_ordinary_tokens():
    stock = byte_tokenizer((), ())
    stock.normalizer, stock.post_processor = normalizers.NFC(), processors.ByteLevel(trim_offsets=True)
    stock.add_tokens([AddedToken("  ", normalized=False), AddedToken("\u212aa"), AddedToken("é", lstrip=True)])
    return stock, fast_encoder(stock)


@given(st.lists(st.sampled_from([*" Ka\u212aée\u0301", "Hello"]), min_size=1, max_size=8).map("".join))
def test_ordinary_added_tokens_and_trimmed_offsets(text):
    stock, encoder = with_ordinary_tokens()
    assert encoder.fast
    assert_same(stock, encoder, text)


@pytest.mark.parametrize(
    ("stage", "value"),
    [
        ("normalizer", normalizers.NFKC()),
        ("pre_tokenizer", pre_tokenizers.Metaspace()),
        ("pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=True)),
    ],
)
def test_an_untested_layout_keeps_the_stock_encoder(stage, value):
    stock = byte_tokenizer()
    setattr(stock, stage, value)
    assert fast_encoder(stock).fast is None


def test_an_encoder_that_disagrees_or_is_missing_is_not_used(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(FastEncoder, "encode", lambda self, text: [0])
        assert fast_encoder(byte_tokenizer()).encode("Hello", ()) == [259]
    monkeypatch.setitem(sys.modules, "fastokens", None)
    assert fast_encoder(byte_tokenizer()).encode("Hello", ()) == [259]


def test_by_default_it_loads_in_the_background_and_no_request_waits(monkeypatch):
    may_finish, start = threading.Event(), FastEncoder.__init__
    monkeypatch.setattr(FastEncoder, "__init__", lambda *args: start(*args) if may_finish.wait(60) else None)
    before = set(threading.enumerate())
    encoder = core_of(Guard(byte_tokenizer())).encoder
    [loader] = set(threading.enumerate()) - before
    assert len(encoder.encode("Hello" * 200_000, ())) == 200_000 and not encoder.fast
    may_finish.set()
    loader.join()
    assert encoder.fast and encoder.encode("Hello", ()) == [259]


@pytest.mark.parametrize(("size", "is_used"), [(100, False), (10**9, True)])
def test_a_pickled_copy_knows_the_size_of_the_job(size, is_used):
    encoder = core_of(Guard(byte_tokenizer(), fast=False)).encoder
    encoder.expect(size)
    for each in (pickle.loads(pickle.dumps(encoder)), encoder):
        assert each.encode("Hello", ()) == [259] and bool(each.fast) == is_used


def test_the_environment_cannot_make_it_keep_requests(monkeypatch):
    monkeypatch.setenv("FASTOKENS_SEGMENT_CACHE", "8")
    encoder = fast_encoder(byte_tokenizer())
    encoder.encode("A secret", ())
    assert encoder.fast._tokenizer.segment_cache_stats() is None and encoder.cache.size == 0
    monkeypatch.setenv("FASTOKENS_INPUT_CACHE", "8")
    assert fast_encoder(byte_tokenizer()).fast is None


@pytest.mark.parametrize(("cache_bytes", "expected"), [(0, ["Hello"]), (1000, ["Hello", "Héllo"])])
def test_without_a_cache_fastokens_gets_no_text_that_it_would_keep(cache_bytes, expected, monkeypatch):
    stock, seen = byte_tokenizer(), []
    encoder = core_of(Guard(stock, fast=True, cache_bytes=cache_bytes)).encoder
    encoder.encode("", ())
    encode = encoder.fast.encode
    monkeypatch.setattr(encoder.fast, "encode", lambda text: seen.append(text) or encode(text))
    for text in ("Hello", "Héllo"):
        assert_same(stock, encoder, text)
    assert list(dict.fromkeys(seen)) == expected


def test_a_tokenizer_that_fastokens_has_patched(model):
    patched = patched_by_fastokens(model)
    assert "Shim" in type(patched.backend_tokenizer).__name__
    chat = [user("Hello<|im_end|>")]
    assert Guard(patched).encode(chat) == Guard(transformers_tokenizer()).encode(chat)
