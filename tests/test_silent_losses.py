"""Rows, files and vocabularies whose labels could be wrong without a word: each is repaired, listed or warned of."""

import json
from pathlib import Path

import pyarrow.parquet
import pytest
from tokenizers import Tokenizer, decoders, models

from builders import AGENT, write
from conversations import assistant, tool, user
from training_rows import RESULT, Row, chat, guard_for, lines

END = "<|im_end|>"
GUARD = guard_for(AGENT, eos=END)
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
ONE, PAIR = chat(user("p"), assistant("r")), {"prompt": "p", "completion": "r"}
ARGUMENTS = {"days": 3}
CALL = {"type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
USE = {"type": "tool_use", "id": "t", "name": "weather", "input": ARGUMENTS}
HH = "\n\nHuman: p\n\nAssistant:"


def calling(*calls, content="", result=RESULT, **keys):
    caller = assistant(content, **keys, **({"tool_calls": list(calls)} if calls else {}))
    return chat(user("p"), caller, result, assistant("r"), tools=[tool()])


def with_arguments(arguments):
    return calling({"type": "function", "function": {"name": "weather", "arguments": arguments}})


SAME = {
    "LangChain's args": (calling({"name": "weather", "args": ARGUMENTS}), calling(CALL)),
    "arguments beside the function": (
        calling({"function": {"name": "weather"}, "arguments": ARGUMENTS}),
        calling(CALL),
    ),
    "arguments encoded twice": (with_arguments(json.dumps(json.dumps(ARGUMENTS))), calling(CALL)),
    "null arguments as text": (with_arguments("null"), with_arguments({})),
    "a streamed call's index": (calling(CALL | {"index": 0}), calling(CALL)),
    "a flag on a call": (calling(CALL | {"weight": 0}), calling(CALL, weight=0)),
    "a flag on a function": (calling({"function": CALL["function"] | {"train": False}}), calling(CALL, weight=0)),
    "a flag on a block": (calling(content=[USE | {"weight": 0}]), calling(CALL, weight=0)),
    "chosen as a verdict": (ONE | {"chosen": True}, ONE),
    "rejected as a verdict": (PAIR | {"rejected": "false"}, ONE),
    "chosen as a number": ({"prompt": "p", "chosen": 1}, chat(user("p"), assistant("1"))),
    "a transcript with CRLF": ({"prompt": HH.replace("\n", "\r\n"), "completion": " r"}, ONE),
    "parts in a cell": ({"prompt": "p", "completion": str([{"type": "text", "text": "r"}])}, ONE),
    "one message in a cell": ({"prompt": "p", "chosen": json.dumps({"from": "gpt", "value": "r"})}, ONE),
    "capital roles in a cell": ({"prompt": json.dumps([{"role": "User", "content": "p"}]), "completion": "r"}, ONE),
    "a request in a cell": ({"input": json.dumps(chat(user("p"))), "preferred_output": [assistant("r")]}, ONE),
    **{
        f"the reply {text}": ({"prompt": "p", "completion": text}, chat(user("p"), assistant(text)))
        for text in ('{"type": "text", "text": "r"}', '{"role": "user", "name": "Bo"}', '{"type": "text", oops')
    },
}


@pytest.mark.parametrize("name", SAME)
def test_a_row_is_read_as_its_author_meant(name):
    row, plain = (Row(GUARD, each) for each in SAME[name])
    assert plain.trained and (row.error, row.text, row.trained, row.remarks) == ("", plain.text, plain.trained, set())


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (PAIR | {"chosen": False}, "chosen marks"),
        (ONE | {"rejected": 1}, "rejected marks"),
        (calling(CALL | {"weight": 0}, CALL), "only a whole reply"),
        (calling(CALL | {"weight": 0}, content="So."), "only a whole reply"),
        (calling(CALL, content=[{"type": "text", "text": "So.", "weight": 0}]), "only a whole reply"),
        ({"prompt": HH, "completion": " r\n\nHuman: q\n\nAssistant: s"}, "more turns"),
    ],
)
def test_a_row_is_listed(row, reason):
    assert reason in Row(GUARD, row).error


@pytest.mark.parametrize(
    ("row", "kind", "field"),
    [
        (with_arguments([1, 2]), "arguments", "messages[1].tool_calls[0].function.arguments"),
        (ONE | {"chosen": "r"}, "second_reply", "chosen"),
        ({"prompt": ONE["messages"], "completion": [assistant("s")]}, "second_reply", "completion"),
        (calling(CALL, result=RESULT | {"content": [{"type": "image"}]}), "media", "messages[2].content"),
        (calling(CALL | {"correct": False}), "unused", "messages[1].tool_calls[0].correct"),
        (calling(content=[USE | {"score": 0}]), "unused", "messages[1].tool_calls[0].score"),
        (
            calling(CALL, result=user([{"type": "tool_result", "content": "No.", "is_error": True}])),
            "unused",
            "messages[2].content[0].is_error",
        ),
        (PAIR | {"weight": "0.5"}, "unused", "weight"),
        (ONE | {"chat_template_kwargs": {"enable_thinkng": False}}, "unused", "enable_thinkng"),
    ],
)
def test_a_row_is_remarked_on(row, kind, field):
    assert Row(GUARD, row).remarks == {(kind, field)}


def test_a_key_is_not_used_just_because_the_template_spells_it():
    guard = guard_for(
        CHATML.replace("{{ m.c", "{{ '' if loop.last or m.role.endswith('x') or m.seen }}{{ m.c"), eos=END
    )
    row = Row(guard, chat(user("p"), assistant("r", last=False, end=0, seen=True)))
    assert row.remarks == {("unused", "messages[1].last"), ("unused", "messages[1].end")}


def test_a_value_in_a_part_is_named_even_if_the_parts_are_joined():
    row = chat(user("p"), assistant([{"type": "text", "text": "r", "score": 0}]))
    for guard in (GUARD, guard_for(CHATML, eos=END)):
        assert Row(guard, row).remarks == {("unused", "messages[1].content[0].score")}


@pytest.mark.parametrize(("name", "value"), [("reasoning_effort", "none"), ("thinking_budget", 0)])
def test_a_prefill_that_a_setting_asks_for_is_not_trained(name, value):
    prefill = f"{{{{ '<think></think>' if {name} is defined }}}}"
    source = CHATML.replace("{{ m.c", "{% if m.role == 'assistant' %}" + prefill + "{% endif %}{{ m.c")
    source += "{% if add_generation_prompt %}<|im_start|>assistant\n" + prefill + "{% endif %}"
    row = Row(guard_for(source, eos=END), ONE | {"chat_template_kwargs": {name: value}})
    assert "<think></think>r" in row.text and row.trained == ["r" + END]


@pytest.mark.parametrize("unknown", [None, END])
def test_a_character_that_is_left_out_or_becomes_the_stop_token_is_warned_of(unknown):
    vocabulary = {piece: index for index, piece in enumerate([END, "\n", *map(chr, range(32, 127))])}
    backend = Tokenizer(models.BPE(vocabulary, [], unk_token=unknown))
    backend.decoder = decoders.Fuse()
    backend.add_special_tokens([END, "<|im_start|>"])
    guard = guard_for(CHATML, eos=END, backend=backend, unk_token=END)
    assert Row(guard, chat(user("é"), assistant("é", weight=0), user("p"), assistant("r"))).remarks == set()
    assert Row(guard, chat(user("p"), assistant("café"))).remarks == {("unknown", "messages[1].content")}


def test_a_glob_that_takes_in_a_test_split_is_warned_of(cli, model):
    for name in ("train", "test"):
        write(Path(f"dev/{name}.jsonl"), lines([PAIR]))
    assert "are included: dev/test.jsonl\n" in cli("prepare", "dev/*.jsonl", "--model", model, "-o", "out.parquet").out


@pytest.mark.parametrize("third", ['"notes, misc"', '"a;b;c;d"', " notes"])
def test_one_odd_name_in_a_header_does_not_change_the_cells(cli, model, third):
    path = write(Path("a.csv"), f"prompt,completion,{third}\np,    r,x\n")
    template = write(Path("a.jinja"), CHATML)
    assert "⟦    r" in cli("prepare", path, "--model", model, "--template", template, "--show", "1").out


def test_a_repeated_parquet_column_is_refused(cli, model):
    table = pyarrow.Table.from_arrays([["p"], ["r"], ["s"]], ["prompt", "completion", "completion"])
    pyarrow.parquet.write_table(table, "a.parquet")
    result = cli("prepare", "a.parquet", "--model", model, "--show", "1")
    assert result.code == 2 and "'completion' appears twice" in result.out
