"""What `prepare` remarks on in a row, and which remarks keep the row out."""

import pytest
from tokenizers import Tokenizer, decoders, models

from builders import AGENT
from conversations import assistant, tool, user
from training_rows import RESULT, Row, chat, guard_for

END = "<|im_end|>"
GUARD = guard_for(AGENT, eos=END)
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
PROMPT = "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
ONE, PAIR = chat(user("p"), assistant("r")), {"prompt": "p", "completion": "r"}
ARGUMENTS = {"days": 3}
CALL = {"type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
USE = {"type": "tool_use", "id": "t", "name": "weather", "input": ARGUMENTS}


def calling(*calls, content="", result=RESULT, **keys):
    caller = assistant(content, **keys, **({"tool_calls": list(calls)} if calls else {}))
    return chat(user("p"), caller, result, assistant("r"), tools=[tool()])


def with_arguments(arguments):
    return calling({"type": "function", "function": {"name": "weather", "arguments": arguments}})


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
        (PAIR | {"weight": "0.5"}, "weight", "weight"),
        (ONE | {"loss_scale": [0, 2]}, "weight", "loss_scale"),
        (chat(user("p"), assistant("r", weight=0.01)), "weight", "messages[1].weight"),
        (PAIR | {"images": ["cat.png"]}, "media", "images"),
        (chat(user("p") | {"images": ["cat.png"]}, assistant("r")), "media", "messages[0].images[0]"),
        (PAIR | {"split": "test"}, "held_out", "split"),
        (PAIR | {"split": "test_sft"}, "held_out", "split"),
        (chat(user("p"), assistant("")), "empty", "messages[1]"),
        (chat(user("p"), assistant("", reasoning_content="Hm.")), "empty", "messages[1]"),
        (PAIR | {"completion": "<think>Hm.</think>\n"}, "empty", "completion"),
        ({"instruction": "Answer.", "question": "Why?", "answer": "r"}, "lost", "question"),
        ({"question": "Pick one.", "choices": ["red", "blue"], "answer": 1}, "lost", "choices"),
        ({"prompt": "Why red?", "options": ["red"], "answer": "r"}, "unused", "options"),
        (ONE | {"prompt": "A summary"}, "unused", "prompt"),
        (calling(content="<tool_call>\n<function=weather></function>\n</tool_call>"), "markup", "messages[1].content"),
        (PAIR | {"completion": "ok<|eot_id|>"}, "markup", "completion"),
        (PAIR | {"completion": "[TOOL_CALLS]weather"}, "markup", "completion"),
        (ONE | {"chat_template_kwargs": {"enable_thinkng": False}}, "unused", "enable_thinkng"),
    ],
)
def test_a_row_is_remarked_on(row, kind, field):
    is_fault = kind != "unused"
    assert Row(GUARD, row, allow=[kind] * is_fault).remarks == {(kind, field)}
    plain = Row(GUARD, row)
    assert (f"(--allow {kind} " in plain.error, not plain.ids) == (is_fault, is_fault)


@pytest.mark.parametrize(
    "header", ["", "{% if m.role == 'tool' %}{{ messages[1].tool_calls[0].function.name }}: {% endif %}"]
)
def test_a_result_that_would_be_credited_to_another_call_is_a_fault(header):
    guard = guard_for(
        AGENT.replace("    {%- if message.reas", header.replace("m.", "message.") + "{%- if message.reas"), eos=END
    )
    calls = [{"id": name, "type": "function", "function": {"name": name, "arguments": {}}} for name in "ab"]
    first, second = ({"role": "tool", "tool_call_id": name, "content": "Done."} for name in "ab")
    asked = [user("p"), assistant("", tool_calls=calls, weight=0)]
    assert not Row(guard, chat(*asked, first, assistant("r"))).error
    assert "--allow result" in Row(guard, chat(*asked, second, first, assistant("r"))).error
    assert bool(Row(guard, chat(*asked, first, second, assistant("r"))).error) == bool(header)


def test_a_message_of_reasoning_is_not_trained_as_an_answer():
    assert not Row(GUARD, chat(user("p"), assistant("r", channel="final"))).error
    assert "--allow inline_reasoning" in Row(GUARD, chat(user("p"), assistant("Hm.", channel="analysis"))).error


def test_required_names_are_used_by_a_template_that_only_compares_them():
    marks = "{% for name in tool.function.parameters.properties %}{{ name }}{{ '!' if name in tool.function.parameters.required }}{% endfor %}"
    row = Row(guard_for(AGENT.replace("{{- tool | tojson ~ '\\n' }}", marks), eos=END), calling(CALL))
    assert "city!" in row.text and not [field for _, field in row.remarks if "required" in field]


def test_a_marker_that_also_stands_inside_a_reply_is_not_advised_as_a_stop_token():
    source = AGENT.replace("'<tool_call>' +", "'<|im_end|><tool_call>' +")
    assert "eos_token_id" in Row(guard_for(AGENT), PAIR).error
    assert "--allow no_stop" in (error := Row(guard_for(source), PAIR).error) and "eos_token_id" not in error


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
def test_a_character_that_is_left_out_or_becomes_the_stop_token_is_a_fault(unknown):
    vocabulary = {piece: index for index, piece in enumerate([END, "\n", *map(chr, range(32, 127))])}
    backend = Tokenizer(models.BPE(vocabulary, [], unk_token=unknown))
    backend.decoder = decoders.Fuse()
    backend.add_special_tokens([END, "<|im_start|>"])
    guard = guard_for(CHATML + PROMPT, eos=END, backend=backend, unk_token=END)
    assert Row(guard, chat(user("é"), assistant("é", weight=0), user("p"), assistant("r"))).remarks == set()
    assert Row(guard, chat(user("p"), assistant("café")), allow=["unknown"]).remarks == {
        ("unknown", "messages[1].content")
    }
