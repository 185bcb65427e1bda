"""Each reply is trained once, after the prompt that it would be generated from."""

import copy
import json
from pathlib import Path

import pyarrow.parquet
import pytest

import chatproof
from builders import model_folder, write
from chatproof.data.sequences import Sequencer
from conversations import assistant, user
from training_rows import Row, chat, guard_for, lines

END, HEADER = "<|im_end|>", "<|im_start|>assistant\n"
LAST_REASONING = "{{ '<think>' + m.reasoning_content + '</think>' if loop.last and m.reasoning_content }}"
FIRST, SECOND = assistant("b", reasoning_content="one"), assistant("d", reasoning_content="two")
THINKING, PLAIN = chat(user("a"), FIRST, user("c"), SECOND), chat(user("a"), assistant("b"), user("c"), assistant("d"))
BOTH = ["<think>one</think>b" + END, "<think>two</think>d" + END]


def template(block=LAST_REASONING, prefill="", top="", content="m.content"):
    turns = "{% for m in messages %}<|im_start|>{{ m.role }}\n" + block + "{{ " + content + " }}<|im_end|>{% endfor %}"
    return top + turns + "{% if add_generation_prompt %}" + HEADER + prefill + "{% endif %}"


def guard(source):
    return guard_for(source, ["<|im_end|>"], eos="<|eos|>")


def test_a_row_is_split_only_where_history_is_rewritten():
    rewriting = guard(template())
    row = Row(rewriting, THINKING)
    assert (row.trained, len(row.sequences), row.remarks) == (BOTH, 2, set()) and "one" not in row.text
    assert len(Row(rewriting, PLAIN).sequences) == 1
    kept = Row(guard(template(LAST_REASONING.replace("loop.last and ", ""))), THINKING)
    assert (kept.trained, len(kept.sequences)) == (BOTH, 1)


@pytest.mark.parametrize(
    ("turns", "rows", "trained"),
    [("each", [1, 2, 2], BOTH), ("last", [1, 2], BOTH[1:]), ("together", [1, 2], ["b" + END, BOTH[1]])],
)
def test_turns_and_the_row_of_each_sequence(cli, tmp_path, turns, rows, trained):
    model, data = model_folder(tmp_path / "m", template()), write(Path("a.jsonl"), lines([PLAIN, THINKING]))
    result = cli("prepare", data, "--model", model, "-o", "out.parquet", "--turns", turns, "--show", "9", "--json")
    assert (result.code, result.json["written"], result.json["sequences"]) == (0, 2, len(rows))
    assert pyarrow.parquet.read_table("out.parquet")["source_row"].to_pylist() == rows
    assert [part["text"] for row in result.json["shown"][1:] for part in row["stretches"] if part["trained"]] == trained
    assert ("rewritten" in [note["kind"] for note in result.json["notes"]]) == (turns == "together")


def test_a_batch_keeps_its_length_unless_asked():
    import datasets

    rows, options = datasets.Dataset.from_list([PLAIN, THINKING]), {"guard": guard(template())}
    assert [bool(error) for error in chatproof.prepare_batch(rows[:], **options)["error"]] == [False, True]
    options |= {"turns": "each"}
    each = rows.map(chatproof.prepare_batch, batched=True, fn_kwargs=options, remove_columns=rows.column_names)
    assert list(each["source_row"]) == [0, 1, 1] and not any(each["error"])


@pytest.mark.parametrize(
    ("source", "switch", "off"),
    [
        (template(prefill="{{ '<think></think>' if not ponder }}"), "ponder=True", {"ponder": False}),
        (template(top="{{ '<|think|>' if deep }}"), "deep=True", {"deep": False}),
        (
            template(
                top="{% set reasoning = reasoning or 'none' %}{{ reasoning if reasoning in ['none', 'high'] else fail() }}"
            ),
            "reasoning=high",
            {"reasoning": "none"},
        ),
    ],
)
def test_reasoning_is_trained_under_the_switch_that_turns_it_on(source, switch, off):
    row = Row(guard(source), THINKING)
    assert (row.trained, row.remarks) == (BOTH, {("switched", switch)})
    assert not Row(guard(source), PLAIN).remarks
    assert "--allow prompt" in Row(guard(source), THINKING, variables=off).error


def test_a_level_that_is_on_by_default_is_left_alone():
    source = template(top="{{ {'low': 1, 'high': 2}[reasoning_effort or 'high'] + 0 }}")
    assert Row(guard(source), THINKING).remarks == set()


def test_a_prefill_that_history_lacks_precedes_each_reply():
    row = Row(guard(template(prefill="<think></think>")), PLAIN)
    assert row.trained == ["b" + END, "d" + END] and row.text.endswith(f"c{END}{HEADER}<think></think>d{END}")


def test_a_reply_follows_the_prompts_own_spelling_of_an_empty_block():
    source = template("{{ ' </think>' if m.role == 'assistant' }}", "<think></think>")
    row = Row(guard(source), chat(user("a"), assistant("b")))
    assert row.trained == ["b" + END] and row.text.endswith(f"{HEADER}<think></think>b{END}")


def test_reasoning_goes_in_the_block_that_the_prompt_opens():
    cutting = guard(template("", "<think>", content="m.content.split('</think>')[-1]"))
    for reply in (FIRST, assistant("<think>one</think>b")):
        assert Row(cutting, chat(user("a"), reply)).trained == ["one</think>b" + END]


def test_an_inline_block_that_the_template_cuts_keeps_its_white_space():
    cutting = guard(template("", "<think>\n", content="m.content.split('</think>')[-1]"))
    assert Row(cutting, chat(user("a"), assistant("<think>\none\n</think>\n\nb"))).trained == [
        "one\n</think>\n\nb" + END
    ]


def test_the_words_with_which_a_prompt_opens_a_block_are_not_repeated():
    block = "{{ '.<think>plan: ' + m.reasoning_content + '</think>' if m.reasoning_content }}"
    row = Row(guard(template(block, "<think>plan: ")), chat(user("a"), FIRST))
    assert row.text.endswith(f"{HEADER}<think>plan: one</think>b{END}") and row.trained == ["one</think>b" + END]


@pytest.mark.parametrize("text", ["one\n</think>\n\nb", "<think>one, cut off"])
def test_half_a_block_is_not_trained_as_an_answer(text):
    other = guard(template("{{ '[THINK]' + m.reasoning_content + '[/THINK]' if m.reasoning_content }}"))
    assert "--allow inline_reasoning" in Row(other, chat(user("a"), assistant(text))).error
    assert not Row(other, chat(user("a"), assistant("Write </think> there."))).error


def test_an_empty_block_is_no_loss_where_the_template_drops_it():
    parts = "{% set thought = m.reasoning_content or m.content.split('</think>')[0].split('<think>')[1:]|join|trim %}"
    block = parts + "{{ '<think>' + thought + '</think>' if thought }}"
    dropping = guard(template(block, content="m.content.split('</think>')[-1]"))
    assert Row(dropping, chat(user("a"), assistant("<think>\n\n</think>\n\nb"))).trained == ["b" + END]


def test_a_word_for_off_does_not_count_where_any_word_is_true():
    top = (
        "{% set thinking = thinking|default(true) %}{{ 'Effort: ' + effort if thinking and effort in ['none', 'low'] }}"
    )
    source = template(top=top + "{{ 'Think.' if thinking }}{{ {'low': 1, 'high': 2}[thinking_effort or 'high'] + 0 }}")
    row = Row(guard(source), THINKING)
    assert (row.trained, row.remarks) == (BOTH, set())


def test_a_reply_is_trained_through_the_tags_that_close_it():
    turn = "<|open|>{{ m.role }}<|sep|>{{ m.content }}<|close|>{{ m.role }}<|sep|><|im_end|>"
    source = "{% for m in messages %}" + turn + "{% endfor %}{{ '<|open|>assistant<|sep|>' if add_generation_prompt }}"
    assert Row(guard(source), PLAIN).trained == [f"{text}<|close|>assistant<|sep|>{END}" for text in "bd"]


def test_two_replies_that_the_template_runs_together_are_left_out():
    source = (
        "{% for m in messages %}{% if m.role == 'user' %}[INST]{{ m.content }}[/INST]{% else %}{{ m.content }}"
        "{{ '\n' if loop.nextitem and loop.nextitem.role == m.role else '<|im_end|>' }}{% endif %}{% endfor %}"
    )
    assert "--allow prompt" in Row(guard(source), chat(user("a"), assistant("b"), assistant("c"))).error


def test_set_gives_a_variable_to_every_row_that_lacks_its_own(cli, tmp_path):
    model = model_folder(tmp_path / "m", template(top="{{ tone }}{{ '!' if loud }}"))
    data = write(Path("a.jsonl"), lines([PLAIN, PLAIN | {"chat_template_kwargs": {"tone": "dry"}}]))
    flags = ["prepare", data, "--model", model, "--show", "2", "--set"]
    shown = cli(*flags, "tone=warm", "--set", "loud=False", "--json").json["shown"]
    assert [row["stretches"][0]["text"].partition("<")[0] for row in shown] == ["warm", "dry"]
    assert cli(*flags, "tone").code == cli(*flags, "messages=[]").code == 2


def test_rows_share_a_layout_unless_their_words_matter(monkeypatch):
    source = template(content="m.content + (' Say yes.' if 'refund' in m.content else '')")
    texts = ["one", "two", "é three", "refund", "a" + END, "four", "Hello"]
    rows = [
        chat(user(text), FIRST, user("c"), assistant("llo" + text[:3], reasoning_content=text[:1])) for text in texts
    ]
    alone, shared, labelled = [vars(Row(guard(source), row)) for row in rows], guard(source), []
    sequences = Sequencer.sequences
    monkeypatch.setattr(Sequencer, "sequences", lambda *given: labelled.append(given) or sequences(*given))
    assert [vars(Row(shared, row)) for row in rows] == alone
    assert len(labelled) == 4  # The first row, the outline, the trigger and the stray marker.


@pytest.mark.parametrize("columns", [{}, {"id": 1}, {"split": "test"}, {"weight": 0}, {"system": "s"}])
def test_a_row_gets_the_same_result_whatever_came_before_it(columns):
    source = template(top="{{ '<|think|>' if deep }}", content="m.content.replace('refund', 'yes') | trim")
    texts = ["a", "b", "c", " a", "    a", "", "é", "refund", END, "<|eot_id|>", "a</s>", "<think>a</think>b", "\ud800"]
    usual = {key: {"split": "train", "weight": 1, "system": "t"}.get(key, value) for key, value in columns.items()}
    shared = guard(source)
    for text in texts:
        for others in (usual, columns):
            for row in (chat(user(text), assistant("r"), **others), chat(user("p"), assistant(text), **others)):
                assert vars(Row(shared, row)) == vars(Row(copy.copy(shared), row))


@pytest.mark.parametrize("content", ["m.content", "m.content | trim"])
def test_plain_rows_of_each_dialect_skip_the_layouts_and_get_their_own_labels(content, monkeypatch):
    def rows(a, b, c):
        shared = [{"from": "human", "value": a}, {"from": "gpt", "value": b}]
        reordered = [user(a), {"reasoning_content": c, "role": "assistant", "content": b}]
        return [{"conversations": shared}, chat(user(a), assistant(b, reasoning_content=c), prompt=a), chat(*reordered)]

    source, read = template(content=content), []
    given = [row for texts in ("xxx", "xxx", "abc", ("d\n", "e ", "f\n"), "ghi") for row in rows(*texts)]
    shared = guard(source)
    assert [vars(Row(shared, row)) for row in given] == [vars(Row(copy.copy(shared), row)) for row in given]
    monkeypatch.setattr("chatproof.data.preparing.conversations_in", read.append)
    assert not any(Row(shared, row).error for row in rows(*"jkl")[:2]) and not read


def test_a_shared_layout_does_not_get_past_the_seal(cli, tmp_path):
    model = model_folder(tmp_path / "m", template(top="{{ 'Say yes.' if 'refund' in messages[0].content }}"))
    cli("lock", model, "--reviewed", "-o", "m.lock.json")
    data = write(Path("a.jsonl"), lines([chat(user(text), assistant("b")) for text in ("a", "b", "c", "refund", "d")]))
    report = cli("prepare", data, "--model", model, "--lock", "m.lock.json", "-o", "out.parquet", "--json").json
    assert [entry["row"] for entry in report["unreadable"]] == [4] and "Say yes." in json.dumps(report["unreadable"])
