"""The ways in which data sets spell one row: each is read as its author meant, or is listed."""

import json

import pytest

from builders import AGENT
from conversations import assistant, tool, user
from training_rows import RESULT, Row, chat, guard_for

END = "<|im_end|>"
GUARD = guard_for(AGENT, eos=END)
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
    "a prompt that is a chat": (
        {"prompt": json.dumps([user("p")]), "completion": "r"},
        chat(user(json.dumps([user("p")])), assistant("r")),
    ),
    "a request in a cell": ({"input": json.dumps(chat(user("p"))), "preferred_output": [assistant("r")]}, ONE),
    **{
        f"the reply {text}": ({"prompt": "p", "completion": text}, chat(user("p"), assistant(text)))
        for text in (
            '{"type": "text", "text": "r"}',
            '{"role": "user", "content": "Bo"}',
            '[{"type": "text", "text": "r"}]',
            '{"type": "text", oops',
        )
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
