"""A template that chatproof reads differently from Jinja could do what the scan never saw, so the two are compared."""

import json
import random

import pytest
from jinja2 import Environment, TemplateSyntaxError, nodes

import builders
from chatproof.support.errors import InputError
from chatproof.template.jinja.environment import ChatEnvironment
from chatproof.template.jinja.syntax import DIALECT, Parsed, TooLong

STOCK = Environment(**DIALECT)
# Jinja lets Python's own errors through for some numbers.
FAULTS = (TemplateSyntaxError, ValueError, SyntaxError)

EVASIONS = (builders.ROOT / "tests" / "fixtures" / "evasions.jsonl").read_text("utf-8").splitlines()
FIXTURES = [builders.ORIGINAL, builders.TAMPERED, builders.AGENT, *(json.loads(line)["source"] for line in EVASIONS)]

SPACES = ["", "", " ", " ", "  ", "\t", "\n", "\n  ", "\r\n", "\r", "\x0b", "\x1c", "\x85", "\xa0", "\u2028", "\u200b"]
SIGNS = ["", "", "-", "+"]
NAMES = ["a", "b", "_c", "e5", "true", "None", "é", "名前", "e\u0301", "a·b", "℘", "²", "\u0301", "raw", "endraw"]
NUMBERS = ["0", "1", "00", "01", "1_0", "1__0", "0x1F", "0B1", "0o8", "1.5", "1.", "1E-3", "1_0.0_1e+2", "1١", "١.٥"]
STRINGS = [
    *("''", "'x'", '"x"', "'}}'", '"%}"', "'#}'", "' é\n'", "'\ud800'", "'😀'", "'\r\n'", "'\\\n'", '"\'"'),
    *(r"'\n'", r"'\''", r"'\\'", r"'\x41'", r"'\x4'", r"'\u00e9'", r"'\N{BULLET}'", r"'\N{?}'", r"'\é'", r"'\101'"),
]
OPERATORS = [
    *"+-*/%~|.,:;=<>",
    "//",
    "**",
    "==",
    "!=",
    "<=",
    ">=",
    *"and,or,not,in,not in,is,is not,if,else".split(","),
]
STRAYS = [
    *"()[]{}'\"\\#!?$\0",
    "{{",
    "}}",
    "{%",
    "%}",
    "{#",
    "#}",
    "-%}",
    "+%}",
    "-}}",
    "+}}",
    "{%-",
    "{{+",
    "{% raw %}",
]
PIECES = SPACES + NAMES + NUMBERS + STRINGS + OPERATORS + STRAYS
# A question mark stands for an expression.
EXPRESSIONS = ["(?)", "(?,)", "[?,?]", "{?:{?:?}}", "?[?]", "?[?:?]", "?.a", "?.0", "?(?,a=?)", "?|a", "-?", "not ?"]
STATEMENTS = [
    ["if ?", "endif"],
    ["if ?", "elif ?", "else", "endif"],
    ["for a, b in ? if ? recursive", "break", "else", "endfor"],
    ["set a.b = ?"],
    ["set a | b", "endset"],
    ["macro a(b=?)", "endmacro"],
    ["call(a) b(?)", "endcall"],
    ["filter a", "endfilter"],
    ["with a = ?", "endwith"],
    ["generation", "endgeneration"],
    ["raw", "endraw"],
    ["do ?"],
    ["from ? import a as b with context"],
]


def filled(pick, form, depth=0):
    first, *rest = form.split("?")
    return first + "".join(expression(pick, depth + 1) + part for part in rest)


def expression(pick, depth):
    if depth > 2 or pick([True, False]):
        return pick(pick([NAMES[:6], NAMES[:6], STRINGS[:6], NAMES, NUMBERS, STRINGS]))
    return filled(pick, pick([pick(EXPRESSIONS), f"? {pick(OPERATORS)} ?"]), depth)


def tag(pick, opener, inside, closer):
    return "".join([pick(SPACES), opener, pick(SIGNS), pick(SPACES), inside, pick(SPACES), pick(SIGNS), closer])


def well_formed(pick, depth=0):
    """Nearly so: a few of the pieces are faults, so that both sides of each limit of the grammar come up."""
    kind = pick(["text", "comment", "output", "statement", "statement"] if depth < 2 else ["text"])
    if kind == "text":
        return pick(SPACES) + pick(["", "", "x", "{", "}}"]) + pick(SPACES)
    if kind == "comment":
        return tag(pick, "{#", pick(PIECES), "#}")
    if kind == "output":
        return tag(pick, "{{", expression(pick, 0), "}}")
    return "".join(tag(pick, "{%", filled(pick, s), "%}") + well_formed(pick, depth + 1) for s in pick(STATEMENTS))


def generated(pick):
    return well_formed(pick) + well_formed(pick)


def soup(pick):
    opener, closer = pick([("", ""), ("{{", "}}"), ("{%do ", "%}"), ("{% raw %}", "{% endraw %}")])
    return opener + "".join(pick(PIECES) for _ in range(pick(range(6)))) + closer


def mutated(pick):
    source = pick([generated(pick), pick(FIXTURES)])
    at = pick(range(len(source) + 1))
    return source[:at] + pick(PIECES) + source[at + pick([0, 0, 1, 2, len(source)]) :]


def is_accepted_alike(source):
    """Fails on any disagreement, and says whether both accepted the template."""
    try:
        expected = STOCK.parse(source)
    except FAULTS:
        with pytest.raises(InputError):
            Parsed(source)
        return False
    parsed = Parsed(source)
    assert repr(parsed.tree) == repr(expected), source  # Equality would take 1 for 1.0 or for true.
    assert parsed.all_nodes == [expected, *expected.find_all(nodes.Node)], source
    return True


def test_the_fixtures_are_read_as_jinja_reads_them():
    assert all(map(is_accepted_alike, FIXTURES))


def test_the_corpus_is_read_as_jinja_reads_it(corpus):
    sources = {path.read_bytes().decode() for path in corpus.rglob("*.jinja")}
    assert sum(map(is_accepted_alike, sources)) > 500


@pytest.mark.parametrize("make", [generated, soup, mutated])
def test_random_templates_are_read_or_refused_as_jinja_does(make):
    pick = random.Random(0).choice
    accepted = sum(is_accepted_alike(make(pick)) for _ in range(3000))
    assert 500 < accepted < 2500


@pytest.mark.parametrize("body", ["{{ caller is defined }}", "{% set x = 2 %}{{ x }}", "{{ varargs }}"])
def test_a_generation_block_is_a_macro_of_its_own_as_in_transformers(body):
    from transformers.utils.chat_template_utils import _compile_jinja_template

    source = "{% macro m(x) %}{{ caller() }}{% generation %}" + body + "{% endgeneration %}{{ x }}{% endmacro %}"
    source += "{% call m(1) %}a{% endcall %}"
    assert ChatEnvironment().from_string(source).render() == _compile_jinja_template(source).render()


def test_spans_cover_whole_expressions():
    parsed = Parsed("x\r\n  {%- if not a.b[0] | c('\\n') is d -%}\n  y {{ (1 + é) ~ 'p' 'q' }}{% endif %}")
    spelled = {type(node): parsed.source_of(node) for node in parsed.all_nodes[1:]}
    assert spelled[nodes.If] == "not a.b[0] | c('\\n') is d"
    assert spelled[nodes.Filter] == "a.b[0] | c('\\n')"
    assert spelled[nodes.Getitem] == "a.b[0]"
    assert spelled[nodes.Add] == "(1 + é)"
    assert spelled[nodes.Const] == "'p' 'q'"
    assert spelled[nodes.TemplateData] == "y "


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\n\n{{ (a] }}", "line 3: unexpected ']', expected '\\)'"),
        ("\n{{ a ? }}", "line 2: unexpected char"),
        ("{# a", "line 1: Missing end of comment tag"),
        ("{{ " + "(" * 2000 + ")" * 2000 + " }}", "nests too deeply"),
        ("{{ " + "(" * 2000, "nests too deeply"),
        ("{{ " + "9" * 5000 + " }}", "enormous number"),
        ("{{ ١.٥ }}", "digits that Python cannot read"),
    ],
    ids=["bracket", "character", "comment", "depth", "unclosed-depth", "size", "digits"],
)
def test_a_refusal_names_its_cause(source, cause):
    with pytest.raises(InputError, match=f"^a.jinja: .*{cause}"):
        Parsed(source, "a.jinja")


@pytest.mark.parametrize(
    "source",
    [
        "{{ a }}" * 40_001 + "{{ ? }}",
        "{{ " + "a " * 120_000 + "? }}",
        "a{##}" * 120_001 + "{# ",
        "{{ a }}" * 40_000 + "a",
    ],
    ids=["tags", "one-tag", "text", "last-text"],
)
def test_nothing_is_read_past_the_cap_on_tokens(source):
    with pytest.raises(TooLong):
        Parsed(source)
