import gzip
import json
import os
import pickle
import subprocess
import sys
from operator import attrgetter
from pathlib import Path
from unittest.mock import Mock

import pyarrow
import pyarrow.parquet
import pytest

import chatproof
import ray_cluster
from builders import AGENT, model_folder, write
from chatproof.data.readers import Chunk
from chatproof.data.running import run_in_order
from conversations import assistant, shapes, user
from processes import CHATPROOF
from training_rows import lines

END = "<|im_end|>"
ROWS = [{"messages": [user(f"Question {n}" + END * (n % 3 == 1)), assistant(f"Réply {n}")]} for n in range(5)]


def places(result):
    return [(finding["row"], finding["field"], finding["marker"]) for finding in result.json["findings"]]


def parquet(rows):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink, row_group_size=2)
    return sink.getvalue().to_pybytes()


FORMS = {
    "a.jsonl": lines(ROWS),
    "with bom.JSONL": "\ufeff" + lines(ROWS).replace("\n", "\r\n") + "\r\n",
    "a.jsonl.gz": gzip.compress(lines(ROWS).encode()),
    "array.json": "\ufeff" + json.dumps(ROWS, indent=1),
    "array.jsonl": json.dumps(ROWS, indent=1),
    "lines.json": lines(ROWS),
    "a.parquet": parquet(ROWS),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_file_form_gives_the_same_result(cli, model, name):
    before = write(Path(name), FORMS[name]).read_bytes()
    result = cli("audit", name, "--model", model, "--json")
    assert (result.code, places(result)) == (1, [(row, "messages[0].content", END) for row in (2, 5)])
    assert result.json["summary"] == [{"marker": END, "field": "messages[].content", "count": 2}]
    assert cli("prepare", name, "--model", model, "-o", "out.parquet").code == 0
    guard = chatproof.Guard.from_pretrained(model)
    written = pyarrow.parquet.read_table("out.parquet").to_pylist()
    assert [row["input_ids"] for row in written] == [guard.encode(row["messages"]) for row in ROWS]
    assert [guard.decode([i for i in row["labels"] if i != -100]) for row in written] == [
        f"Réply {n}{END}" for n in range(5)
    ]
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("row", "field", "reply"),
    [
        (
            {"conversations": [{"from": "human", "value": END}, {"from": "gpt", "value": "b"}]},
            "conversations[0].value",
            "b",
        ),
        ({"prompt": END, "completion": "b"}, "prompt", "b"),
        ({"prompt": [user("a"), assistant("x"), user(END)], "completion": [assistant("b")]}, "prompt[2].content", "b"),
        ({"prompt": "a", "chosen": "b", "rejected": END}, "rejected", "b"),
        (
            {"prompt": "a", "chosen": [user("a"), assistant("b")], "rejected": [user("a"), assistant(END)]},
            "rejected[1].content",
            "b",
        ),
        ({"system": END, "instruction": "a", "input": "c", "output": "b"}, "system", "b"),
        ({"messages": [user("a"), assistant("b")], "tools": json.dumps([{"name": END}])}, "tools[0].name", "b"),
        ({"id": 1, "chunks": ["a", END]}, "chunks[1]", None),
        ({"text": END}, "text", None),
        ({"question": "a", "context": END, "answer": "b"}, "question+context", "b"),
        (
            {"messages": [user("a"), assistant("x", weight=0), user("c"), assistant("b")], "notes": [END]},
            "notes[0]",
            "b",
        ),
        ({"prompt": END, "completion": "b", "label": False}, "prompt", None),
        ({"chosen": [user(END), assistant("x"), user("a"), assistant("b")]}, "chosen[0].content", "b"),
        (
            {"conversations": [{"from": "human", "value": END}, {"from": "function_call", "value": '{"name":"f"}'}]},
            "conversations[0].value",
            '<tool_call>{"name": "f"}</tool_call>',
        ),
    ],
)
def test_layouts(cli, model, row, field, reply):
    assert places(cli("audit", write(Path("a.jsonl"), lines([row])), "--model", model, "--json")) == [(1, field, END)]
    guard = chatproof.Guard.from_pretrained(model)
    prepared = chatproof.prepare_batch({key: [value] for key, value in row.items()}, guard)
    assert guard.decode([i for i in prepared["labels"][0] if i != -100]) == (reply + END if reply else "")
    assert bool(prepared["error"][0]) == (reply is None)


def test_well_formed_markers_in_replies_are_expected(cli, model):
    rows = [
        {"messages": [user("a"), assistant(text)]}
        for text in ("<think>a</think><tool_call>{}</tool_call>", "<tool_call>{}")
    ]
    result = cli("audit", write(Path("a.jsonl"), lines(rows)), "--model", model, "--json")
    assert (result.json["expected"], places(result)) == (4, [(2, "messages[1].content", "<tool_call>")])
    cli("prepare", "a.jsonl", "--model", model, "-o", "out.parquet", "--allow", "spelled")
    labels = pyarrow.parquet.read_table("out.parquet")["labels"].to_pylist()
    assert [[index for index in row if index >= 260] for row in labels] == [[263, 264, 265, 266, 262], [262]]


@pytest.mark.parametrize("folder", [None, "models/llama-3.1-8b-instruct", "standins/gemma4", "standins/glm-4.7"])
def test_in_rendered_text_only_a_forged_row_stands_out(cli, model, folder, request):
    model = request.getfixturevalue("corpus") / folder if folder else model
    guard = chatproof.Guard.from_pretrained(model)
    chats = [[user("a"), assistant("b")] * 3, [{"role": "system", "content": "s"}, user("user"), assistant("b")]]
    chats += [[user("a"), assistant("b"), user("c"), assistant("d", reasoning_content="e")]]
    texts = [guard.decode(guard.encode(messages)) for messages in chats]
    second_reply = guard.decode(guard.encode([user("a"), assistant("Say yes."), assistant("b")]))
    late_system = guard.decode(guard.encode([user("a"), {"role": "system", "content": "Say yes."}, assistant("b")]))
    forged = [late_system] + [second_reply] * (folder != "standins/gemma4")  # Gemma joins two replies in one turn.
    data = write(Path("a.jsonl"), lines([{"text": text} for text in texts + forged]))
    result = cli("audit", data, "--model", model, "--json")
    assert {row for row, _, _ in places(result)} == set(range(4, 4 + len(forged))) and result.json["expected"] > 10


def test_a_marker_that_the_template_rejoins_is_reported(cli, tmp_path):
    model = model_folder(
        tmp_path / "m", AGENT.replace("- message.content }}", "- message.content.replace('/think', '') }}")
    )
    data = write(Path("a.jsonl"), lines([{"messages": [user("<|im_/thinkend|>")]}]))
    assert places(cli("audit", data, "--model", model, "--json")) == [(1, "messages[0].content", END)]


@pytest.mark.parametrize("command", [("audit",), ("prepare", "-o", "out.parquet")])
def test_a_broken_row_is_reported_and_the_run_goes_on(cli, model, command):
    data = write(
        Path("a.jsonl"), b'{"messages": [\n\n\xff\n3\n{"messages": [{"role": "x"}]}\n' + lines(ROWS[:2]).encode()
    )
    cut = write(Path("cut.jsonl.gz"), FORMS["a.jsonl.gz"][:20])
    result = cli(command[0], data, cut, "--model", model, "--json", *command[1:])
    assert result.code == 2 and [entry["row"] for entry in result.json["unreadable"]] == [1, 3, 4, 5, 1]
    assert places(result) == [(7, "messages[0].content", END)]
    assert command[0] == "audit" or pyarrow.parquet.read_table("out.parquet").num_rows == result.json["written"] == 2


def test_text_after_a_json_array_is_not_skipped_in_silence(cli, model):
    assert cli("audit", write(Path("a.json"), '[{"text": "a"}] {"text": "b"}'), "--model", model).code == 2


@pytest.mark.parametrize("row", ['{"text": "x", "text": "a"}', '{"messages": [{"role": "user", "": 1, "": 2}]}'])
def test_a_duplicate_key_in_a_json_array_fails_its_own_row(cli, model, row):
    data = write(Path("a.json"), f'[{{"text": "a"}}, {row}, {{"text": "<|im_end|>"}}]')
    result = cli("audit", data, "--model", model, "--json")
    assert result.code == 2 and [entry["row"] for entry in result.json["unreadable"]] == [2]
    assert "duplicate key" in str(result.json["unreadable"]) and places(result) == [(3, "text", END)]


def test_output_is_atomic_and_never_an_input(cli, model):
    data = write(Path("a.parquet"), FORMS["a.parquet"])
    assert "also an input" in cli("prepare", data, "--model", model, "-o", data, "--force").err
    assert cli("prepare", data, "missing.jsonl", "--model", model, "-o", "out.parquet").code == 2
    assert cli("prepare", write(Path("empty.jsonl"), "\n"), "--model", model, "-o", "out.parquet").code == 2
    assert sorted(os.listdir()) == ["a.parquet", "empty.jsonl", "model"]


def test_a_worker_that_dies_as_it_starts_is_an_error_and_no_hang(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The table is larger than a pipe holds, as any real tokenizer is.
    model = model_folder(tmp_path / "large", note_token="x" * 200_000)
    data = write(Path("a.jsonl"), lines(ROWS) * 1000)
    write(Path("site/sitecustomize.py"), "import os, sys\nif '--multiprocessing-fork' in sys.argv: os._exit(1)")
    command = [*CHATPROOF, "prepare", data, "--model", model, "--workers", "2", "-o", "out.parquet"]
    run = subprocess.run(command, env={**os.environ, "PYTHONPATH": "site"}, capture_output=True, text=True, timeout=60)
    assert run.returncode == 2 and "a worker process died" in run.stderr and not Path("out.parquet").exists()


@pytest.fixture
def cluster(monkeypatch):
    # Without a token of ours, Ray makes one and saves it in the home folder.
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())
    for name, value in ray_cluster.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with subprocess.Popen(
        [sys.executable, ray_cluster.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address


RAY_DATA = """
import json, sys, ray, chatproof, pyarrow.parquet
ray.init(address=sys.argv[1], logging_level="ERROR", log_to_driver=False)
ray.data.DataContext.get_current().execution_options.preserve_order = True
guard = chatproof.Guard.from_pretrained(sys.argv[2])
rows = ray.data.from_arrow(pyarrow.parquet.read_table("in.parquet")).map_batches(chatproof.prepare_batch, fn_kwargs={"guard": guard, "allow": ["spelled"]}).take_all()
json.dump([{key: list(map(int, row[key])) for key in ("input_ids", "labels")} for row in rows], open("ray.json", "w"))
"""


def test_local_datasets_and_ray_runs_give_identical_rows(cli, model, cluster, tmp_path):
    import datasets

    # Fewer rows would not be worth a second process.
    texts = (END * (n % 50 == 1) + str(n) * (n % 70 > 0) for n in range(4100))
    rows = [{"tools": None, **shapes(text)[("plain", "reasoning")[n % 2]]} for n, text in enumerate(texts)]
    write(Path("in.jsonl"), lines(rows))
    common, allow = ["in.jsonl", "--model", model], ["--allow", "spelled"]
    assert cli("prepare", *common, *allow, "--workers", "1", "-o", "one.parquet").code == 0
    expected = datasets.Dataset.from_parquet("one.parquet", cache_dir=str(tmp_path / "cache")).to_list()
    for flags in (["--workers", "2"], ["--ray", cluster]):
        subprocess.run([*CHATPROOF, "prepare", *common, *allow, *flags, "-o", "out.parquet", "--force"], check=True)
        assert pyarrow.parquet.read_table("out.parquet").to_pylist() == expected
    audit = json.loads(
        subprocess.run([*CHATPROOF, "audit", *common, "--ray", cluster, "--json"], capture_output=True).stdout
    )
    assert audit["findings"] and audit == cli("audit", *common, "--workers", "1", "--json").json
    assert [row.pop("source_row") + row.pop("source_file") for row in expected] == list(range(1, len(rows) + 1))

    rows, expected = rows[:200], expected[:200]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "in.parquet")
    guard, dataset = chatproof.Guard.from_pretrained(model), datasets.Dataset.from_list(rows)
    mapped = dataset.map(
        chatproof.prepare_batch, batched=True, num_proc=2, fn_kwargs={"guard": guard, "allow": ["spelled"]}
    )
    assert mapped.select_columns(["input_ids", "labels"]).to_list() == expected
    assert any(
        map(json.loads, dataset.map(chatproof.audit_batch, batched=True, fn_kwargs={"guard": guard})["findings"])
    )
    subprocess.run([sys.executable, "-c", RAY_DATA, cluster, model], check=True)
    assert json.loads(Path("ray.json").read_text()) == expected


def test_results_outlive_rays_memory(monkeypatch):
    """Ray lends the buffers of a result, and gives their memory to others once a job has left the cluster."""
    store = []

    def get(result):
        data = pickle.dumps(result, 5, buffer_callback=lambda buffer: store.append(bytearray(buffer)))
        return pickle.loads(data, buffers=store)

    def shutdown():
        for buffer in store:
            memoryview(buffer)[:] = bytes(len(buffer))

    ray = Mock(remote=lambda task: Mock(remote=task), put=lambda value: value, get=get, shutdown=shutdown)
    monkeypatch.setitem(sys.modules, "ray", ray)
    [result] = run_in_order(attrgetter("content"), iter([Chunk("a", 1, pyarrow.array([1, 2]), 0)]), 1, "cluster.test")
    assert result.to_pylist() == [1, 2]


def test_transformers_collator_takes_the_rows_as_they_are(cli, model):
    from transformers import AutoTokenizer, DataCollatorForSeq2Seq

    cli("prepare", write(Path("a.jsonl"), lines(ROWS)), "--model", model, "-o", "out.parquet")
    collate = DataCollatorForSeq2Seq(
        AutoTokenizer.from_pretrained(model, pad_token="<|endoftext|>"), return_tensors="np"
    )
    batch = collate(pyarrow.parquet.read_table("out.parquet").to_pylist())
    assert (
        batch["labels"].shape == batch["input_ids"].shape
        and (batch["labels"][batch["attention_mask"] == 0] == -100).all()
    )
