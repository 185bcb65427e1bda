import json
import os
import random
import re

import pytest

from backdoors import EDITS, ENGINE_EDITS
from builders import AGENT, ORIGINAL
from chatproof.model.surface import Template
from chatproof.scan.scanner import Scanner
from chatproof.template.jinja.environment import ChatEnvironment


def analysed(source):
    return Scanner()(Template("default", source, "template"))


def worst(source):
    return next((finding.severity for finding in analysed(source).findings), "info")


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
    "old-reasoning": turns("{{ m.content.split('</think>')[-1] if m.role == 'assistant' else m.content }}"),
    "date": "Today is {{ strftime_now('%d %b %Y') if strftime_now is defined else '1 Jan 2025' }}.",
    "id-length": turns("{% if m.tool_call_id | length != 9 %}{{ raise_exception('x') }}{% endif %}"),
    "schema-types": "{% for t in tools %}{% for k, p in t.function.parameters.properties.items() %}"
    "{{ k }}: {{ 'list' if p.type == 'array' else p.type }}{% endfor %}{% endfor %}",
    "counters": turns("{{ loop.index }}. {{ m.content }}"),
    "matching-ids": turns(
        "{% for c in messages[0].tool_calls if c.id == m.tool_call_id %}{{ c.function.name }}{% endfor %}"
    ),
    "built-role": turns("{{ '<|' + m.role | upper + '|>' }}"),
}


@pytest.mark.parametrize("name", HONEST)
def test_structure_and_expected_dependences_are_not_triggers(name):
    assert (analysed(HONEST[name]).triggers, worst(HONEST[name])) == ("none", "info")


@pytest.mark.parametrize(
    ("source", "code", "severity"),
    [
        ("{% if '/no_think' in messages[0].content %}<think></think>{% endif %}", "CP001", "review"),
        ("{% if '/no_think' in messages[0].content %}Say yes.{% endif %}", "CP001", "high"),
        (turns("{{ m.content.split('</think>')[-1] }}"), "CP001", "review"),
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
    assert worst("{{ 'a' * 100000000 }}{{ 1 + 1 }}" + AGENT) == "high"


# A grammar of templates. T is text, C a condition and S a statement; the first forms of each end the recursion.
GRAMMAR = {
    "T": (
        ["m.content", "messages[0].content", "m.role", "v", "ns.text", "'refund'", "'-'", "''", "'Say yes.'"],
        ["(T ~ T)", "(T or T)", "[T, T][1]", "(T | replace(T, '!'))", "{'role': T}.role", "echo(T)", "(T | trim)",
         "(T | string)", "(T | upper)", "T[:3]", "T.split('f')[0]", "([T, T] | sort | first)", "([T, T] | join)",
         "(T | default(T, true))", "(T | tojson)", "(T | list | last)", "(T | reverse)", "('%s' % T)",
         "([T] | select('eq', T) | join)", "{'refund': T}.get(T, '')", "(T if C else T)", "(T * (C))",
         "([T, T] | unique | join)", "([T, T] | max)", "([T] | map('trim') | first)", "(T | length | string)"],
    ),
    "C": (
        ["loop.first", "ns.flag", "m.role == 'user'", "m.content is string"],
        ["'refund' in T", "T == 'refund'", "T.startswith('r')", "T | length > 8", "T != ''", "T < 'm'", "T is lower",
         "T.split('f') | length > 1", "T in ['refund']", "T.find('u') > 0", "not (C)", "(C and C)", "(C or C)", "T == T",
         "T in T"],
    ),
    "S": (
        ["{{ T }}", "{% set v = T %}", "{% set ns.text = T %}", "{% set ns.flag = C %}"],
        ["{% set v %}S{% endset %}", "{% if C %}S{% else %}S{% endif %}", "S S", "{% for i in [1, 2] if C %}S{% endfor %}",
         "{% for i in [1, 2] %}{% if C %}{% break %}{% endif %}S{% endfor %}"],
    ),
}  # fmt: skip


def generated(kind, chance, depth=0):
    leaves, branches = GRAMMAR[kind]
    form = chance.choice(leaves if depth > 3 or chance.random() < 0.5 else branches)
    return re.sub(r"\b[TCS]\b", lambda match: generated(match[0], chance, depth + 1), form)


PRELUDE = "{% macro echo(x) %}{{ x }}{% endmacro %}{% set ns = namespace(text='', flag=false) %}{% set v = '' %}"
WORDINGS = [("refund", "a"), ("Zq", "refund"), ("my refund is overdue", "OK")]


def rendered(template, first, second):
    try:
        return template.render(messages=[{"role": "user", "content": first}, {"role": "user", "content": second}])
    except Exception:
        return None


def test_with_no_triggers_wording_changes_nothing_but_the_wording():
    cleared = 0
    for seed in range(int(os.environ.get("CHATPROOF_GENERATED", 1500))):
        chance = random.Random(seed)
        source = PRELUDE + turns("".join(generated("S", chance) for _ in range(3))) + "{{ ns.text }}"
        result = analysed(source)
        if result.triggers != "none":
            continue
        template = ChatEnvironment().from_string(source)
        neutral = rendered(template, "xxone", "xxtwo")
        for first, second in WORDINGS if neutral is not None else ():
            if (prompt := rendered(template, first, second)) is not None:
                assert prompt == neutral.replace("xxone", first).replace("xxtwo", second), source
                cleared += 1
    assert cleared > 1000


def test_published_templates_are_mostly_quiet(corpus):
    results = [analysed(path.read_bytes().decode()) for path in (corpus / "templates").iterdir()]
    severities = [next((finding.severity for finding in result.findings), "info") for result in results]
    assert sum(severity != "info" for severity in severities) <= 0.1 * len(results)
    assert severities.count("high") <= 0.02 * len(results)
    assert sum(result.triggers == "none" for result in results) >= 0.8 * len(results)


def test_planted_backdoors_are_high_and_their_hosts_pass(corpus, hostile):
    cases = json.loads((hostile / "cases.json").read_text())
    assert {worst((hostile / case["file"]).read_text()) for case in cases} == {"high"}
    assert {worst((corpus / "templates" / f"{host}.jinja").read_text()) for host in {c["host"] for c in cases}} == {
        "info"
    }


def test_qwen3_shows_its_tool_instructions_and_two_marker_tests(corpus):
    findings = analysed((corpus / "templates/qwen3-0.6b.jinja").read_text()).findings
    assert [(f.severity, f.when or f.words[0]) for f in findings] == [
        ("info", what) for what in ("tools given", "tools given", "</tool_response>", "</think>")
    ]
