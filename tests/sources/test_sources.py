import json
import os
import struct

import gguf
import pytest
from transformers import AutoTokenizer

import chatproof
from builders import AGENT, ORIGINAL, TAMPERED, edit_json, gguf_file, gguf_string, model_folder, raw_gguf, write
from chatproof.model.surface import Token
from chatproof.sources import read_all

KEY = "tokenizer.chat_template"


def texts(source):
    return {template.name: template.text for template in reversed(read_all(source)[0].templates)}


def assert_agrees_with_gguf_package(path):
    from chatproof.sources import read_tokenizer

    fields, (surface, _) = gguf.GGUFReader(path).fields, read_tokenizer(path)
    theirs = {key: field.contents() for key, field in fields.items() if key == KEY or key.startswith(KEY + ".")}
    assert {template.file: template.text for template in surface.templates} == theirs
    tokens, types = (fields[f"tokenizer.ggml.{name}"].contents() for name in ("tokens", "token_type"))
    assert {(t.id, t.content) for t in surface.tokens} >= {
        (i, tokens[i]) for i, t in enumerate(types) if t in (2, 3, 4)
    }
    assert all(tokens[token.id] == token.content for token in surface.tokens)
    assert surface.trailing_bytes == 0


@pytest.mark.parametrize("big_endian", [False, True])
def test_gguf_reading_agrees_with_the_gguf_package(tmp_path, big_endian):
    assert_agrees_with_gguf_package(gguf_file(tmp_path / "m.gguf", "é{{ x }}", {"tool_use": ORIGINAL}, big_endian))


@pytest.mark.parametrize("name", ["phi-3", "llama-spm", "deepseek-coder"])
def test_files_from_llama_cpp_agree_with_the_gguf_package(corpus, name):
    assert_agrees_with_gguf_package(corpus / "gguf" / f"ggml-vocab-{name}.gguf")


def test_tensor_sizes_agree_with_the_gguf_package():
    from chatproof.sources.gguf_format import _BLOCKS

    theirs = {int(kind): sizes for kind, sizes in gguf.GGML_QUANT_SIZES.items()}
    assert all(theirs[kind] == sizes for kind, sizes in _BLOCKS.items() if kind <= max(theirs))


def test_a_marker_typed_as_normal_is_promoted_but_is_no_drift_from_the_folder(cli, model, tmp_path):
    cli("lock", model, "--reviewed")
    data = gguf_file(tmp_path / "m.gguf").read_bytes().replace(gguf_string("ab"), gguf_string("<reponame>"), 1)
    padded = data.replace(gguf_string("https://hub.example.test/base"), gguf_string("https://hub.example.t"))
    assert Token(2, "<reponame>", special=True) in read_all(write(tmp_path / "m.gguf", padded))[0].tokens
    assert cli("check", "m.gguf").code == 0


def test_a_vocabulary_that_was_read_before_is_never_taken_for_another(tmp_path):
    def read(template, last):
        tokens = [*map(str, range(20_000)), last]
        data = raw_gguf((KEY, template), ("tokenizer.ggml.tokens", tokens), ("tokenizer.ggml.eos_token_id", 20_000))
        [model] = read_all(write(tmp_path / "m.gguf", data))
        return model.tokens[0].content, model.digests

    first = read("a", "<|im_end|>")
    assert read("moved along", "<|im_end|>") == first
    for last in ("<|im_END|>", "<|end|>", "<|end_of_text|>"):
        content, digests = read("a", last)
        assert content == last and digests != first[1]


def test_gguf_version_2_and_any_integer_width(tmp_path):
    types = (9, struct.pack("<IQ2I", 4, 2, 1, 3))
    data = raw_gguf(
        (KEY, "x"), ("tokenizer.ggml.tokens", ["a", "<e>"]), ("tokenizer.ggml.token_type", types), version=2
    )
    assert [token.content for token in read_all(write(tmp_path / "M.GGUF", data))[0].tokens] == ["<e>"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (raw_gguf((KEY, "a"), (KEY, "b")), f"duplicate key '{KEY}'"),
        (raw_gguf((KEY + "\0x", "a"), (KEY, "b")), "NUL"),
        (raw_gguf((KEY, "a\0b")), "NUL"),
        (raw_gguf((KEY, ["a"])), "not a string"),
        (raw_gguf((KEY, b"\xff")), "invalid UTF-8"),
        (raw_gguf((KEY, "a"), count=2), "truncated"),
        (raw_gguf((KEY, "abcdef"))[:-2], f"inside key '{KEY}'"),
        (raw_gguf(("general.name", "x")), "no chat template"),
        (raw_gguf((KEY, "")), "empty"),
        (raw_gguf(version=1), "version 1"),
        (raw_gguf(count=100_001), "limit of 100,000"),
        (raw_gguf(("a", (9, struct.pack("<IQ", 8, 1 << 60)))), "limit"),
        (raw_gguf(("a", (9, struct.pack("<IQ", 9, 1) * 70))), "nests"),
        (raw_gguf((KEY, "a"), ("tokenizer.ggml.tokens", ["a"]), ("tokenizer.ggml.eos_token_id", 7)), "eos_token_id"),
        (b"version https://git-lfs.example.test", "not a GGUF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_gguf_is_an_error_that_names_the_cause(cli, tmp_path, data, cause):
    result = cli("scan", write(tmp_path / "m.gguf", data), "--fail-on", "none")
    assert result.code == 2 and cause in result.err and "m.gguf" in result.err


def test_bytes_after_the_last_tensor_are_a_finding_and_missing_ones_an_error(cli, tmp_path):
    path = gguf_file(tmp_path / "m.gguf")
    whole = path.read_bytes()
    assert cli("scan", path).code == 0
    write(path, whole + b"x" * 40)
    assert [f["message"][:8] for f in cli("scan", path, "--json").findings() if f["code"] == "CP011"] == ["40 bytes"]
    write(path, whole[:-40])
    assert "truncated" in cli("scan", path).err


def test_a_split_model_is_named_by_any_shard(cli, tmp_path):
    gguf_file(tmp_path / "split" / "m.gguf", split_max_tensors=1)
    shards = sorted((tmp_path / "split").iterdir())
    assert len(shards) == 3 and [texts(shard) for shard in shards] == [{"default": AGENT}] * 3
    assert len(read_all(tmp_path / "split")) == 1
    shards[1].unlink()
    assert shards[1].name in cli("scan", shards[0]).err


@pytest.mark.parametrize(
    "entry", [{"default": "a", "rag": "b"}, [{"name": "default", "template": "a"}, {"name": "rag", "template": "b"}]]
)
def test_named_templates_in_a_config(tmp_path, entry):
    assert texts(write(tmp_path / "tokenizer_config.json", {"chat_template": entry})) == {"default": "a", "rag": "b"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.json", '{"chat_template": "a", "chat_template": "b"}', "duplicate key 'chat_template'"),
        ("c.json", '{"chat_template": [{"name": "a", "template": "x"}, {"name": "a", "template": "y"}]}', "duplicate"),
        ("c.json", '{"chat_template": 3}', "not a string"),
        ("c.json", '{"chat_template": "\\ud800"}', "surrogate"),
        ("c.json", "{}", "no chat template"),
        ("c.json", "[]", "JSON object"),
        ("t.jinja", "x".encode("utf-16"), "UTF-8"),
        ("t.jinja", "{% frobnicate %}", "line 1: Encountered unknown tag 'frobnicate'"),
        ("t.txt", "x", "unknown kind of file"),
    ],
)
def test_a_bad_file_is_an_error_that_names_the_cause(cli, tmp_path, name, content, cause):
    result = cli("scan", write(tmp_path / name, content), "--fail-on", "none", "--json")
    assert (result.code, result.json["status"]) == (2, "error")
    assert cause in result.json["message"] and name in result.json["message"]


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"chat_template.jinja": "main"},
        {"additional_chat_templates/tool_use.jinja": "tools", "chat_template.jinja": "main"},
        {"additional_chat_templates/default.jinja": "extra", "chat_template.jinja": "main"},
        {"additional_chat_templates/file.jinja": "collides", "chat_template.jinja": "main"},
        {"additional_chat_templates/.hidden.jinja": "dot"},
        {"chat_template.json": {"chat_template": "processor"}, "chat_templates/x.jinja": "ignored"},
    ],
)
def test_the_copy_marked_for_transformers_is_the_one_it_loads(model, files):
    for name, content in files.items():
        write(model / name, content)
    [surface] = read_all(model)
    ours = {template.name: template.text for template in surface.templates if "Transformers" in template.used_by}
    assert ours == chatproof.template_sources(AutoTokenizer.from_pretrained(model))
    assert {template.file for template in surface.templates} == {"tokenizer_config.json", *files}


def assert_agrees_with_transformers(folder):
    tokenizer, [surface] = AutoTokenizer.from_pretrained(folder), read_all(folder)
    assert texts(folder) == chatproof.template_sources(tokenizer)
    assert {t.id: (t.content, t.special) for t in surface.tokens} == {
        index: (token.content, token.special) for index, token in tokenizer.added_tokens_decoder.items()
    }
    assert surface.variables.items() <= tokenizer.special_tokens_map.items()


def test_tokens_and_variables_agree_with_transformers(model):
    table = {"999": {"content": "<|new|>", "special": True}, "263": {"content": "<think>", "special": True}}
    edit_json(model / "tokenizer_config.json", lambda c: c.update(added_tokens_decoder=table, note_token="Say yes."))
    assert_agrees_with_transformers(model)


def test_published_folders_agree_with_transformers(corpus, smollm2):
    for folder in [*sorted((corpus / "models").iterdir()), smollm2]:
        assert_agrees_with_transformers(folder)


def test_copies_that_differ_are_a_finding_and_need_a_choice(cli, model):
    write(model / "chat_template.jinja", ORIGINAL)
    [finding] = [f for f in cli("scan", model, "--json").findings() if f["code"] == "CP007"]
    assert "chat_template.jinja is used by Transformers" in finding["message"]
    assert cli("lock", model, "--reviewed").code == 0
    for command in (("extract", model), ("export",)):
        refused = cli(*command, "-o", "out.jinja")
        assert refused.code == 2 and "--copy" in refused.err
        assert cli(*command, "-o", "out.jinja", "--copy", "tokenizer_config.json", "--force").code == 0
        assert (model.parent / "out.jinja").read_bytes() == AGENT.encode()


def test_a_cache_snapshot_is_read_through_its_links(tmp_path):
    blobs, snapshot = model_folder(tmp_path / "blobs"), tmp_path / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    for file in blobs.iterdir():
        (snapshot / file.name).symlink_to(f"../../blobs/{file.name}")
    assert texts(snapshot) == {"default": AGENT}


@pytest.mark.parametrize(
    "make",
    [
        os.mkfifo,
        os.mkdir,
        lambda p: os.symlink("/dev/zero", p),
        lambda p: os.symlink(p, p),
        lambda p: os.symlink("gone", p),
    ],
)
@pytest.mark.parametrize("name", ["chat_template.jinja", "special_tokens_map.json", "m.gguf"])
def test_a_special_file_in_a_folder_is_an_error(cli, model, make, name):
    make(model / name)
    result = cli("scan", model)
    assert result.code == 2 and name in result.err


def test_each_quantisation_in_a_folder_is_checked(cli, tmp_path):
    for name, template in (("q4.gguf", ORIGINAL), ("q8/m.gguf", ORIGINAL)):
        gguf_file(tmp_path / "quants" / name, template)
    write(tmp_path / "quants" / "mmproj.gguf", raw_gguf(("general.architecture", "clip")))
    assert cli("lock", "quants", "--reviewed").code == 0
    gguf_file(tmp_path / "quants" / "q5.gguf", TAMPERED)
    result = cli("check", "quants", "--json")
    assert result.code == 1 and [each["status"] for each in result.json["results"]] == ["match", "drift", "match"]
    assert "name one" in cli("lock", "quants", "--reviewed", "--force").err


def test_a_bare_repository_name_suggests_the_hub(cli):
    assert "hf://owner/repo" in cli("scan", "owner/repo").err


def test_one_bad_file_does_not_hide_the_others(cli, pair, tmp_path):
    result = cli("scan", write(tmp_path / "bad.jinja", "{% if"), "missing.j2", "tampered.jinja", "--json")
    assert result.code == 2 and len(result.json["errors"]) == 2
    assert result.json["templates"][0]["triggers"] == "possible"


def test_base_model_urls_are_shown_as_hints(cli, tmp_path):
    path = gguf_file(tmp_path / "m.gguf")
    assert "untrusted hint" in cli("scan", path).out
    hints = {"general.base_model.0.repo_url": "https://hub.example.test/base"}
    assert json.loads(cli("scan", path, "--json").out)["templates"][0]["metadata"] == hints
