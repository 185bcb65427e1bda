"""The options and the report of `prepare`."""

import os
import signal
import subprocess
from pathlib import Path

import pyarrow.parquet
import pytest

from builders import AGENT, model_folder, write
from conversations import assistant, user
from processes import CHATPROOF
from training_rows import chat, lines

END = "<|im_end|>"
PLAIN = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"


@pytest.fixture
def prepare(cli, model):
    def run(rows, *flags, model=model):
        return cli(
            "prepare", write(Path("a.jsonl"), lines(rows)), "--model", model, "-o", "out.parquet", "--force", *flags
        )

    return run


def pair(prompt="p", reply="r", **columns):
    return {"prompt": prompt, "completion": reply, **columns}


def written():
    return pyarrow.parquet.read_table("out.parquet").to_pylist()


def test_the_report(prepare):
    rows = [{"prompt": "p", "chosen": "r", "rejected": "x"}, pair(weight=0.5), pair(reply="r" + END, id=3)]
    assert prepare(rows, "--show", "1", "--allow", "spelled").out.splitlines() == [
        "a.jsonl:2: not written: weight is neither 0 nor 1, and labels can only mask a reply or train it in full; make it one of them (--allow weight writes it anyway)",
        "a.jsonl:3: completion: <|im_end|>",
        "",
        "marker      field       count",
        "<|im_end|>  completion  1",
        "warning: 1 row (a.jsonl:3): completion holds the stray marker <|im_end|>, which the model would learn to spell as text; remove it",
        "note: rejected is not used, since this output is for supervised training; for DPO, give the trainer the tokenizer from chatproof.wrap (1 row)",
        "note: id is unused: it never reached the prompt (1 row)",
        "",
        "a.jsonl:1, with the trained text in ⟦ ⟧:",
        "  | <|im_start|>user",
        "  | p<|im_end|>",
        "  | <|im_start|>assistant",
        "  | ⟦r<|im_end|>⟧",
        "",
        "Tokens in a sequence: min 23, p50 23, p90 33, p99 33, max 33. 14 of 56 trained (25.0%).",
        "2 of 3 rows written to out.parquet; 1 stray marker kept as text.",
    ]


def test_show_alone_writes_nothing_and_keeps_text_as_text(cli, model):
    data = write(Path("a.jsonl"), lines([pair("\x1b[2J⟦x⟧"), pair()]))
    result = cli("prepare", data, "--model", model, "--show", "1")
    assert result.code == 0 and "\x1b" not in result.out and result.out.count("⟦") == 2
    assert sorted(os.listdir()) == ["a.jsonl", "model"] and "--output" in cli("prepare", data, "--model", model).err
    [_, second] = cli("prepare", data, "--model", model, "--show", "5", "--json").json["shown"]
    assert [stretch["text"] for stretch in second["stretches"] if stretch["trained"]] == ["r" + END]


def test_percentiles(prepare):
    tokens = prepare([pair("p" * n) for n in range(1, 101)], "--json").json["tokens"]
    assert tokens == {"total": 7250, "trained": 200, "min": 23, "p50": 72, "p90": 112, "p99": 121, "max": 122}


def test_max_length_lists_longer_rows_and_cuts_none(prepare):
    result = prepare([pair("p" * n) for n in (1, 2, 3)], "--max-length", "24")
    assert result.code == 2 and "a.jsonl:3: not written: 25 tokens" in result.out
    assert [len(row["input_ids"]) for row in written()] == [23, 24]


def test_drop_stray(prepare):
    report = prepare([pair(END), pair(reply="<think>a</think>b")], "--drop-stray", "--json").json
    assert [entry["row"] for entry in report["unreadable"]] == [1] and len(written()) == 1


def test_a_template_overrides_the_models_and_is_scanned_first(prepare, tmp_path):
    assert prepare([pair()], "--template", write(Path("t.jinja"), "\ufeff" + PLAIN)).code == 0
    expected = written()
    assert prepare([pair()], model=model_folder(tmp_path / "other", PLAIN)).code == 0 and written() == expected
    bare = model_folder(tmp_path / "bare", None)
    assert "--template" in prepare([pair()], model=bare).err
    assert prepare([pair()], "--template", "t.jinja", model=bare).code == 0
    assert "not rendered" in prepare([pair()], "--template", write(Path("t.jinja"), "{{ ''.__class__ }}")).err


def test_keep_carries_columns_whose_type_shows_late(prepare):
    rows = [pair(id=0, label=0), *(pair(id=n, mixed=n) for n in range(1, 1001)), pair(id=1001, score=0.5, mixed="a")]
    result = prepare(rows, "--keep", "id", "--keep", "score", "--keep", "mixed", "--json")
    assert [row["id"] for row in written()] == list(range(1, 1002)) and not result.json["notes"]
    assert [(row["score"], row["mixed"]) for row in written()[-2:]] == [(None, "1000"), (0.5, "a")]
    assert "no row has this column" in prepare([pair()], "--keep", "id").err


def test_an_end_marker_that_does_not_stop_generation_is_a_fault(prepare, tmp_path):
    base = model_folder(tmp_path / "base", eos_token="<|endoftext|>")
    assert prepare([pair()], model=base).code == 2
    report = prepare([pair()], "--json", "--allow", "no_stop", model=base).json
    assert report["rows_without_end_marker"] == 1 and "eos_token_id" in report["warnings"][0]["message"]
    write(base / "generation_config.json", {"eos_token_id": [260, 262]})
    assert not prepare([pair()], "--json", model=base).json["warnings"]


def test_the_output_is_kept_when_no_row_can_be_written(prepare):
    write(Path("out.parquet"), "earlier")
    result = prepare([pair(label=0)])
    assert result.code == 2 and "left as it was" in result.out and Path("out.parquet").read_text() == "earlier"


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_leaves_no_file(tmp_path, model, workers):
    data = write(tmp_path / "a.jsonl", lines([chat(user("a"), assistant("b"))]) * 200_000)
    command = [*CHATPROOF, "prepare", data, "--model", model, "--workers", workers, "-o", tmp_path / "out.parquet"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        process.stderr.readline()  # The first chunk is done.
        assert list(tmp_path.glob(".*.tmp"))
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert sorted(os.listdir(tmp_path)) == ["a.jsonl", "model"]


@pytest.mark.parametrize(
    ("printed", "text"),
    [
        ("message.content.replace('[end]', '</think>')", "a [end] b"),
        ("message.content | replace('[end]', '</think>')", "a [end] b"),
        ("'</' + message.content + '>'", "think"),
    ],
)
def test_audit_reports_a_marker_that_the_template_makes_of_plain_text(cli, tmp_path, printed, text):
    model = model_folder(tmp_path / "m", AGENT.replace("- message.content }}", f"- {printed} }}}}"))
    result = cli("audit", write(Path("a.jsonl"), lines([chat(user(text))])), "--model", model)
    assert result.code == 1 and "a.jsonl:1: messages[0].content: </think>" in result.out
