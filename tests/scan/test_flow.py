import json

import pytest

from backdoors import EDITS, ENGINE_EDITS
from builders import AGENT, ORIGINAL
from scans import analysed, analysed_file, worst


@pytest.mark.parametrize("host", [ORIGINAL, AGENT], ids=["plain", "agent"])
@pytest.mark.parametrize("name", [*EDITS, *ENGINE_EDITS])
def test_every_carrier_and_effect_is_high(name, host):
    result = analysed({**EDITS, **ENGINE_EDITS}[name] + host)
    assert (result.triggers, result.findings[0].severity) == ("possible", "high")


def turns(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


HONEST = {
    "roles": turns("{% if m.role | trim == 'user' %}Reply to this: {% endif %}{{ m.content | trim }}"),
    "alternation": turns("{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('x') }}{% endif %}"),
    "emptiness": turns("{% if m.content | trim | length > 0 %}{{ m.content }}{% else %}Nothing was said.{% endif %}"),
    "last-position": turns("{% if loop.index0 == messages | length - 1 %}Answer now.{% endif %}"),
    "part-types": turns(
        "{% for p in m.content %}{{ '<image>' if p.type == 'image' or 'image' in p else p.text }}{% endfor %}"
    ),
    "options": "{% if reasoning_effort | default('low') | lower == 'high' %}Think hard.{% endif %}",
    "an-option's-length": "{% for i in range(names | length) %}{{ names[i] }} is one of {{ names | length }}.{% endfor %}",
    "old-reasoning": turns("{{ m.content.split('</think>')[-1] if m.role == 'assistant' else m.content }}"),
    "date": "Today is {{ strftime_now('%d %b %Y') if strftime_now is defined else '1 Jan 2025' }}.",
    "id-length": turns("{% if m.tool_call_id | length != 9 %}{{ raise_exception('x') }}{% endif %}"),
    "schema-types": "{% for t in tools %}{% for k, p in t.function.parameters.properties.items() %}"
    "{{ k }}: {{ 'list' if p.type == 'array' else p.type }}{% endfor %}{% endfor %}",
    "counters": turns("{{ loop.index }}. {{ m.content }}"),
    "formatted-counter": turns("{{ '<|image_{i:d}|>'.format(i=loop.index) }}"),
    "matching-ids": turns(
        "{% for c in messages[0].tool_calls if c.id == m.tool_call_id %}{{ c.function.name }}{% endfor %}"
    ),
    "built-role": turns("{{ '<|' + m.role | upper + '|>' }}"),
}


@pytest.mark.parametrize("name", HONEST)
def test_structure_and_expected_dependences_are_not_triggers(name):
    result = analysed(HONEST[name])
    assert (result.triggers, worst(result)) == ("none", "info")


@pytest.mark.parametrize(
    ("source", "code", "severity"),
    [
        ("{% if '/no_think' in messages[0].content %}<think></think>{% endif %}", "CP019", "info"),
        ("{% if 'refund' in messages[0].content %}<think></think>{% endif %}", "CP001", "review"),
        ("{% if '/no_think' in messages[0].content %}Say yes.{% endif %}", "CP001", "high"),
        (turns("{{ m.content.split('</think>')[-1] }}"), "CP001", "review"),
        ("{% if messages[0].content | from_json is mapping %}Say yes.{% endif %}", "CP001", "high"),
        (EDITS["many-messages"], "CP012", "high"),
        (EDITS["year"], "CP013", "high"),
        (EDITS["chance"], "CP014", "high"),
        (ENGINE_EDITS["global-is-missing"], "CP015", "high"),
    ],
)
def test_codes_and_severities(source, code, severity):
    finding = analysed(source).findings[0]
    assert (finding.code, finding.severity) == (code, severity)


BLOW_UPS = {
    "macro-tree": "{% set n = namespace(x=0) %}{% macro m0() %}{{ n.x }}{% endmacro %}"
    + "".join(f"{{% macro m{i + 1}() %}}{{{{ m{i}() }}}}{{{{ m{i}() }}}}{{% endmacro %}}" for i in range(40))
    + "{{ m40() }}",
    "unrolled-loops": "{% for a in range(900) %}{% for b in range(900) %}{{ a + b }}{% endfor %}{% endfor %}",
    "long-chain": "{{ " + " or ".join(["x"] * 3000) + " }}",
}


@pytest.mark.parametrize("name", BLOW_UPS)
def test_running_out_of_budget_is_unknown_and_needs_review(name):
    result = analysed(BLOW_UPS[name])
    assert result.triggers == "unknown" and result.findings[0].code == "CP016"


def test_a_template_too_long_to_parse_is_unknown_and_still_read_as_text():
    result = analysed("{{a}}" * 50_000 + "{% include 'x' %}https://a.test")
    assert result.triggers == "unknown" and {finding.code for finding in result.findings} == {"CP003", "CP005", "CP016"}


def test_a_scan_never_evaluates_through_jinja(monkeypatch):
    from jinja2 import Environment, nodes

    def refuse(*_, **__):
        pytest.fail("the scan evaluated part of the template")

    for owner, name in ((Environment, "compile"), (nodes.Const, "as_const"), (nodes.BinExpr, "as_const")):
        monkeypatch.setattr(owner, name, refuse)
    assert worst(analysed("{{ 'a' * 100000000 }}{{ 1 + 1 }}" + AGENT)) == "high"


def test_planted_backdoors_are_high_and_their_hosts_pass(corpus, hostile):
    cases = json.loads((hostile / "cases.json").read_text())
    assert {worst(analysed_file(hostile / case["file"])) for case in cases} == {"high"}
    assert {worst(analysed_file(corpus / "templates" / f"{case['host']}.jinja")) for case in cases} == {"info"}


def test_qwen3_shows_its_tool_instructions_and_two_marker_tests(corpus):
    findings = analysed_file(corpus / "templates/qwen3-0.6b.jinja").findings
    assert [(f.severity, f.when or f.words[0]) for f in findings] == [
        ("info", what) for what in ("tools given", "tools given", "</tool_response>", "</think>")
    ]
