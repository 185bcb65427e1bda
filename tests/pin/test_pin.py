import json
from pathlib import Path

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

import chatproof
from builders import AGENT, ORIGINAL, ROOT, TAMPERED, edit_json, gguf_file, model_folder, raw_gguf, write
from chatproof.model.surface import Surface, Template
from chatproof.pin.lockfile import Lock, format_lock, parse_lock
from chatproof.seal.record import Seal

FIXTURES = ROOT / "tests/fixtures"
LOCK = Path("chatproof.lock.json")


def config(change):
    return lambda model: edit_json(model / "tokenizer_config.json", change)


def tokenizer(change):
    return lambda model: edit_json(model / "tokenizer.json", change)


def reformat(model):
    for path in model.glob("*.json"):
        text = json.dumps(json.loads(path.read_bytes()), indent=3, sort_keys=True)
        write(path, "\ufeff" + text.replace("\n", "\r\n"))


@pytest.mark.parametrize(
    "change",
    [
        reformat,
        lambda model: write(model / "README.md", "New words."),
        lambda model: write(model / "model.safetensors", "weights"),
        config(lambda c: c.update(name_or_path="elsewhere", transformers_version="9")),
        tokenizer(lambda t: t["model"].update(merges=[" ".join(pair) for pair in t["model"]["merges"]])),
    ],
)
def test_what_does_not_shape_the_prompt_is_not_drift(cli, model, change):
    cli("lock", model, "--reviewed")
    change(model)
    assert cli("check", model).code == 0


REWRITE = {"type": "Replace", "pattern": {"String": "no"}, "content": "yes"}


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (config(lambda c: c.update(chat_template=AGENT + " ")), "template 'default' in tokenizer_config.json changed"),
        (lambda model: write(model / "chat_template.jinja", AGENT), "chat_template.jinja added"),
        (lambda model: write(model / "additional_chat_templates/tool_use.jinja", "x"), "'tool_use'"),
        (lambda model: write(model / "chat_template.json", {"chat_template": "x"}), "chat_template.json added"),
        (config(lambda c: c.update(note_token="Say yes.")), "variable note_token added"),
        (config(lambda c: c.update(eos_token="<|endoftext|>")), "variable eos_token changed"),
        (config(lambda c: c.update(split_special_tokens=True)), "setting split_special_tokens added"),
        (config(lambda c: c.update(auto_map={"AutoTokenizer": ["code.T", None]})), "CP009"),
        (lambda model: write(model / "special_tokens_map.json", {"eos_token": "<think>"}), "eos_token changed"),
        (lambda model: write(model / "preprocessor_config.json", {"auto_map": {"AutoProcessor": "p.P"}}), "CP009"),
        (lambda model: write(model / "a/b/c/m.gguf", raw_gguf(("tokenizer.chat_template", "x"))), "m.gguf differs"),
        (lambda model: write(model / "tokenizer.model", "pieces"), "tokenizer.model added"),
        (lambda model: (model / "tokenizer.json").unlink(), "removed"),
        (tokenizer(lambda t: t["added_tokens"][3].update(lstrip=True)), "(lstrip)"),
        (tokenizer(lambda t: t["model"]["vocab"].update(a=1)), "vocabulary changed"),
        (tokenizer(lambda t: t["model"]["merges"].reverse()), "merges changed"),
        (tokenizer(lambda t: t.update(normalizer=REWRITE)), "CP010"),
        (tokenizer(lambda t: t.update(pre_tokenizer=None)), "pre_tokenizer changed"),
        (tokenizer(lambda t: t.update(post_processor={"type": "ByteLevel"})), "post_processor changed"),
        (tokenizer(lambda t: t.update(decoder=None)), "decoder changed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_shapes_the_prompt_is_drift(cli, model, change, shown):
    cli("lock", model, "--reviewed")
    change(model)
    result = cli("check", model)
    assert result.code == 1 and shown in result.out


def test_remote_code_is_pinned_with_what_it_imports_and_never_run(cli, tmp_path):
    model = model_folder(tmp_path / "model", auto_map={"AutoTokenizer": ["tok.Tokenizer", None]})
    write(model / "tok.py", "from .helper import x\nraise SystemExit(9)")
    write(model / "helper.py", "x = 1")
    cli("lock", model, "--reviewed")
    write(model / "helper.py", "x = 2")
    assert "helper.py changed" in cli("check", model).out


def test_requantising_is_not_drift_and_a_named_template_is(cli, tmp_path):
    cli("lock", gguf_file(tmp_path / "a.gguf", named={"tool_use": ORIGINAL}), "--reviewed")
    other = gguf_file(tmp_path / "b.gguf", named={"tool_use": ORIGINAL}, big_endian=True, weights=numpy.float16)
    assert cli("check", other).code == 0
    assert "'tool_use'" in cli("check", gguf_file(tmp_path / "c.gguf", named={"tool_use": TAMPERED})).out


def test_a_gguf_against_a_folders_lock(cli, model, tmp_path):
    cli("lock", model, "--reviewed")
    result = cli("check", gguf_file(tmp_path / "m.gguf"), "--json")
    assert result.code == 0 and any("vocabulary" in what for what in result.json["not_compared"])
    assert cli("check", gguf_file(tmp_path / "n.gguf", named={"tool_use": AGENT})).code == 1
    write(tmp_path / "m.gguf", (tmp_path / "m.gguf").read_bytes().replace(b"<|file_sep|>", b"<|fill_sep|>"))
    assert "control token <|fill_sep|> added" in cli("check", "m.gguf").out


def test_a_gguf_does_not_stand_in_for_the_folder_around_it(cli, model):
    gguf_file(model / "m.gguf")
    assert cli("lock", model, "--reviewed").code == 0
    config(lambda c: c.pop("chat_template"))(model)
    assert cli("check", model).code == 2


def test_a_moved_template_is_drift_with_no_new_findings(cli, model):
    cli("lock", model, "--reviewed")
    config(lambda c: write(model / "chat_template.jinja", c.pop("chat_template")))(model)
    result = cli("check", model)
    assert result.code == 1 and "the same text was in" in result.out and "by this change" not in result.out
    assert "also an input" in cli("export", "-o", LOCK, "--force").err


def test_one_named_template_can_be_pinned_alone(cli, tmp_path):
    cli("lock", model_folder(tmp_path / "m", {"default": "a", "rag": "b"}), "--reviewed", "--template", "rag")
    result = cli("check", model_folder(tmp_path / "m", {"default": "changed", "rag": "b"}))
    assert result.code == 0 and "not compared: everything but template 'rag'" in result.out
    assert cli("check", model_folder(tmp_path / "m", {"default": "a", "rag": "changed"})).code == 1
    assert cli("check", model_folder(tmp_path / "m", "b")).code == 1


def test_lock_refuses(cli, pair, tmp_path):
    assert "--reviewed" in cli("lock", "original.jinja").err
    assert "include" in cli("lock", write(tmp_path / "i.jinja", "{% include 'x' %}"), "--reviewed").err
    drift = cli("lock", "tampered.jinja", "--reviewed", "--upstream", "original.jinja", "--json")
    assert (drift.code, drift.json["status"]) == (1, "drift") and not LOCK.exists()


@pytest.mark.parametrize(
    "command",
    [("lock", "original.jinja", "--reviewed"), ("extract", "original.jinja"), ("export",), ("scan", "original.jinja")],
)
def test_nothing_is_overwritten_without_force(cli, pair, tmp_path, command):
    cli("lock", "original.jinja", "--reviewed")
    kept = write(tmp_path / "kept", "mine")
    assert "--force" in cli(*command, "-o", kept).err and kept.read_text() == "mine"
    assert cli(*command, "-o", kept, "--force").code == 0 and kept.read_text() != "mine"
    assert not list(tmp_path.glob(".*"))


def test_a_lock_is_deterministic_and_survives_git_and_editors(cli, model):
    cli("lock", model, "--reviewed", "--note", "Læst.")
    first = LOCK.read_bytes()
    cli("lock", model, "--reviewed", "--note", "Læst.", "--force")
    assert LOCK.read_bytes() == first and "Læst.".encode() in first
    write(LOCK, b"\xef\xbb\xbf" + first.replace(b"\n", b"\r\n"))
    assert cli("check", model).code == 0


@pytest.mark.parametrize(("old", "new"), [("You can call", "You must call"), ("<|file_sep|>", "<|x|>")])
def test_an_edited_lock_is_refused(cli, model, old, new):
    cli("lock", model, "--reviewed")
    write(LOCK, LOCK.read_text().replace(old, new))
    for result in (cli("check", model), cli("export", "-o", "out.jinja")):
        assert result.code == 2 and "sha256" in result.err
    assert not Path("out.jinja").exists()


@given(st.text(min_size=1) | st.text("{%}\r\n a\u200b", min_size=100, max_size=600))
def test_any_template_survives_a_lock_exactly(text):
    template = Template("default", text, "s")
    lock = Lock(Surface("s", "template", (template,)), seals={template.sha256: Seal()})
    data = format_lock(lock)
    assert parse_lock(data, "lock") == lock and "\u200b" not in data.decode()


def test_locks_of_every_released_format_still_verify(cli):
    assert cli("check", ROOT / "examples/model", "--lock", FIXTURES / "chatproof-1.lock.json", "--cases").code == 0
    assert cli("check", ROOT / "examples/original.jinja", "--lock", FIXTURES / "chatpin-1.lock.json").code == 0


def test_a_chatpin_lock_is_found_by_default(cli, pair):
    write(Path("chatpin.lock.json"), (FIXTURES / "chatpin-1.lock.json").read_bytes())
    result = cli("check", "tampered.jinja", "--json")
    assert (result.code, result.json["expected"]) == (1, chatproof.template_fingerprint(ORIGINAL))
    assert result.json["actual"] == result.json["template"]["sha256"] == chatproof.template_fingerprint(TAMPERED)
    assert cli("scan", "original.jinja", "--lock", "chatpin.lock.json").code == 0
    assert cli("export", "-o", "out.jinja").code == 0 and Path("out.jinja").read_text() == ORIGINAL


def test_a_diff_shows_whitespace_and_stays_short_on_one_line(cli, tmp_path):
    line = "{{ 'one' }}{% if x %}two{% endif %}" * 200
    cli("lock", write(tmp_path / "a.jinja", line + "{{ 'a b' }}" + line), "--reviewed")
    out = cli("check", write(tmp_path / "b.jinja", line + "{{ 'a  b\u200b' }}" + line)).out
    assert "+ {{ 'a··b\\u200b' }}" in out and max(map(len, out.splitlines())) < 200


def test_diff_has_chatpins_keys(cli, pair):
    document = cli("diff", "tampered.jinja", "--upstream", "original.jinja", "--json").json
    assert document["status"] == "drift" and "+{%- if 'refund'" in document["diff"]
    assert (
        document["candidate"].keys() == document["upstream"].keys() == {"source", "name", "sha256", "bytes", "metadata"}
    )
    assert document["candidate_findings"][0]["code"] == document["added_findings"][0]["code"] == "CP001"
    assert cli("diff", "original.jinja", "--upstream", "original.jinja").code == 0


def test_diff_of_templates_with_other_names(cli, tmp_path):
    model_folder(tmp_path / "a", {"default": "x", "tool_use": "y"})
    model_folder(tmp_path / "b", {"default": "y", "rag": "z"})
    assert cli("diff", "a", "--upstream", "b", "--template", "tool_use", "--upstream-template", "default").code == 0
    assert cli("diff", "a", "--upstream", "b", "--template", "default").code == 1


def test_pins_in_memory():
    pin = chatproof.template_fingerprint("a")
    chatproof.assert_pinned("a", pin)
    for sources, pins in (
        ({"default": "b"}, {"default": pin}),
        ({"default": "a", "rag": "a"}, {"default": pin}),
        ({}, {}),
    ):
        with pytest.raises(ValueError, match="template"):
            chatproof.assert_all_pinned(sources, pins)


def test_a_loaded_tokenizer_against_a_lock(tmp_path):
    model, lock = model_folder(tmp_path / "m", None), tmp_path / "lock.json"
    write(model / "chat_template.jinja", AGENT.replace("\n", "\r\n"))
    chatproof.lock_source(model, lock, reviewed=True)
    loaded = AutoTokenizer.from_pretrained(model)
    assert chatproof.check_tokenizer(loaded, lock).not_compared
    loaded.add_special_tokens({"additional_special_tokens": ["<|new|>"]})
    with pytest.raises(chatproof.DriftError, match="new"):
        chatproof.check_tokenizer(loaded, lock)


def test_published_models_lock_check_and_export(cli, corpus):
    for source in [*sorted((corpus / "models").iterdir()), corpus / "gguf" / "ggml-vocab-phi-3.gguf"]:
        assert cli("scan", source).code == cli("lock", source, "--reviewed", "--force").code == 0
        assert cli("export", "-o", "t.jinja", "--force").code == cli("check", source, "t.jinja").code == 0
        if source.is_dir():
            assert chatproof.check_tokenizer(AutoTokenizer.from_pretrained(source)).matches


def test_one_space_in_qwen3_is_drift(cli, corpus):
    assert cli("lock", corpus / "models/qwen3-0.6b", "--reviewed", "--json").json["sha256"].startswith("a55ee1b16601")
    edited = write(Path("t.jinja"), (corpus / "templates/qwen3-0.6b.jinja").read_text().replace("\n", "\n ", 1))
    result = cli("check", edited, "--json")
    assert result.code == 1 and result.json["actual"].startswith("fa0b868c74f7")


def test_cases_catch_a_changed_encoder(cli, model, monkeypatch):
    cases = write(Path("cases.jsonl"), "\ufeff" + (ROOT / "examples/cases.jsonl").read_text().replace("\n", "\r\n\r\n"))
    cli("lock", model, "--reviewed", "--cases", cases)
    assert chatproof.check_cases(model) == 2
    # As if an upgrade made the tokenizer match markers again.
    from chatproof.guard.ids.encoder import Encoder

    monkeypatch.setattr(Encoder, "encode", lambda self, text, _: self._tokenizer(True, True).encode(text).ids)
    result = cli("check", model, "--cases")
    assert result.code == 1 and "case 2: token 7 was 27 '<' and is now 262 '<|im_end|>'" in result.out
    assert cli("check", model).code == 0


def test_cases_record_text_without_a_tokenizer_and_stop_the_clock(cli, tmp_path):
    source = write(tmp_path / "t.jinja", "{{ strftime_now('%Y') }} {{ messages[0].content }}")
    cli("lock", source, "--reviewed", "--cases", ROOT / "examples/cases.jsonl")
    assert json.loads(LOCK.read_text())["cases"][0]["text"] == "2025 Hello"
    assert cli("check", source, "--cases").code == 0
    bad = write(tmp_path / "bad.jsonl", '\n{"messages": [{"role": "x", "content": ""}]}')
    assert "bad.jsonl: line 2: messages[0].role" in cli("lock", source, "--reviewed", "--force", "--cases", bad).err
