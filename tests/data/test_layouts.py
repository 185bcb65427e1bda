"""Each layout is read as its authors mean it: to the same ids and labels as the plain messages that it stands for."""

import json

import pytest

from builders import AGENT
from conversations import assistant, call, tool, user
from training_rows import RESULT, Row, chat, guard_for

GUARD = guard_for(AGENT, eos="<|im_end|>")
SYSTEM = {"role": "system", "content": "s"}
FUNCTION, SCHEMA = call()["function"], tool()["function"]
ONE = chat(user("p"), assistant("r"))
TWO = chat(user("a"), assistant("b"), user("p"), assistant("r"))
LAST_OF_TWO = chat(user("a"), assistant("b", weight=0), user("p"), assistant("r"))
AGENTIC = chat(user("p"), assistant("So.", tool_calls=[call()]), RESULT, assistant("r"), tools=[tool()])
HH = "\n\nHuman: a\n\nAssistant: b\n\nHuman: p\n\nAssistant:"


def turns(**speakers):
    return [{"from": speaker.rstrip("_"), "value": value} for speaker, value in speakers.items()]


def text(words):
    return {"type": "text", "text": words}


SAME = {
    "OpenAI, older": (
        chat(
            user("p"),
            assistant("So.", function_call={**FUNCTION, "arguments": json.dumps(FUNCTION["arguments"])}),
            {"role": "function", "name": "weather", "content": "Rain."},
            assistant("r"),
            functions=[SCHEMA],
        ),
        AGENTIC,
    ),
    "OpenAI, refusal": (chat(user("p"), assistant(None, refusal="r")), ONE),
    "OpenAI, open-ended": ({"prompt": "", "completion": "r"}, chat(user(""), assistant("r"))),
    "OpenAI, preference": (
        {"input": chat(user("p")), "preferred_output": [assistant("r")], "non_preferred_output": [assistant("x")]},
        ONE,
    ),
    "Anthropic's blocks": (
        chat(
            user("p"),
            assistant(
                [text("So."), {"type": "tool_use", "id": "t", "name": "weather", "input": FUNCTION["arguments"]}]
            ),
            user([{"type": "tool_result", "tool_use_id": "t", "content": "Rain."}]),
            assistant("r"),
            tools=[{"name": "weather", "description": SCHEMA["description"], "input_schema": SCHEMA["parameters"]}],
        ),
        AGENTIC,
    ),
    "ShareGPT, tools": (
        {
            "conversations": turns(
                human="p", gpt="So.", function_call=json.dumps(FUNCTION), observation="Rain.", gpt_="r"
            ),
            "tools": json.dumps([tool()]),
        },
        AGENTIC,
    ),
    "ShareGPT's names as roles": (chat({"role": "Human", "content": "p"}, {"role": "gpt", "content": "r"}), ONE),
    "Hermes": (
        {"conversations": turns(system="<tools>weather</tools>", human="p", gpt="r"), "tools": json.dumps([tool()])},
        chat({"role": "system", "content": "<tools>weather</tools>"}, user("p"), assistant("r")),
    ),
    "Alpaca, history": (
        {"instruction": "p", "input": "", "output": "r", "system": "s", "history": [["a", "b"]]},
        chat(SYSTEM, *TWO["messages"]),
    ),
    "Alpaca, numbers": ({"instruction": "p", "input": 21, "output": 42}, chat(user("p\n\n21"), assistant("42"))),
    "Alpaca, zero": ({"instruction": "p", "input": 0, "output": False}, chat(user("p\n\n0"), assistant("false"))),
    "Alpaca, NaN": ({"instruction": "p", "input": float("nan"), "output": "r", "history": []}, ONE),
    "a spreadsheet's headers": ({"Instruction": "p", "Input": " ", "Output": "r"}, ONE),
    "input and output": ({"instruction": "", "input": "p", "output": "r"}, ONE),
    "HH": ({"chosen": HH + " r", "rejected": HH + " x"}, LAST_OF_TWO),
    "HH with a prompt": ({"prompt": HH, "chosen": " r", "rejected": " x"}, LAST_OF_TWO),
    "HH as text": ({"text": HH + " r"}, TWO),
    "TRL, unpaired": ({"prompt": [user("p")], "completion": [assistant("r")], "label": True}, ONE),
    "TRL, stepwise": (
        {"prompt": "p", "completions": ["1", "2"], "labels": [True, True]},
        chat(user("p"), assistant("1\n2")),
    ),
    "messages and a response": (chat(user("p"), response="r"), ONE),
    "messages as JSON text": ({"prompt": json.dumps([user("p")]), "chosen": json.dumps([assistant("r")])}, ONE),
    "messages as pandas writes them": ({"prompt": str([user("p")]), "completion": str([assistant("r")])}, ONE),
    "a reply that is a chat": (
        {"prompt": "p", "completion": json.dumps(ONE["messages"])},
        chat(user("p"), assistant(json.dumps(ONE["messages"]))),
    ),
    "a system prompt given twice": (chat(SYSTEM, *ONE["messages"], system="s"), chat(SYSTEM, *ONE["messages"])),
    "a flag for each message": ({**TWO, "loss_mask": [0, 0, 0, 1]}, LAST_OF_TWO),
    "a flag on every part": (
        chat(user("a"), assistant([text("b") | {"train": False}]), user("p"), assistant("r")),
        LAST_OF_TWO,
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_a_layout_reads_as_its_messages(name):
    row, plain = (Row(GUARD, each) for each in SAME[name])
    assert plain.trained and (row.error, row.text, row.trained) == ("", plain.text, plain.trained)
    assert {kind for kind, _ in row.remarks} <= ({"unused"} if name == "Hermes" else {"rejected"})


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"prompt": "p", "chosen": None, "rejected": "x"}, "chosen is missing"),
        ({"chosen": [], "rejected": ONE["messages"]}, "chosen is missing"),
        ({"prompt": "p", "chosen": "x", "rejected": "x"}, "the same as rejected"),
        *(({"prompt": "p", "completion": "x", "label": bad}, "label marks") for bad in (0, False, "False", -1, "bad")),
        ({**ONE, "Label": 0}, "label marks"),
        ({**ONE, "kto_tag": False}, "kto_tag marks"),
        ({**ONE, "weight": 0}, "weight marks"),
        ({**ONE, "loss_mask": [0, 0, 1]}, "one for each message"),
        ({"prompt": "p", "completions": ["1", "2"], "labels": [True, False]}, "a step as wrong"),
        ({"prompt": "p", "completions": ["1", "2"]}, "alternatives"),
        ({"prompt": "p", "completion": ""}, "not a conversation"),
        ({"prompt": [user("p")]}, "no completion"),
        ({"text": "The sky is blue."}, "not a conversation"),
        ({"chosen": "The sky is blue.", "rejected": "The sky is green."}, "not a conversation"),
        ({"chosen": HH + " r\n\nAssistant: more"}, "do not alternate"),
        ({"chosen": HH + " r\n\nHuman: q\n\nAssistant: s", "rejected": HH + " x"}, "more turns"),
        ({"instruction": "p", "output": "r", "history": [["a"]]}, "history: expected"),
        ({"prompt": "p", "completion": [{"type": "PERSON", "text": "Bo"}]}, "completion[0].role"),
        (
            {
                "prompt": "[{'role': 'user', 'content': 'a'}\n {'role': 'user', 'content': 'b'}]",
                "completion": ONE["messages"][1:],
            },
            "as JSON",
        ),
        (chat(user("p"), {"role": "assistant"}), "messages[1].content: missing"),
        (chat(user("p"), assistant("", tool_calls=[{"function": {"arguments": {}}}])), "a function's name"),
    ],
)
def test_a_row_that_must_not_be_trained_on_is_listed(row, reason):
    result = Row(GUARD, row)
    assert reason in result.error and not result.ids


def test_what_is_not_used_is_named_but_an_id_is_not():
    messages = [
        user("p") | {"train": True},
        assistant("", tool_calls=[call()], rating=5),
        RESULT,
        assistant("r"),
    ]
    assert Row(GUARD, chat(*messages, id=7, source="web")).remarks == {
        ("unused", field) for field in ("id", "source", "messages[0].train", "messages[1].rating")
    }


def chatml(body):
    source = "{% for m in messages %}<|im_start|>{{ m.role }}\n" + body + "<|im_end|>{% endfor %}"
    source += "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    return guard_for(source, eos="<|im_end|>")


def test_a_result_gets_one_wrapper():
    guard = chatml("{{ '<tool_response>\n' + m.content + '\n</tool_response>' if m.role == 'tool' else m.content }}")
    wrapped = RESULT | {"content": "<tool_response>\nRain.\n</tool_response>\n<tool_response>Rain.</tool_response>"}
    first = [user("p"), assistant("So.")]
    row = Row(guard, chat(*first, wrapped, assistant("x", weight=0), assistant("r")))
    assert row.text == Row(guard, chat(*first, RESULT, RESULT, assistant("x"), assistant("r"))).text
    assert (row.trained, row.remarks) == (["So.<|im_end|>", "r<|im_end|>"], set())


@pytest.mark.parametrize(
    ("body", "message", "printed"),
    [
        ("{% for p in m.content %}{{ p.text }}{% endfor %}", user("Text"), "user\nText<"),
        ("{{ m.content }}", RESULT | {"content": {"rain": True}}, '{"rain": true}'),
        ("{{ m.content }}", RESULT | {"content": [text("Rain.")]}, "tool\nRain.<"),
        ("{{ m.content if m.role != 'developer' }}", {"role": "developer", "content": "Text"}, "system\nText<"),
        ("{{ m.reasoning_content }}|{{ m.content }}", assistant([{"type": "thinking", "thinking": "Hm"}, text("a")]), "Hm|a"),
        ("{{ m.content }}{% for c in m.tool_calls %}{{ c.function.arguments | tojson }}{% endfor %}", assistant("a", tool_calls=[{"name": "f"}]), "a{}"),
    ],
)  # fmt: skip
def test_a_message_is_put_in_the_form_that_the_template_prints(body, message, printed):
    assert printed in Row(chatml(body), chat(user("p"), message, assistant("r")), allow=["lost", "cut"]).text


def test_what_a_template_cannot_print_is_listed():
    guard, caller = chatml("{{ m.content }}"), assistant("", tool_calls=[call()])
    assert "learn to say nothing" in Row(guard, chat(user("p"), caller)).error
    assert "only text" in Row(guard, chat(user([{"type": "image"}]), assistant("r"))).error
    assert "--allow cut --allow lost" in Row(guard, AGENTIC).error
    broken = assistant("", tool_calls=[{"function": {"name": "f", "arguments": '{"city": '}}])
    assert "not valid JSON" in Row(GUARD, chat(user("p"), broken)).error
