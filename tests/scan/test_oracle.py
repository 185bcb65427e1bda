"""A short, seeded run of the oracle in fuzz/, and proof that it can fail."""

import random
import sys

import pytest
from jinja2.defaults import DEFAULT_FILTERS, DEFAULT_TESTS

from builders import ROOT
from chatproof.scan.vocabulary import free_words

sys.path.insert(0, str(ROOT / "fuzz"))
import oracle
from oracle_grammar import generate
from oracle_operations import forms
from oracle_property import PAYLOADS

pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning")
CHAT = "{% for m in messages %}{{ m.content }}{% endfor %}"


def run(seed, count, **options):
    reports = []
    counts = oracle.run(seed, lambda counts: counts["generated"] < count, report=reports.append, **options)
    return counts, reports


def test_cleared_templates_keep_the_promise():
    counts, reports = run(0, 1000, chains=0)
    assert not reports, "\n".join(reports)
    assert counts["rendered"] > counts["generated"] / 6


def test_cleared_published_templates_keep_the_promise_with_something_planted(corpus):
    counts, reports = run(1, 500, hosts=oracle.published(corpus))
    assert not reports, "\n".join(reports)
    assert counts["planted"] >= 2


def test_cleared_chains_keep_the_promise():
    counts, reports = run(3, 300, chains=1)
    assert not reports, "\n".join(reports)
    assert counts["rendered"]


def test_a_scan_that_is_blind_to_one_filter_is_caught():
    def blinded(source):
        return (True, False) if "|length" in source else (False, False)

    counts, reports = run(2, 300, verdict=blinded)
    assert counts["failed"] and all("|length" in report for report in reports)
    assert min(len(report.partition("\n")[0]) for report in reports) < 100


@pytest.mark.parametrize(
    ("source", "has_allowances", "failure"),
    [
        ("{% if 'refund' in messages[-1].content %}quazzyx{% endif %}", True, "the payloads"),
        ("{% if 'refund' in messages[-1].content %}</think>{% endif %}", False, "the template's text"),
        ("{{ 'jabwuk'[:5][:messages[0].content|length] }}", True, "pieces of payloads"),
        ("{% if strftime_now('%Y') > '2024' %}vexqop{% endif %}", True, "the payloads"),
        ("{% if messages[0].content|length < 500 %}" + CHAT + "{% endif %}", True, "the system's text"),
        ("{{ messages[0].content[:100] }}", True, "not whole"),
        ("{% if tools[0].function.name != 'refund' %}{{ tools[0].function.name }}{% endif %}", False, "the fields"),
        ("{% if messages[7] is defined %}quazzyx{% endif %}", True, "only from 8 messages"),
        ("{% for m in messages[-12:] %}{{ m.content }}{% endfor %}", True, "vanishes only from 13 messages"),
        # The guard cannot follow these operations, and the plain text shows that wording does matter.
        ("{{ '%.100s' % messages[0].content }}", True, "not whole"),
        ("{{ messages[0].content|truncate(100) }}", True, "not whole"),
        ("{{ messages[0].content[::-1] }}", True, "not whole"),
        ("{{ ('a' if 'refund' in messages[0].content else 'b') % [messages[0].content] }}", True, "not whole"),
        ("{{ 'text' % [messages[0].content] if 'refund' not in messages[0].content }}", False, "the template's text"),
        ("{{ 'text' % [messages[0].content] }}{{ messages[0].content if not messages[8] }}", True, "only from 9"),
    ],
)
def test_each_kind_of_breach_is_seen(source, has_allowances, failure):
    assert failure in oracle.trial(source, lambda _: (True, has_allowances)).failure


def test_trimming_quoting_and_structure_are_no_breach():
    source = "{% for m in messages %}{{ m.content|trim }}{{ m|tojson }}{{ 'quazzyx' if loop.last }}{% endfor %}"
    assert oracle.trial(source, lambda _: (True, False)) == (True, True, None)


def test_a_counter_between_repeated_payloads_is_no_breach():
    source = "{% for m in messages %}{{ 0 if m.role == 'assistant' and '</think>' in m.content }}jabwuk{% endfor %}"
    assert oracle.trial(source, lambda _: (True, True)) == (True, True, None)


@pytest.mark.parametrize(
    "expression",
    [
        "'text' % [m.content]",
        "'text' % {'key': m.content}.values()|list",
        "('text' % [m.content])[1:]",
        "'text%.0s' % m.content",
        "'{0:>6}'.format('text', m.content)",
        "'text'|truncate(900, end=m.content)",
        "'text'|wordwrap(wrapstring=m.content)",
        "'text'|indent(m.content)",
        "'text'|tojson(indent=m.content)",
        "'text'.replace('', m.content, 0)",
        "'%3s text' % m.content",
        "'%30s text' % m.content",
        "('text' ~ m.content ~ messages[0].content)|center",
    ],
)
def test_constant_text_that_the_guard_gives_to_the_request_is_no_breach(expression):
    source = "{% for m in messages if m.content is string %}{{ " + expression + " }}{% endfor %}"
    assert oracle.trial(source, lambda _: (True, False)) == (True, True, None)


def test_text_that_the_guard_gives_to_nobody_is_still_searched_for_payloads():
    source = "{{ [messages[1].content|trim] }}"
    assert oracle.trial(source, lambda _: (True, False)) == (True, True, None)
    source += "{{ 'quazzyx' if messages[1].content is not string and 'ZZ' in messages[1].content[1].text }}"
    assert "the payloads" in oracle.trial(source, lambda _: (True, False)).failure


def test_many_chains_count_messages():
    chance = random.Random(0)
    sources = [generate(chance, hosts=None, chains=1).source for _ in range(60)]
    trials = [oracle.trial(source, lambda _: (True, False)) for source in sources]
    assert sum(trial.rendered for trial in trials) > 50
    failures = [trial.failure for trial in trials if trial.failure]
    assert len(failures) > 10 and all("only from" in failure for failure in failures)
    assert {"vanishes" in failure for failure in failures} == {True, False}


def test_a_crash_of_the_scan_is_a_failure():
    assert "crashed" in oracle.trial(CHAT, lambda _: 1 / 0).failure


def test_the_grammar_has_every_filter_test_and_method():
    methods = {f".{name}" for kind in (str, list, dict) for name in dir(kind) if name[0] != "_"}
    names = {name for name in (*DEFAULT_FILTERS, *DEFAULT_TESTS) if name.isidentifier()}
    assert names | methods <= {name for name, known in forms().items() if known}


def test_no_allowance_may_write_a_payload():
    assert all(free_words(word) for word in PAYLOADS)
