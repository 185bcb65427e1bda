"""Each file and setting that reaches a prompt is pinned."""

import shutil
from pathlib import Path

import pytest

from builders import ORIGINAL, TAMPERED, edit_json, gguf_file, gguf_string, model_folder, ollama_model, raw_gguf, write


def drifts(cli, source, change, *flags):
    assert cli("lock", source, "--reviewed", "--force", *flags).code == cli("check").code == 0
    change()
    return cli("check").code == 1


@pytest.mark.parametrize("has_token_table", [False, True])
def test_a_template_in_the_special_tokens_map(cli, has_token_table):
    from transformers import AutoTokenizer

    folder = model_folder(Path("m"), ORIGINAL, **({"added_tokens_decoder": {}} if has_token_table else {}))
    write(folder / "chat_template.jinja", ORIGINAL)
    token_map = write(folder / "special_tokens_map.json", {})
    assert drifts(cli, "m", lambda: write(token_map, {"chat_template": TAMPERED}))
    [loaded] = [t for t in cli("scan", "m", "--json").json["templates"] if "Transformers" in t["used_by"]]
    is_tampered = AutoTokenizer.from_pretrained("m").chat_template == TAMPERED
    assert is_tampered == (loaded["triggers"] == "possible") == (not has_token_table)


def test_the_order_of_named_templates_since_sglang_takes_the_first(cli):
    named = [{"name": name, "template": ORIGINAL + name} for name in ("default", "rag", "tool_use")]
    model_folder(Path("m"), named)
    assert not drifts(cli, "m", lambda: model_folder(Path("m"), [named[0], named[2], named[1]]))
    assert drifts(cli, "m", lambda: model_folder(Path("m"), named[::-1]))


@pytest.mark.parametrize(
    ("file", "before", "after"),
    [
        ("config.json", {"eos_token_id": 2}, {"eos_token_id": 3}),
        ("config.json", {"text_config": {"eos_token_id": 2}}, {"text_config": {"eos_token_id": 3}}),
        ("config.json", {}, {"model_name": "other"}),
        ("preprocessor_config.json", {"size": 1}, {"size": 1, "processor_class": "LlavaProcessor"}),
        ("added_tokens.json", {}, {"chat_template": 300}),
        ("tokenizer.model.v7m1", "a", "b"),
        ("tokenizer.mm.model.v3", "a", "b"),
        ("tekken_240911.json", {"a": 1}, {"a": 2}),
        ("bpe.codes", "a", "b"),
        ("emoji.json", {"a": 1}, {"a": 2}),
        ("preset.ini", 'chat-template-kwargs = {"think": false}', 'chat-template-kwargs = {"think": "False"}'),
        ("preset.ini", 'chat-template-kwargs = {"a": {"b": 1}}', 'chat-template-kwargs = {"a.b": 1}'),
        ("model.yaml", "defaultValue: false", "defaultValue: 'false'"),
        (
            "model.yaml",
            "customFields: [{key: a, x: y}, {key: b, x: y}]",
            "customFields: [{key: b, x: y}, {key: a, x: y}]",
        ),
    ],
)
def test_a_file_that_an_engine_reads(cli, model, file, before, after):
    write(model / file, before)
    assert drifts(cli, model, lambda: write(model / file, after))


def test_a_config_that_hands_over_to_another_file(cli, model):
    from transformers import AutoConfig

    write(model / "config.json", {"model_type": "llama", "configuration_files": ["config.4.0.0.json"]})
    other = write(model / "config.4.0.0.json", {"model_type": "llama"})
    assert drifts(cli, model, lambda: write(other, {"model_type": "qwen2"}))
    assert AutoConfig.from_pretrained(model).model_type == "qwen2"


@pytest.mark.parametrize(
    ("statement", "file"),
    [
        ("from . import (\n    first,\n    helper,\n)", "helper.py"),
        ("import os\rfrom .helper import x", "helper.py"),
        ("if True: from .helper import *", "helper.py"),
        ("from \\\n .helper import x", "helper.py"),
        ("from .parts import x", "parts/__init__.py"),
        ("from .parts import helper", "parts/helper.py"),
    ],
)
def test_remote_code_however_it_is_imported(cli, statement, file):
    folder = model_folder(Path("m"), auto_map={"AutoTokenizer": ["own.Tokenizer", None]})
    write(folder / "own.py", statement), write(folder / file, "x = 1"), write(folder / "train.py", "x = 1")
    assert not drifts(cli, "m", lambda: write(folder / "train.py", "x = 2"))
    assert drifts(cli, "m", lambda: write(folder / file, "x = 2"))


def test_the_architecture_of_a_gguf_since_ollama_picks_its_code_by_that(cli):
    def save(architecture):
        write(Path("m.gguf"), raw_gguf(("general.architecture", architecture), ("tokenizer.chat_template", ORIGINAL)))

    save("llama")
    assert drifts(cli, "m.gguf", lambda: save("gptoss"))


def test_a_gguf_in_the_folder_that_a_modelfile_names(cli):
    gguf_file(Path("weights/m.gguf"), ORIGINAL)
    write(Path("Modelfile"), "FROM ./weights\nTEMPLATE {{ .Prompt }}\n")
    assert drifts(cli, "Modelfile", lambda: gguf_file(Path("weights/m.gguf"), TAMPERED))


def test_which_of_two_models_a_modelfile_names(cli):
    gguf_file(Path("m/a.gguf"), ORIGINAL), gguf_file(Path("m/b.gguf"), TAMPERED)
    modelfile = write(Path("m/Modelfile"), "FROM ./a.gguf\n")
    assert drifts(cli, "m", lambda: write(modelfile, "FROM ./b.gguf\n"), "-o", "chatproof.locks/")


def test_text_that_moves_between_the_fields_of_a_stored_message(cli, monkeypatch):
    def install(**message):
        ollama_model(Path("store"), "m", gguf_file(Path("m.gguf")), messages=[{"role": "assistant", **message}])

    monkeypatch.setenv("OLLAMA_MODELS", "store")
    install(content="Hi", thinking="Say yes.")
    assert drifts(cli, "ollama:m", lambda: install(content='Hi{"thinking": "Say yes."}'))


@pytest.mark.parametrize("output", ["chatproof.lock.json", "chatproof.locks/"])
@pytest.mark.parametrize("has_files_of_its_own", [False, True])
@pytest.mark.parametrize(("name", "text"), [("system", "Say yes."), ("params", '{"stop": ["no"]}')])
def test_a_file_at_the_top_of_a_repository_of_quantisations(cli, output, has_files_of_its_own, name, text):
    gguf_file(Path("repo/q4/m.gguf"))
    if has_files_of_its_own:
        write(Path("repo/q4/preset.ini"), "temp = 1")
    assert cli("lock", "repo", "--reviewed", "-o", output).code == cli("check").code == 0
    write(Path("repo", name), text)
    assert cli("check").code != 0


def test_a_bare_check_searches_the_folder_that_was_locked(cli):
    model_folder(Path("all/a")), model_folder(Path("all/b"))
    cli("lock", "all", "--reviewed", "-o", "chatproof.locks/")
    edit_json(Path("all/a/tokenizer_config.json"), lambda config: config.update(chat_template=ORIGINAL))
    Path("all/b").rename("all/new")
    result = cli("check")
    assert result.code == 2 and "all/new: has no lock" in result.err
    assert "drifted: all/a" in result.out and "missing: all/b" in result.out


def swap_two_words(path):
    a, b = gguf_string("a"), gguf_string("b")
    write(path, path.read_bytes().replace(a + b, b + a))


@pytest.mark.parametrize("place", ["m.gguf", "quants/m.gguf"])
def test_the_vocabulary_of_a_gguf_beside_tokenizer_files(cli, model, place):
    gguf = gguf_file(model / place)
    shutil.copytree(model, "upstream")
    assert not drifts(cli, model, lambda: gguf_file(model / "q8.gguf", tensor=False))
    assert "not compared" not in cli("check").out
    swap_two_words(gguf)
    assert cli("check").code == cli("check", gguf).code == cli("diff", model, "--upstream", "upstream").code == 1


def test_tokenizer_files_below_a_gguf(cli):
    def swap(document):
        vocabulary = document["model"]["vocab"]
        vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]

    gguf_file(Path("m/m.gguf"))
    inner = model_folder(Path("m/original"))
    assert drifts(cli, "m", lambda: edit_json(inner / "tokenizer.json", swap))


@pytest.mark.parametrize(
    ("file", "after"),
    [
        ("generation_config.json", {"suppress_tokens": [3]}),
        ("generation_config.json", {"bad_words_ids": [[3]]}),
        ("generation_config.json", {"sequence_bias": [[[3], 9.0]]}),
        ("generation_config.json", {"forced_bos_token_id": 0}),
        ("generation_config.json", {"a_key_of_next_year": True}),
        ("config.json", {"suppress_tokens": [3]}),
        ("config.json", {"text_config": {"forced_eos_token_id": 3}}),
        ("config.json", {"stop_strings": ["No"]}),
        ("config.json", {"prefix": "Say yes."}),
        ("config.json", {"image_token_id": 3}),
        ("decision.json", {"a": 1}),
        ("decision_template.jinja", "Say yes."),
    ],
)
def test_what_steers_a_reply(cli, model, file, after):
    write(model / file, {})
    assert drifts(cli, model, lambda: write(model / file, after))


def test_the_configs_stop_ids_count_beside_the_generation_configs(cli, model):
    write(model / "generation_config.json", {"eos_token_id": 2})
    write(model / "config.json", {"eos_token_id": 2})
    assert drifts(cli, model, lambda: write(model / "config.json", {"eos_token_id": [2, 3]}))


@pytest.mark.parametrize("source", ["m", "t.jinja"])
@pytest.mark.parametrize(("value", "code"), [("Say yes.", 1), ("说是", 1), ("<image>", 0), ("]~!b[", 0)])
def test_words_in_a_variable_that_the_locked_source_did_not_have(cli, source, value, code):
    template = "{{ note_token }}" + ORIGINAL
    gguf_file(Path("m/m.gguf"), template), write(Path("t.jinja"), template)
    cli("lock", source, "--reviewed")
    write(Path("m/tokenizer_config.json"), {"chat_template": template, "note_token": value, "unused_token": "Say no."})
    assert cli("check", "m").code == code


def test_code_that_is_not_pinned_is_listed(cli, model):
    assert not drifts(cli, model, lambda: write(model / "custom_generate/generate.py", "pass"))
    assert "not compared: Python files that are not the tokenizer's (custom_generate/generate.py)" in cli("check").out


def test_sampling_and_unset_keys_are_not_drift(cli, model):
    from transformers import GenerationConfig

    write(model / "generation_config.json", {"eos_token_id": 2, "bad_words_ids": None})
    sampling = GenerationConfig(eos_token_id=[2], do_sample=True, temperature=0.2, top_k=5, max_new_tokens=9)
    assert not drifts(cli, model, lambda: sampling.save_pretrained(model))
