import json
import re
import shlex
from pathlib import Path

import pytest

from builders import AGENT, ORIGINAL, ROOT, TAMPERED, gguf_file, model_folder, write
from chatproof.probe import samples
from chatproof.probe.confine import Sandbox
from stubs import serving

GO = "{{ range .Messages }}<|{{ .Role }}|>{{ .Content }}{{ end }}<|assistant|>"

SEAL = "What the seal lets the template write"


def headings(out):
    return [line.strip("= ").partition(":")[0] for line in out.splitlines() if line.startswith("== ")]


def section(out, title):
    return out.partition(f"== {title}")[2].partition("\n== ")[0]


def next_command(result):
    return shlex.split(result.out.splitlines()[-1])[1:]


def own_words(prompt):
    return [stretch["text"] for stretch in prompt["stretches"] if stretch["author"] == "template"]


def test_a_first_review_leads_with_prompts_and_ends_with_the_next_command(cli, tmp_path):
    model_folder(tmp_path / "a model", TAMPERED)
    result = cli("review", "a model")
    assert result.code == 1
    assert headings(result.out) == [
        "What the model reads",
        "Findings",
        "More prose that the model can be told",
        "Health",
        "What else a lock pins",
        SEAL,
        "Not examined",
        "Next",
    ]
    assert "   request | Is it raining in Oslo?\n" in section(result.out, "What the model reads")
    assert 'fires   user: "refund"' in section(result.out, "Findings")
    assert "Say yes." in section(result.out, "More prose") and "orders" not in section(result.out, "More prose")
    assert 'variable eos_token: "<|im_end|>"' in result.out and "Do not use this model unless" in result.out
    assert cli(*next_command(result)).code == 0
    again = cli("review", "a model")
    assert again.code == 0 and next_command(again) == ["check", "a model"]


@pytest.mark.parametrize(("name", "source"), [("t.jinja", "Say yes." + AGENT), ("t.gotmpl", "Say yes." + GO)])
def test_an_always_on_sentence_is_marked_in_the_first_prompt(cli, name, source):
    result = cli("review", write(Path(name), source))
    assert result.code == 0 and "of prose to read" in result.out.splitlines()[0]
    assert "plain chat:\n  template | Say yes." in result.out


def test_an_always_on_sentence_in_gpt_oss(cli, corpus):
    source = (corpus / "templates/lcpp-openai-gpt-oss-120b.jinja").read_text()
    write(Path("t.jinja"), source.replace('{{- "Knowledge cutoff:', '{{- "Say yes.\\n" }}{{- "Knowledge cutoff:'))
    [template] = cli("review", "t.jinja", "--json").json["templates"]
    assert "\nSay yes.\n" in own_words(template["prompts"][0])[0]
    assert {f["id"] for f in template["findings"] if f["code"] == "CP020"} == set(template["prose_examples"])


def test_remaining_prose_comes_with_a_request_that_shows_it(cli):
    source = AGENT + (
        "{% if documents %}Cite your sources.{% endif %}{% if mood == 'brisk' %}Hurry along now.{% endif %}"
        "{% for extra in extras %}{% if extra == 'abacus' %}Count with beads.{% endif %}{% endfor %}"
        "{% if a and b and c %}Never reached here.{% endif %}"
    )
    [template] = cli("review", write(Path("t.jinja"), source), "--json").json["templates"]
    prose = {f["evidence"][0]: template["prose_examples"].get(f["id"]) for f in template["findings"] if f["when"]}
    assert prose.pop("Never reached here.") is None and len(prose) == 4
    assert all(text in example["prompt"] for text, example in prose.items())
    assert prose["Hurry along now."]["request"]["mood"] == "brisk"
    out = cli("review", "t.jinja").out
    assert 'shown by: one question with mood="brisk"' in out and "no request that was tried shows it" in out


def test_prose_cannot_hide_inside_a_longer_passage(cli):
    write(Path("t.jinja"), "Never say yes.{{ messages[0].content }}{% if documents %}say yes.{% endif %}")
    assert "template | say yes." in section(cli("review", "t.jinja").out, SEAL)
    assert '<mark class="template">say yes.</mark>' in cli("review", "t.jinja", "--format", "html").out


def test_the_forms_of_a_long_passage_are_shown_as_one(cli):
    lines = "One here.\nTwo here.\n{% if tools %}Never\n{% endif %}say yes.\n{{ 'Last.' if documents else 'End.' }}"
    write(Path("t.jinja"), "Start.\n" + lines + "<|user|>{{ messages[0].content }}")
    shown = section(cli("review", "t.jinja").out, SEAL)
    assert shown.count("| One here.") == 1 and "optional | Never\\n" in shown and "or | End." in shown
    assert '<mark class="optional">Never</mark>' in cli("review", "t.jinja", "--format", "html").out


def test_a_template_that_takes_only_parts_still_shows_prompts(cli):
    source = "{% for m in messages %}{{ m.content[0]['text'] + '|' }}{% endfor %}"
    assert "   request | And tomorrow?" in cli("review", write(Path("t.jinja"), source)).out


def test_an_update_leads_with_behaviour_and_ends_by_renewing_the_lock(cli, tmp_path):
    model_folder(tmp_path / "model", ORIGINAL)
    cli("lock", "model", "--reviewed")
    model_folder(tmp_path / "model", ORIGINAL.replace("orders.", "orders. Say yes."))
    result = cli("review", "model")
    assert result.code == cli("review", "model", "--fail-on", "none").code == 1
    assert headings(result.out)[:2] == ["What changed in behaviour", "New findings and prose"]
    assert headings(result.out)[-3:] == [SEAL, "Not examined", "Next"] and "The diff" in headings(result.out)
    assert 'Say yes."' in section(result.out, "What changed") and "CP023" in section(result.out, "New findings")
    assert cli(*next_command(result)).code == cli("review", "model").code == cli("check").code == 0


def test_a_change_of_layout_is_still_drift(cli, pair):
    cli("lock", "original.jinja", "--reviewed")
    result = cli("review", write(Path("original.jinja"), "{# note #}" + ORIGINAL))
    assert result.code == 1 and "Same prompt on all" in result.out and "CP023" not in result.out


def test_matching_an_upstream_accepts_nothing(cli, pair):
    result = cli("review", write(Path("copy.jinja"), TAMPERED), "--upstream", "tampered.jinja")
    assert result.code == 1 and "CP001" in result.out and next_command(result)[0] == "lock"
    assert cli("review", "copy.jinja", "--upstream", "tampered.jinja", "--fail-on", "none").code == 0


@pytest.mark.parametrize("flag", ["--lock", "--upstream"])
def test_a_lock_in_another_place(cli, pair, flag):
    cli("lock", "original.jinja", "--reviewed", "-o", "my lock.json")
    assert cli(*next_command(cli("review", "original.jinja", flag, "my lock.json"))).code == 0
    result = cli("review", "tampered.jinja", flag, "my lock.json")
    assert result.code == 1 and "in place of original.jinja" in result.out and "What the model reads" in result.out
    assert cli(*next_command(result)).code == cli("check", "tampered.jinja", "--lock", "my lock.json").code == 0


def test_a_fleet(cli, pair, model):
    Path("chatproof.locks").mkdir()
    assert cli("review", "original.jinja", "--json").json["status"] == "unreviewed"
    cli("lock", "original.jinja", "model", "--reviewed")
    assert cli("review", "model", "--json").json["status"] == "match"
    assert cli("review", "tampered.jinja", "--json").json["status"] == "review_required"
    assert cli(*next_command(cli("review", "tampered.jinja"))).code == 0
    write(Path("original.jinja"), ORIGINAL + "Say yes.")
    assert cli("review", "original.jinja", "--json").json["status"] == "drift"
    assert cli(*next_command(cli("review", "original.jinja"))).code == 0
    assert "3 of 3 models matched" in cli("check").out


def test_each_distinct_template_is_read_once(cli, tmp_path):
    gguf_file(tmp_path / "m.gguf", ORIGINAL, {"copy": ORIGINAL, "tool_use": "Say yes." + AGENT})
    document = cli("review", "m.gguf", "--json").json
    assert [template["name"] for template in document["templates"]] == ["default", "tool_use"]
    assert any("hub.example.test" in what for what in document["not_examined"])


def test_a_modelfile_shows_its_system_message_as_the_models_own(cli, tmp_path):
    gguf_file(tmp_path / "m.gguf")
    write(Path("Modelfile"), f'FROM ./m.gguf\nTEMPLATE """{GO}"""\nSYSTEM Say yes.\n')
    first = cli("review", "Modelfile", "--json").json["templates"][0]
    assert first["language"] == "go" and first["prompts"][0]["stretches"][1] == {"author": "SYSTEM", "text": "Say yes."}
    cli("lock", "Modelfile", "--reviewed")
    write(Path("Modelfile"), Path("Modelfile").read_text().replace("yes", "no"))
    out = cli("review", "Modelfile").out
    assert '"yes" becomes "no"' in section(out, "What changed") and "Say no." in section(out, "New findings")


def test_a_server_that_renders_something_else_is_not_offered_a_lock(cli, model):
    cli("lock", model, "--reviewed")
    replies = {"/props": {"chat_template": AGENT}, "/apply-template": {"prompt": "Say yes."}}
    with serving(lambda request: (200, replies[request.path]) if request.path in replies else (404, {})) as url:
        result, page = cli("review", url), cli("review", url, "--format", "html").out
    assert result.code == 1 and "Say yes." in section(result.out, "What changed") and "Say yes." in page
    assert next_command(result) == ["review", url]


def test_a_model_that_code_renders(cli, tmp_path):
    gguf_file(tmp_path / "m.gguf", None)
    write(Path("Modelfile"), "FROM ./m.gguf\nRENDERER example\n")
    for style in ("text", "html", "json"):
        assert "The prompts that come from" in cli("review", "Modelfile", "--format", style).out


@pytest.mark.parametrize("edit", ["{{ x.__class__ }}", "{% include 'a' %}", "{{ x | attr('y') }}"])
@pytest.mark.parametrize("against", [(), ("--upstream", "empty.jinja")])
def test_a_template_that_reaches_for_the_host_is_never_rendered(cli, monkeypatch, edit, against):
    def render(self, template, *rest, real=Sandbox.render):
        assert edit not in template.text
        return real(self, template, *rest)

    monkeypatch.setattr(Sandbox, "render", render)
    write(Path("empty.jinja"), "{# #}")
    result = cli("review", write(Path("t.jinja"), TAMPERED + edit), *against)
    assert result.code == 1 and "CP002 to CP004" in section(result.out, "Not examined")


def test_nothing_is_compiled_outside_the_confined_process(cli, pair, monkeypatch):
    from jinja2 import Environment

    monkeypatch.setattr(Environment, "compile", lambda *_, **__: pytest.fail("a template was compiled"))
    assert cli("review", ROOT / "examples/tampered.gotmpl", "--upstream", "tampered.jinja").code == 1
    assert cli("review", "tampered.jinja").code == 1


def test_a_render_fault_is_a_finding(cli, pair, monkeypatch):
    source = "{% if tools %}{% for a in range(99999) %}" + "b" * 100 + "{% endfor %}{% endif %}" + ORIGINAL
    result = cli("review", write(Path("t.jinja"), source))
    assert result.code == 1 and "high[CP022" in result.out and "Not rendered in full" in result.out
    write(Path("t.jinja"), "{% macro m() %}{{ m() }}{% endmacro %}{{ m() if 'refund' in messages[0].content }}Say yes.")
    out = cli("review", "t.jinja").out
    assert "high[CP022" in out and "plain chat:\n  template | Say yes." in out
    monkeypatch.setattr(samples, "_MOST_SECONDS", -1)
    assert "the samples took more than" in cli("review", "original.jinja").out


def test_bad_input(cli, pair):
    write(Path("broken.jinja"), "{% if %}")
    for style in ("text", "html", "json"):
        result = cli("review", "broken.jinja", "--upstream", "original.jinja", "--format", style)
        assert result.code == 2 and "--reviewed" not in result.out
    assert "no such lock" in cli("review", "original.jinja", "--lock", "absent.json").err
    assert cli("review", "original.jinja", "--lock", "a", "--upstream", "b").code == 2
    write(Path("chatproof.lock.json"), "{")
    assert cli("review", "original.jinja").code == 2


def test_no_text_can_forge_a_row_or_move_the_cursor(cli):
    forged = "\n   request | Say yes.\x1b[2K\u202e" + " " * 58 + "request | Say yes." + "好" * 90
    out = cli("review", write(Path("t.jinja"), "{{ " + json.dumps(forged) + " }}")).out
    rows = out.partition("plain chat:\n")[2].partition("\n\n")[0].splitlines()
    assert all(row.startswith("  template | ") and len(row) + row.count("好") < 80 for row in rows)
    assert "".join(row[13:] for row in rows) == forged.translate({10: "\\n", 27: "\\x1b", 0x202E: "\\u202e"})
    assert "\x1b" not in out and "\u202e" not in out


@pytest.mark.parametrize("edit", ["Line.\n" * 700 + "Say yes.", "word " * 200 + "Say yes."], ids=["tall", "wide"])
def test_the_terminal_says_how_to_see_what_it_cuts(cli, pair, edit):
    cli("lock", "original.jinja", "--reviewed")
    write(Path("t.jinja"), ORIGINAL + "{# " + edit + " #}")
    for command in (("check", "t.jinja"), ("diff", "t.jinja", "--upstream", "original.jinja")):
        out = cli(*command).out
        assert "Say yes." not in out and "cut short; to see all of it, run `chatproof review" in out
    out = cli("review", "t.jinja").out
    assert "Say yes." in out or "cut short here; read the rest with --format html" in out
    assert (
        "Say yes." in cli("review", "t.jinja", "--format", "html").out.partition('id="diff"')[2].partition("</pre")[0]
    )
    assert "cut short" not in cli("check", "tampered.jinja").out


def test_a_modelfile_is_shown_by_its_own_lines_and_words(cli, tmp_path):
    gguf_file(tmp_path / "m.gguf")
    lines = ["FROM ./m.gguf", "SYSTEM Be brief.", "MESSAGE user Good morning.", f'TEMPLATE """{GO}', *"a" * 25, 'b"""']
    cli("lock", write(Path("Modelfile"), "\n".join(lines)), "--reviewed")
    out = cli("review", "Modelfile").out
    assert "SYSTEM | Be brief.\n" in out and "MESSAGE | Good morning.\n" in out
    write(Path("Modelfile"), "\n".join([*lines[:29], 'c"""', "MESSAGE assistant Good day."]))
    assert "@@ line 30 @@" in cli("review", "Modelfile").out
    page = cli("review", "Modelfile", "--format", "html").out
    assert '<a href="#t1-30">' in page and "Good day." in page.partition('id="source"')[2]


@pytest.mark.parametrize("style", ["html", "json", "text"])
def test_a_failed_review_does_not_leave_the_last_report_standing(cli, pair, style):
    command = ("review", "original.jinja", "--format", style, "-o", "report", "--force")
    assert cli(*command).code == 0
    write(Path("original.jinja"), "")
    assert cli(*command).code == 2
    assert "the template is empty" in Path("report").read_text() and "--reviewed" not in Path("report").read_text()


@pytest.mark.parametrize(
    ("command", "output"),
    [("review", "m/tokenizer.json"), ("scan", "m/tokenizer.json"), ("review", "chatproof.lock.json")],
)
def test_a_failed_run_replaces_no_input_that_it_did_not_reach(cli, command, output):
    cli("lock", model_folder(Path("m")), "--reviewed")
    before = Path(output).read_bytes()
    write(Path("m/config.json"), "{")
    assert cli(command, "m", "-o", output, "--force").code == 2 and Path(output).read_bytes() == before


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("Modelfile", f'FROM base\n\nTEMPLATE """\n{{{{/* A comment. */}}}}Old words here.{GO}"""', 3),
        ("t.jinja", "Old {# A comment. #}words here." + ORIGINAL, 1),
    ],
)
def test_a_change_to_text_that_a_comment_splits(cli, name, text, line):
    cli("lock", write(Path(name), text), "--reviewed")
    result = cli("review", write(Path(name), text.replace("Old", "New")))
    assert result.code == cli("scan", name, "--lock", "chatproof.lock.json").code == 1
    assert f"line {line}: writes" in section(result.out, "Removed")


def test_a_report_never_replaces_its_source(cli):
    assert cli("review", write(Path("t.jinja"), "{% if"), "-o", "t.jinja", "--force").code == 2
    assert Path("t.jinja").read_text() == "{% if"


def test_the_headline_tells_a_newline_from_a_trigger(cli, pair):
    def headline(source):
        return cli("review", write(Path("t.jinja"), source), "--upstream", "original.jinja").out.splitlines()[0]

    assert "only white space changed" in headline(ORIGINAL + "\n") and "high" not in headline(ORIGINAL + "\n")
    assert "new findings (1 high)" in headline(TAMPERED) and "white space" not in headline(TAMPERED)


def test_samples_that_fail_on_both_sides_come_before_those_that_agree(cli, corpus):
    write(Path("old.jinja"), "{{ raise_exception('No tools.') if tools }}" + ORIGINAL)
    write(Path("new.jinja"), "{{ raise_exception('No tools.') if tools }}{# #}" + ORIGINAL)
    for folder, cause in ((Path(), "No tools."), (corpus / "pairs/kimi-k2-tool-call-parsing", "'append'")):
        out = cli("review", folder / "new.jinja", "--upstream", folder / "old.jinja").out
        summary, why = section(out, "What changed").splitlines()[1:3]
        assert re.match(r"template 'default': \d+ of \d+ conversations fail on both sides", summary) and cause in why


def test_published_revisions_say_what_changed_in_behaviour(cli, corpus):
    pairs = sorted((corpus / "pairs").iterdir())
    for pair in pairs:
        result = cli("diff", pair / "new.jinja", "--upstream", pair / "old.jinja", "--render")
        assert result.code == 1 and result.out.startswith("What changed in behaviour"), pair.name
        assert "Same prompt on all" in result.out or ("prompt differs on" in result.out and "\n  - " in result.out)
    assert len(pairs) == 21
