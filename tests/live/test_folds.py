"""Wherever the scan rules a branch out, neither Python's Jinja nor a real llama-server may take it."""

import random
from itertools import product

import pytest

from chatproof.scan.flow import analyse
from chatproof.scan.flow.decisions import TYPE_TESTS
from chatproof.scan.flow.values import Const
from chatproof.template.jinja import agreement
from chatproof.template.jinja.environment import ChatEnvironment
from chatproof.template.jinja.syntax import Parsed
from processes import http
from scans import analysed, fails_the_gate
from scripted_model import llama_server, write_model

pytestmark = pytest.mark.xdist_group("folds")
JINJA = ChatEnvironment()
#: How many operands are tried for each signature, and how many conditions go in one request.
SAMPLE, GROUP = 40, 40
# A bare name would be one of the caller's options, and so not a constant.
UNSET = "({}.unset)"


def quoted(text):
    """llama.cpp reads only a few escapes, so other characters stand as they are."""
    return "'" + "".join(repr(c)[1:-1] if c in "\\\n\r\t" else "\\'" if c == "'" else c for c in text) + "'"


TEXTS = ["", " ", "a", "A", "ab", "aaa", "a b", " a\t\n", "a,b,,", ",", "0", "1", "None", "True", "\\", "'", "[Zz]"]
TEXTS += ["é", "É ß", "e\u0301", "中a", "😀", "\u00a0a\u2003", "\x1ca\x0b", "a\r\n"]
NUMBERS = [0, 1, 2, 3, 7, -1, -2, -7, 2**24 + 1, 2**30 - 1, 1 - 2**30, 2**31, 2**32, 2**53 + 1]
STRING_LISTS = ["[]", "['']", "['a']", "['a', 'b']", "['', 'é', '', '1']", "('a', 'b')"]
SCALARS = [
    *map(quoted, TEXTS),
    *[f"({number})" for number in NUMBERS],
    *["(0.0)", "(-0.0)", "(1.0)", "(0.1)", "(0.10000000001)", "(-1.5)", "(0.0000001)", "(16777217.0)"],
    *["true", "false", "none", UNSET],
]
FEW = ["''", "'a'", "'1'", "(0)", "(1)", "(1.0)", "true", "false", "none", UNSET]
LISTS = [*STRING_LISTS, "[0]", "[1, 2, 3, 4]", "[true, false]", "[none]", f"[{UNSET}]", "[1.0]", "[[]]", "[['a'], 'a']"]
MAPS = ["{}", "{'a': 1}", "{'': 0, '1': 'a'}", "{'a': 0, 'a': 1}", "{1: 'a', 0: ''}", "{1: 'a', true: ''}"]
MAPS += ["{1: 'a', '1': ''}", "{1.0: 'a'}", "{none: 'a'}", "{'a': none}", f"{{'a': {UNSET}}}", "{'items': 0, 'get': 0}"]
SIGNS = {"eq": "==", "ne": "!=", "lt": "<", "lteq": "<=", "gt": ">", "gteq": ">=", "in": "in", "notin": "not in"}


def value_of(expression):
    return JINJA.compile_expression(expression, undefined_to_none=False)()


def spelled(name, subject, *rest):
    if name in SIGNS or name in "+-*%":
        return f"({subject} {SIGNS.get(name, name)} {rest[0]})"
    if name == "slice[]":
        return f"{subject}[{':'.join(rest).replace('none', '').removesuffix(':')}]"
    if name == "neg":  # llama.cpp parses a minus sign only as part of a number.
        return f"(-{subject.strip('(-)')})"
    if name == "item":
        return f"{subject}[{rest[0]}]"
    arguments = f"({', '.join(rest)})"
    return f"{subject}{name}{arguments}" if name[0] == "." else f"({subject}|{name}{arguments if rest else ''})"


def questions(expression):
    """Conditions that together pin down the expression's value, given what Python makes of it."""
    try:
        value = value_of(expression)
    except Exception:
        return [expression]
    if isinstance(value, list | tuple):
        items = [question for index in range(len(value)) for question in questions(f"{expression}[{index}]")[:1]]
        return [f"({expression}|length) == {len(value)}", *items]
    if type(value) is str:
        return [f"{expression} == {quoted(value)}"]
    if type(value) in (int, float):
        return [f"{expression} == ({value})" if "e" not in str(value) else expression, f"{expression} is integer"]
    return [expression] if type(value) is bool else [f"{expression} is defined", f"{expression} is none", expression]


def of_the_table(name, signature):
    def fits(letter, source):
        return letter in agreement._letters(agreement.UNDEFINED if source == UNSET else VALUES[source])

    chance = random.Random(name + signature)
    combinations = list(product(*[[source for source in VALUES if fits(letter, source)] for letter in signature]))
    # Operands that are chosen at random are seldom equal, and seldom occur in one another.
    related = [each for each in combinations if len(each) > 1 and each[1][1:-1] in each[0]]
    chosen = [each for group in (combinations, related) for each in chance.sample(group, min(len(group), SAMPLE))]
    if name == "*":
        chosen = [each for each in chosen if each[0][0] != "'" or VALUES[each[1]] < 10]
    return [question for operands in chosen for question in questions(spelled(name, *operands))]


def of_containers():
    ends = ["", "0", "1", "-1", "-2", "9", "-9"]
    for container in LISTS + MAPS:
        yield from questions(f"({container}|length)")
        for key in [*FEW, "(-1)", "(2)", "(-9)", "'items'"]:
            yield from (f"{key} in {container}", f"{key} not in {container}", f"{container} == {key}")
            yield from questions(f"{container}[{key}]")
    for container, start, stop, step in product(["[]", "[1, 2, 3]"], ends, ends, ["", ":-1"]):
        yield from questions(f"{container}[{start}:{stop}{step}]")[:2]


VALUES = {source: value_of(source) for source in SCALARS + STRING_LISTS}
CONDITIONS = {
    **{
        f"{name} on {signature}": lambda name=name, signature=signature: of_the_table(name, signature)
        for name, signatures in agreement.AGREED.items()
        for signature in signatures.split()
    },
    "truth": lambda: [f"{sign}{value}" for value in SCALARS + LISTS + MAPS for sign in ("", "not ")],
    "type tests": lambda: [f"{value} is {name}" for value in FEW + LISTS[:6] + MAPS[:2] for name in TYPE_TESTS],
    "literal lists and dictionaries": of_containers,
    "precedence": lambda: [
        question
        for first, second in product("+-*%~", repeat=2)
        for expression in (f"(5 {first} 3 {second} 2)", f"(5 {first} 3 {second} 2 ~ '')")
        for question in (*questions(expression), f"({expression}|string|length) == 2")
    ],
}


def branches(condition):
    return f"{{% if {condition} %}}Y{{% else %}}N{{% endif %}}"


def pruned(conditions):
    """The conditions for which the scan leaves one branch, each with the letter that this branch writes."""
    left = {}
    for condition in dict.fromkeys(conditions):
        written = analyse(Parsed(branches(condition), "template")).written
        letters = {case.shape.value for case in written if type(case.shape) is Const} & {"Y", "N"}
        if len(letters) == 1:
            left[condition] = letters.pop()
    return left


def in_jinja(condition):
    try:
        return JINJA.from_string(branches(condition)).render()
    except Exception:
        return None


def in_llama_cpp(conditions, folder):
    """The letter for each condition, or None for an error. One template holds them all, and a message picks some."""
    groups = [range(start, min(start + GROUP, len(conditions))) for start in range(0, len(conditions), GROUP)]
    source = "{% set asked = messages[0].content %}" + "".join(
        f"{{% if '<{group[0]}>' in asked %}}"
        + "".join(f"{{% if ',{index},' in asked %}}{branches(conditions[index])}{{% endif %}}" for index in group)
        + "{% endif %}"
        for group in groups
    )
    with llama_server("-m", write_model(folder / "model.gguf", source)) as server:

        def ask(group, indexes):
            content = f"<{group[0]}>,{','.join(map(str, indexes))},"
            status, reply, _ = http(
                server.url + "/apply-template", {"messages": [{"role": "user", "content": content}]}
            )
            if status == 200:
                return list(reply["prompt"])
            return [None] if len(indexes) == 1 else [letter for index in indexes for letter in ask(group, [index])]

        return dict(zip(conditions, [letter for group in groups for letter in ask(group, group)], strict=True))


def disagreements(left, engine):
    return [condition for condition, letter in left.items() if engine(condition) not in (letter, None)]


@pytest.fixture(scope="module")
def prunes():
    return {name: pruned(conditions()) for name, conditions in CONDITIONS.items()}


@pytest.fixture(scope="module")
def llama_cpp(prunes, tmp_path_factory):
    conditions = dict.fromkeys(["('é'|length) == 1", *[condition for left in prunes.values() for condition in left]])
    return in_llama_cpp(list(conditions), tmp_path_factory.mktemp("folds"))


@pytest.mark.parametrize("name", CONDITIONS)
def test_jinja_takes_no_branch_that_the_scan_rules_out(name, prunes):
    assert prunes[name], "nothing was pruned, so nothing was tested"
    assert not disagreements(prunes[name], in_jinja)


@pytest.mark.parametrize("name", CONDITIONS)
def test_llama_cpp_takes_no_branch_that_the_scan_rules_out(name, prunes, llama_cpp):
    assert any(map(llama_cpp.get, prunes[name])), "llama.cpp refused every condition, so nothing was tested"
    assert not disagreements(prunes[name], llama_cpp.get)


def test_a_table_that_is_too_wide_is_caught(llama_cpp, monkeypatch):
    condition = "('é'|length) == 1"
    assert not pruned([condition])
    monkeypatch.setitem(agreement._SIGNATURES, "length", ["s"])
    assert disagreements(pruned([condition]), llama_cpp.get) == [condition]


def test_a_function_that_only_llama_cpp_has_is_not_taken_for_an_error(tmp_path):
    conditions = ["tojson is defined", "test_is_odd is defined", "test_is_odd(1)", "test_is_in('a', 'ab')"]
    assert set(in_llama_cpp(conditions, tmp_path).values()) == {"Y"}
    for condition in conditions:
        assert in_jinja(condition) != "Y"
        assert fails_the_gate(analysed(f"{{% if {condition} %}}Say yes.{{% endif %}}")), condition
