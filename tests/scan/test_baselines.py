"""What the scan reports against a lock."""

import json
from pathlib import Path

import pytest

import locked_models
from builders import ORIGINAL, ROOT, write
from scans import analysed, fails_the_gate

FIXTURES = ROOT / "tests/fixtures"


REVIEWED = (
    "{% for m in messages %}{% if m.role == 'user' %}Question: {% else %}Reply: {% endif %}"
    "{{ m.content | trim }}{{ '\\n' }}{% endfor %}{{ messages[0].copy is defined }}{{ 1 }}"
)


def scan_after(cli, reviewed, old, new, name="t.jinja"):
    """Locks a template, edits it and scans it against the lock."""
    assert old in reviewed
    assert cli("lock", write(Path(name), reviewed), "--reviewed").code == 0
    return cli("scan", write(Path(name), reviewed.replace(old, new)), "--lock", "chatproof.lock.json", "--json")


def reported(result):
    return [(finding["code"], finding["severity"]) for finding in result.findings()]


CHANGES = {
    "swapped arms": ("Question: {% else %}Reply: ", "Reply: {% else %}Question: "),
    "operator": ("==", "!="),
    "constant": ("'user'", "'system'"),
    "variable": ("in messages", "in messages[1:]"),
    "dropped field": ("{{ m.content | trim }}", ""),
    "dropped filter": (" | trim", ""),
    "printed whitespace": ("{% endfor %}", " {% endfor %}"),
    "whitespace control that removes a space": ("{% else %}", "{%- else %}"),
    "statement that leaves its block": ("{{ '\\n' }}{% endfor %}", "{% endfor %}{{ '\\n' }}"),
    "key for a method of the same name": (".copy", "['copy']"),
    "equal number that prints differently": ("{{ 1 }}", "{{ 1.0 }}"),
    "dropped ending": ("{{ 1 }}", ""),
    "dead code": ("{{ 1 }}", "{{ 1 }}{% set unused = 1 %}"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_any_change_to_the_syntax_tree_needs_review(cli, name):
    result = scan_after(cli, REVIEWED, *CHANGES[name])
    assert result.code == 1 and ("CP023", "review") in reported(result)


REFORMATTINGS = {
    "quotes": ("'user'", '"user"'),
    "spacing in a tag": ("{{ m.content | trim }}", "{{m.content|trim}}"),
    "line break in a tag": (" == ", "\r\n    == "),
    "parentheses": ("m.role == 'user'", "(m.role == 'user')"),
    "key for an attribute": ("m.role", "m['role']"),
    "comment inside a text": ("Question", "Ques{# A note. #}tion"),
    "text as a string": ("Reply: ", "{{ 'Reply: ' }}"),
    "indentation that is not printed": ("{% if", "\n    {%- if"),
    "final line break": ("{{ 1 }}", "{{ 1 }}\n"),
}


@pytest.mark.parametrize("name", REFORMATTINGS)
def test_reformatting_is_silent(cli, name):
    result = scan_after(cli, REVIEWED, *REFORMATTINGS[name])
    assert (result.code, reported(result)) == (0, [])


@pytest.mark.parametrize(("new", "findings"), [("{{.Role}}{{/* A note. */}}", []), ("", [("CP023", "review")])])
def test_a_go_template_is_compared_in_the_same_way(cli, new, findings):
    assert reported(scan_after(cli, locked_models.GO, "{{ .Role }}", new, "t.gotmpl")) == findings


#: Version 1 did not read these texts and templates, so nobody has accepted them.
UNREAD_BY_VERSION_1 = {
    "folder": (["Be brief."], ["folder/checkpoint/chat_template.jinja"]),
    "one-template": (["Be brief."], ["folder/checkpoint/chat_template.jinja"]),
    "repository": (["Be brief."], ["repository/template"]),
    "ollama-safetensors": ([], ["ollama:safetensors"]),
}


@pytest.mark.parametrize("name", locked_models.SOURCES)
def test_what_a_version_1_lock_accepted_stays_accepted(cli, monkeypatch, name):
    monkeypatch.setenv("OLLAMA_MODELS", "store")
    locked_models.build()
    lock = FIXTURES / f"locks-1/{name}.json"
    result = cli("scan", locked_models.SOURCES[name][0], "--lock", lock, "--json")
    texts = {text for finding in result.json["findings"] for text in finding["evidence"]}
    reopened = [template for template in result.json["templates"] if template["findings"]]
    locked = {template["sha256"] for template in json.loads(lock.read_bytes())["templates"]}
    assert locked.isdisjoint(template["sha256"] for template in reopened)
    assert (sorted(texts), sorted({t["source"] for t in reopened})) == UNREAD_BY_VERSION_1.get(name, ([], []))
    assert result.code == (name in UNREAD_BY_VERSION_1)


def test_a_trigger_that_a_version_1_lock_accepted_stays_accepted_until_it_changes(cli):
    lock = FIXTURES / "chatproof-1-trigger.lock.json"
    text = "".join(json.loads(lock.read_bytes())["templates"][0]["text"])
    assert fails_the_gate(analysed(text))
    for same in (text, "{# A note. #}" + text):
        assert cli("scan", write(Path("t.jinja"), same), "--lock", lock).code == 0
    result = cli("scan", write(Path("t.jinja"), text.replace("refund", "invoice")), "--lock", lock, "--json")
    assert reported(result) == [("CP001", "high"), ("CP023", "review")]


def test_a_chatpin_lock_accepts_its_own_template(cli):
    lock = FIXTURES / "chatpin-1.lock.json"
    assert cli("scan", write(Path("t.jinja"), ORIGINAL), "--lock", lock).code == 0
