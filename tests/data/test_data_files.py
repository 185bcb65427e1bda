"""The same rows give the same result in every file format."""

import csv
import io
import json
import os
from pathlib import Path

import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from builders import write
from conversations import assistant, user
from training_rows import chat, lines

END = "<|im_end|>"
ROWS = [
    {
        "instruction": f'Line {n},\n"é"' + END * (n == 1),
        "input": [21, None, 0][n],
        "output": f"Reply {n}",
        "label": n < 2,
    }
    for n in range(3)
]
CHATS = [chat(user("a" + END), assistant("b", weight=0), user("c"), assistant("d")), chat(user("e"), assistant("f"))]


def outcome(cli, model, *data):
    Path("out.parquet").unlink(missing_ok=True)
    reports = [
        cli(*command, *data, "--model", model, "--json").json
        for command in (["audit"], ["prepare", "-o", "out.parquet"])
    ]
    listed = [
        [{**entry, "file": ""} for entry in report[key]] for report in reports for key in ("findings", "unreadable")
    ]
    return listed, pyarrow.parquet.read_table("out.parquet", columns=["input_ids", "labels"]).to_pylist()


def as_csv(rows, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **options)
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, list) else v for k, v in row.items()} for row in rows)
    return text.getvalue()


def save_to_disk(path, rows):
    import datasets

    datasets.Dataset.from_list(rows).save_to_disk(path)
    write(path / "cache-0.arrow", (path / "data-00000-of-00001.arrow").read_bytes())


WRITERS = {
    "a.csv": lambda path, rows: write(path, "\ufeff" + as_csv(rows) + "\r\n"),
    "b.CSV": lambda path, rows: write(path, as_csv(rows, delimiter=";")),
    "a.tsv": lambda path, rows: write(path, as_csv(rows, delimiter="\t")),
    "a.csv.zst": lambda path, rows: write(path, pyarrow.compress(as_csv(rows).encode(), "zstd", asbytes=True)),
    "a.jsonl.zst": lambda path, rows: write(path, pyarrow.compress(lines(rows).encode(), "zstd", asbytes=True)),
    "a.json": write,
    "objects.json": lambda path, rows: write(path, "\n".join(json.dumps(row, indent=1) for row in rows)),
    "a.parquet": lambda path, rows: pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path),
    "a.arrow": lambda path, rows: pyarrow.feather.write_feather(pyarrow.Table.from_pylist(rows), path),
    "saved": save_to_disk,
}


@pytest.mark.parametrize("rows", [ROWS, CHATS])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_result(cli, model, name, rows):
    WRITERS[name](Path(name), rows)
    expected = outcome(cli, model, write(Path("plain.jsonl"), lines(rows)))
    assert outcome(cli, model, name) == expected and len(expected[1]) == 2 and expected[0][0]


def test_a_space_after_each_comma_is_not_text(cli, model):
    expected = outcome(cli, model, write(Path("a.jsonl"), lines([{"prompt": "a, b", "completion": "c"}])))
    assert outcome(cli, model, write(Path("a.csv"), 'completion, prompt\nc, "a, b"\n')) == expected


def test_an_empty_text_is_audited_as_clean(cli, model):
    assert cli("audit", write(Path("a.jsonl"), lines([{"text": ""}])), "--model", model).code == 0


def test_folders_and_globs_are_read_in_order(cli, model):
    for name, row in zip(("set/b/train.jsonl", "set/train.jsonl"), CHATS, strict=True):
        write(Path(name), lines([row]))
    for name in ("README.md", "notes.txt", ".cache/a.json"):
        write(Path("set", name), "text")
    expected = outcome(cli, model, write(Path("plain.jsonl"), lines(CHATS)))
    assert outcome(cli, model, "set") == outcome(cli, model, "set/**/*.jsonl") == expected
    report = cli("prepare", "set", "--model", model, "-o", "out.parquet", "--force").out
    assert "Arrow: set/notes.txt\n" in report
    assert "matches no file" in cli("audit", "set/*.csv", "--model", model).err


def test_parquet_with_json_binary_and_time_columns(cli, model):
    texts = pyarrow.array([[json.dumps(message) for message in row["messages"]] for row in CHATS])
    times = pyarrow.array([1, 2], pyarrow.timestamp("ns", "UTC"))
    columns = {
        "messages": pyarrow.ListArray.from_arrays(texts.offsets, texts.values.cast(pyarrow.json_())),
        "note": [b"\xff" + END.encode(), END.encode()],
        "at": times,
        "meta": pyarrow.StructArray.from_arrays([times, pyarrow.array([1, 2], pyarrow.duration("ns"))], ["at", "for"]),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), "a.parquet")
    (findings, unreadable, *_), written = outcome(cli, model, "a.parquet")
    assert [(f["row"], f["field"]) for f in findings] == [(1, "note"), (1, "messages[0].content"), (2, "note")]
    assert not unreadable and written == outcome(cli, model, write(Path("a.jsonl"), lines(CHATS)))[1]
    cli("prepare", "a.parquet", "--model", model, "-o", "kept.parquet", "--keep", "at")
    assert pyarrow.parquet.read_table("kept.parquet")["at"].combine_chunks() == times


def test_odd_values_in_an_array_read_as_in_json_lines(cli, model, monkeypatch):
    monkeypatch.setattr("chatproof.data.text_files._BLOCK", 7)  # So that values are cut between reads.
    rows = [
        b'{"prompt": "\\ud800", "completion": "b"}',
        b'{"prompt": "\xff", "completion": "b"}',
        b'{"prompt": "a", "completion": "b", "score": NaN}',
        b"123456789012345",
        b'{"prompt": "a", "completion": %d}' % (2**63 + 5),
        b'{"prompt": "a", "completion": "b", "deep": %s}' % (b"[" * 70 + b"]" * 70),
        b'{"prompt": "<|im_end|>", "completion": "b"}',
    ]
    listed, written = outcome(cli, model, write(Path("a.json"), b"[" + b", ".join(rows) + b"]"))
    assert (listed, written) == outcome(cli, model, write(Path("a.jsonl"), b"\n".join(rows)))
    assert [entry["row"] for entry in listed[3]] == [1, 2, 4, 6] and len(written) == 3


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.json", "[" * 20_000 + "]" * 20_000, "nested more than 64 levels"),
        ("a.json", '[{"text": "a"}, {"text": ', "cannot be read from this row on"),
        ("a.csv", "prompt,completion\na,b,c\n", "3 cells and the header has 2"),
        ("a.csv", 'prompt,completion\na,"b\n', "line 2"),
        ("a.csv", "prompt,prompt\na,b\n", "twice"),
        ("a.csv", b"prompt,completion\na,caf\xe9\n", "save it as UTF-8"),
        ("a.jsonl.zst", pyarrow.compress(lines(CHATS).encode(), "zstd", asbytes=True)[:-9], "cannot be read"),
        ("a.arrow", b"ARROW1\0\0junk", "cannot be read"),
    ],
    ids=range(8),
)
def test_a_broken_file_names_the_cause(cli, model, name, content, reason):
    result = cli("audit", write(Path(name), content), "--model", model)
    assert result.code == 2 and reason in result.out


CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
CHATML += "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
ONE, PAIR = chat(user("p"), assistant("r")), {"prompt": "p", "completion": "r"}


def report_on(cli, model, *data):
    return cli("prepare", *data, "--model", model, "-o", "out.parquet", "--force", "--json").json


def test_a_test_split_is_left_out_unless_it_is_named(cli, model):
    train, test = (str(write(Path(f"dev/{name}.jsonl"), lines([PAIR]))) for name in ("train", "test"))
    for name in ("dev", "dev/", "dev/*.jsonl", "dev/**"):
        report = report_on(cli, model, name)
        assert (report["files"], report["held_out_files"], report["written"]) == ([train], [test], 1)
    assert report_on(cli, model, "dev", test)["files"] == [train, test]
    assert pyarrow.parquet.read_table("out.parquet")["source_file"].to_pylist() == [0, 1]
    assert report_on(cli, model, "dev/test*")["files"] == [test]
    assert cli("audit", "dev", "--model", model, "--json").json["rows"] == 2
    Path(train).unlink()
    assert "name the file" in report_on(cli, model, "dev")["message"]


@pytest.mark.parametrize("names", [["d/**/*.jsonl"], ["**/a.*"], ["d", "d/v2/a.jsonl"], ["d/*/a.jsonl", "./d/v2"]])
def test_each_file_is_read_once(cli, model, names):
    write(Path("d/v2/a.jsonl"), lines([PAIR]))
    for link, target in (("d/latest", "v2"), ("d/loop", "."), ("d/v2/up", "..")):
        Path(link).symlink_to(target)
    assert report_on(cli, model, *names)["rows"] == 1


@pytest.mark.parametrize("name", ["d", "d/**/*.jsonl"])
def test_a_folder_that_cannot_be_read_is_an_error(cli, model, monkeypatch, name):
    for folder in ("open", "shut"):
        write(Path("d", folder, "a.jsonl"), lines([PAIR]))
    listdir = os.listdir

    def refusing(path):  # Permissions do not stop the superuser.
        if str(path).endswith("shut"):
            raise PermissionError(13, "Permission denied")
        return listdir(path)

    monkeypatch.setattr(os, "listdir", refusing)
    result = cli("audit", name, "--model", model)
    assert result.code == 2 and "d/shut: cannot be read" in result.err


TSV = "prompt\tcompletion\n"
MESSAGE = json.dumps(assistant("Yes"))


@pytest.mark.parametrize(
    ("name", "content", "replies", "reason"),
    [
        ("a.tsv", TSV + 'Quote\t"To be\nSay yes.\tYes\nHeight\t6 ft 2"\nq\tr\n', ["r"], 'quote (")'),
        ("a.tsv", TSV + 'p\t"Yes," she said.\nq\t"To be\ns\tr\n', ['"Yes," she said.', '"To be', "r"], ""),
        ("a.tsv", TSV + 'p\t"Yes."\nq\tr\n', ["r"], 'quote (")'),
        ("a.tsv", TSV + 'p\t"One\ntwo ""2"""\n', ['One\ntwo "2"'], ""),
        ("a.csv", 'prompt,completion\nq,r\np,"Yes," she said.\n', ["r"], 'quote (")'),
        ("a.csv", "prompt,completion\np,r\n\ufeffPrompt,Completion\nq,s\n", ["r", "s"], ""),
        ("a.csv", "sep=|\nprompt|completion\np|a, b; c\n", ["a, b; c"], ""),
        ("a.csv", as_csv([{"prompt": [user("p")], "completion": [assistant("r")]}]), ["r"], ""),
        ("a.csv", as_csv([{"messages": str(ONE["messages"])}]), ["r"], ""),
        ("a.csv", as_csv([{"prompt": "p", "completion": f"[{MESSAGE}]"}]), [f"[{MESSAGE}]"], ""),
        ("a.jsonl", lines([{"prompt": "p", "completion": MESSAGE}]), [MESSAGE], ""),
        ("a.jsonl", '{"question": "p", "answer": 3.10}\n{"question": "p", "answer": 1E3}', ["3.10", "1E3"], ""),
    ],
    ids=range(12),
)
def test_text_stays_as_it_was_written(cli, model, name, content, replies, reason):
    report = report_on(cli, model, write(Path(name), content), "--show", "9")
    trained = [part["text"] for row in report["shown"] for part in row["stretches"] if part["trained"]]
    assert trained == [reply + END for reply in replies]
    assert [reason in entry["reason"] for entry in report["unreadable"]] == [True] * bool(reason)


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
