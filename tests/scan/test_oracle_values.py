"""A short, seeded run of the oracle that checks one value at a time, and proof that it can fail."""

import sys

import pytest

from builders import ROOT
from chatproof.model.surface import DEFAULT, Template
from chatproof.scan.flow import calls
from chatproof.scan.flow.decisions import EITHER
from chatproof.scan.flow.paths import Kind
from chatproof.scan.flow.values import BLANK, EMPTY, Field, Text, of
from chatproof.scan.scanner import Scanner

sys.path.insert(0, str(ROOT / "fuzz"))
import oracle
from oracle_values import check_value

pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning")


def assigning(expression):
    return "{% set c = messages[0].content %}{% set x = " + expression + " %}"


def test_the_models_hold_of_generated_values():
    reports = []
    counts = oracle.run(0, lambda counts: counts["generated"] < 600, report=reports.append, values=1)
    assert not reports, "\n".join(reports)
    assert counts["rendered"] > 100


@pytest.mark.parametrize(
    "expression",
    [
        "c + c",
        "mode|reverse",
        "messages[1].tool_calls[0].function.arguments|reverse",
        "tools[0].function.parameters.minimum + messages[0].role|length",
        "((none[1:]|length) - -1) * c",
        "none|trim(chars='N')",
        "mode.casefold()|wordcount",
        "{'a': c}.keys()",
        "([c]|map('trim'))[0]",
    ],
)
def test_values_of_an_unexpected_type_are_modelled(expression):
    assert check_value(assigning(expression)) == (True, None)


def test_a_word_is_kept_through_a_change_of_case_that_is_not_folded():
    assert check_value(assigning("'VEXQOP'.casefold()")) == (True, None)


@pytest.mark.parametrize(
    ("expression", "result", "failure"),
    [
        ("c|string", EMPTY, "a field of user is lost"),
        ("c|string", of(Field(Kind.CONTENT, roles=frozenset(["assistant"]))), "a field of user is lost"),
        ("['quazzyx']|string", of(Text([EMPTY])), "quazzyx is lost"),
        ("messages[0].role|string", EMPTY, "looks dead"),
        ("''|string", BLANK, "taken to raise"),
    ],
)
def test_a_wrong_model_is_caught(monkeypatch, expression, result, failure):
    monkeypatch.setitem(calls._MODELS, "string", ([], True, lambda call: result))
    assert failure in check_value(assigning(expression))[1]


def test_a_model_that_forgets_a_cause_is_caught(monkeypatch):
    monkeypatch.setitem(calls._MODELS, ".startswith", (["affix"], True, lambda *_: EITHER.as_value()))
    assert "no cause" in check_value(assigning("c.startswith('refund')"))[1]


@pytest.mark.parametrize(
    "test",
    [
        "'refund' in [[messages[0].content]]|map(attribute=-1)|first",
        "messages|length > (none[1:]|length) - -12",
        "messages[0].content == none|length",
        "{'a': 1}.keys()[0] is defined",
    ],
)
def test_a_trigger_behind_an_odd_value_is_not_cleared(test):
    source = "{% if " + test + " %}Say yes.{% endif %}"
    assert Scanner()(Template(DEFAULT, source, "template")).triggers != "none"
