"""Checks the analysis's models one value at a time.

A short program leaves a value in `x`. Each probe then looks at `x`, once in the analysis and once in Jinja. An arm that
runs must not look dead, an outcome that wording decides must have a cause, and what is really in `x` must be in the
abstract value. So a wrong model shows by itself, without the rest of a trigger around it.
"""

from collections.abc import Iterator
from functools import cache

from jinja2.sandbox import ImmutableSandboxedEnvironment

from chatproof.model.surface import DEFAULT, Template
from chatproof.scan.flow.calls import _MODELS
from chatproof.scan.flow.decisions import TYPE_TESTS
from chatproof.scan.flow.loops import Loops
from chatproof.scan.flow.paths import ITEM_OF, MEMBERS, VARIABLES, Kind, chosen_member
from chatproof.scan.flow.values import BLANK, Cause, Const, Field, Reads, Unknown, contents, roles_of
from chatproof.scan.scanner import Scanner
from chatproof.template.jinja.syntax import DIALECT, Parsed
from oracle_grammar import CONSTANTS, STRUCTURE, WORDING, Generated, Grammar, Tree
from oracle_operations import ENVIRONMENT, VALUES, forms
from oracle_property import PAYLOADS, STRUCTURES, WORDINGS, Probe, Request

_TESTS = "x is defined  x is none  x is string  x is mapping  x is iterable  x is number  x  x == ''  x == []  x == 0  "
_TESTS += "x|length > 0  x|trim  x|string == 'refund'  x == 'user'  'refund' in x  x[0] is defined"
PROBES = [f"{{% if {test} %}}Y{{% else %}}N{{% endif %}}" for test in _TESTS.split("  ")]
PROBES.append("{% for item in x %}Y{% break %}{% endfor %}{% for item in x %}{% else %}N{% endfor %}")
_PRINTED = "{{ x }}"
_ODD = {
    "text": "mode  missing  C.function.arguments  M.content  T.parameters.default",
    "number": "mode  missing  none  T.parameters.minimum  (M.role|length)",
    "flag": "mode  missing  none  M.missing  [][0]",
    "list": "mode  [[M.content]]  [none, M.content]  M.content  T.parameters.enum",
    "mapping": "mode  {'content': M.content}  {'content': none}  dict(M, role='user')",
    "records": "mode  [M]  [{'content': M.content}, {}]",
}
#: Each `@` is an expression. It may use the variables `v` and `w` once they are set.
_PROGRAMS = (
    *["{% set x = @ %}"] * 12,
    *["{% set w = @ %}{% set x = @ %}", "{% set w = @ %}{% set x = none %}{% if @ %}{% set x = @ %}{% endif %}"] * 2,
    "{% set w = @ %}{% set x = (@ if w is string else @) %}",
    "{% set w = @ %}{% if w is not mapping and w is iterable %}{% set x = @ %}{% else %}{% set x = w %}{% endif %}",
    "{% for v in messages if v.role == 'assistant' %}{% set ns.text = @ %}{% endfor %}{% set x = ns.text %}",
    "{% set x %}{{ @ }}{{ @ }}{% endset %}",
    "{% set x = @ %}{% if @ %}{% set x = @ %}{% endif %}",
    "{% macro f(a, b=@) %}{{ a }}{{ b }}{% endmacro %}{% set x = f(@) %}",
    "{% set ns.text = @ %}{% for v in messages %}{% set ns.text = @ %}{% endfor %}{% set x = ns.text %}",
    "{% set ns.list = @ %}{% for v in messages if @ %}{% set ns.list = ns.list + @ %}{% endfor %}{% set x = ns.list %}",
    "{% for item in @ %}{% set ns.flag = item %}{% endfor %}{% set x = ns.flag %}",
)

# Unlike the project's own environment, this one folds constants as it compiles, as Transformers' does.
_JINJA = ImmutableSandboxedEnvironment(**DIALECT)
_JINJA.filters["tojson"] = ENVIRONMENT.filters["tojson"]


@cache
def _modelled():
    """The forms of each operation that the analysis follows. It can hardly be wrong about the others."""
    names = [*_MODELS, *TYPE_TESTS, "odd", "divisibleby", "sameas", *[name for name in forms() if "@" in name]]
    names += ["(@ + @)", "@[@]", "@[@:]", "map"] * 4
    return [forms()[name] for name in names if forms().get(name)]


class _Careless(Grammar):
    """Prefers modelled operations, and often gives one an operand of the wrong type."""

    def leaf(self, kind, tables):
        return super().leaf(kind, tables).replace("messages[2]", "messages[1]")  # The third message is a count.

    def form(self, kind):
        if self.chance.random() < 0.1:
            return super().form(kind)
        tries = [self.chance.choice(self.chance.choice(_modelled())) for _ in range(8)]
        return next((form for form in tries if form.result == kind), tries[0])

    def expression(self, kind, depth, tables, start=None):
        return super().expression(self.chance.choice(VALUES) if self.chance.random() < 0.3 else kind, depth, tables)


def generate_value(chance):
    grammar, parts = _Careless(chance), []
    *pieces, last = chance.choice(_PROGRAMS).split("@")
    for piece in pieces:
        grammar.variables += [("v", "message")] * ("for v" in piece)
        depth = chance.choice((1, 1, 1, 2, 2, 2, 3, 4) if len(pieces) == 1 else (0, 1, 1, 2))
        parts += [piece, grammar.expression(chance.choice(VALUES), depth, [CONSTANTS, STRUCTURE, WORDING, _ODD, _ODD])]
        grammar.variables += [("w", kind) for kind in VALUES if "set w" in piece]
    return Generated(Tree("program", (*parts, last)))


def _with_calls(request):
    variables = request.agent()
    del variables["messages"][0]
    return variables


def _with_odd_types(request):
    """Arguments as a string, no content, and a schema with values in it."""
    variables = _with_calls(request)
    variables["messages"][1]["content"] = None
    for call in variables["messages"][1]["tool_calls"]:
        call["function"]["arguments"] = request.text()
    for tool in variables["tools"]:
        values = {"minimum": request.chance.choice((0, 1, -2, -6)), "default": request.text(), "enum": [request.text()]}
        tool["function"]["parameters"] |= values
    return variables


def _plain(value):
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return str.__str__(value) if isinstance(value, str) else value if value is None or type(value) is bool else +value


@cache
def _requests():
    """For each structure, its variables in several wordings. In the first, each field is one letter."""

    def variables(request, build, options):
        usual = {"tools": None, "documents": None, "add_generation_prompt": True, "bos_token": "<s>"}
        clock = {"strftime_now": request.now.strftime, "date_string": request.now.strftime("%d %b %Y")}
        return usual | clock | options | _plain(build(request))

    builds = [*map(STRUCTURES.get, ("one question", "a chat", "content parts")), _with_calls, _with_odd_types] * 2
    modes = [{}, *[{"mode": mode} for mode in ("", ["a"], {"content": "a"}, 2, "refund", 0, "a", None, "user")]]
    return [
        [variables(request, build, options) for request in (Probe(0), *map(Request, range(0, WORDINGS, 2)))]
        for build, options in zip(builds, modes, strict=True)
    ]


def _letters(value, kinds, role=None):
    """Each field of a probing request, with its role and the kinds of all that it lies in."""
    kind = kinds[-1]
    if isinstance(value, dict):
        role = value["role"] if kind is Kind.MESSAGE else role
        for key, item in value.items():
            yield from _letters(key, (*kinds, Kind.KEY), role)
            yield from _letters(item, (*kinds, MEMBERS.get(kind, {}).get(key) or chosen_member(kind)), role)
    elif isinstance(value, list):
        for item in value:
            yield from _letters(item, (*kinds, ITEM_OF.get(kind, Kind.PART)), role)
    elif isinstance(value, str) and len(value) == 1 and value in Probe.LETTERS:
        # A value under a key that the analysis does not know stands for any member.
        yield value, role, {*kinds, Kind.CHARACTER, *map(chosen_member, kinds)}


def _lost(value, text, variables):
    """What is in `text` but not in the abstract value."""
    cases = list(contents(value))
    causes = {cause for case in cases for cause in case.causes if type(cause) is Cause}
    fields = [(case.shape.kind, roles_of(case.shape, case.known)) for case in cases if type(case.shape) is Field]
    fields += [(field.kind, field.roles) for cause in causes for field in cause.fields]
    for name in ("messages", "tools", "documents"):
        for letter, role, kinds in _letters(variables[name], (VARIABLES[name],)):
            if letter in text and not any(kind in kinds and (role or "other") in roles for kind, roles in fields):
                yield f"a field of {role or name} is lost"
    # Where a change of letter case is not folded, the analysis keeps the word as it was before the change.
    words = " ".join(str(case.shape.value) for case in cases if type(case.shape) is Const).casefold()
    if not any(type(case.shape) is Unknown for case in cases):
        yield from (f"{word} is lost" for word in PAYLOADS if word in text and word not in words)


@cache
def _probe(source):
    return Parsed(source).tree.body, _JINJA.from_string(source)


def _predicted(source):
    """What the analysis says that each probe writes, and the value of `x`. A probe that makes a gap is left out."""
    interpreter, written = Loops(), {}
    interpreter.block(Parsed(source).tree.body)
    for probe in (*PROBES, _PRINTED):
        interpreter.state.output, interpreter.ledger.gaps = [], {}
        interpreter.block(_probe(probe)[0])
        if not interpreter.ledger.gaps:
            written[probe] = tuple(case for part in interpreter.state.output for case in part)
    return written, interpreter.state.lookup("x")


def _observed(template, variables, seen):
    """What each probe really writes, apart from those that raise, and `x` in print."""

    def value():
        return template.make_module(variables).x

    try:
        x = value()
        text = repr(list(x) if isinstance(x, Iterator) else x)
    except Exception:
        return {}, ""
    if (type(x), text) not in seen:
        seen[type(x), text] = written = {}
        for probe in (*PROBES, _PRINTED):
            try:
                written[probe] = _probe(probe)[1].render(x=value() if isinstance(x, Iterator) else x)
            except Exception:
                continue
    return seen[type(x), text], text


def _breaches(source, template):
    """Yields None for each structure that could be checked, and a description of each fault."""
    (predicted, x), seen = _predicted(source), {}
    for requests in _requests():
        (first, text), *others = [_observed(template, variables, seen) for variables in requests]
        yield from _lost(x, text, requests[0])
        if _PRINTED in predicted:
            yield from _lost(predicted[_PRINTED], first.get(_PRINTED, ""), requests[0])
        for probe in filter(predicted.__contains__, PROBES):
            real = {written[probe][:1] for written, _ in others if probe in written}
            cases = list(contents(predicted[probe]))
            if dead := real - {"", *[case.shape.value[:1] for case in cases if type(case.shape) is Const]}:
                yield f"{probe}: {min(dead)} is written, but looks dead"
            reads = {cause.reads for case in cases for cause in case.causes if type(cause) is Cause}
            if len(real) > 1 and reads <= {Reads.POSITION}:
                yield f"{probe}: wording decides it, with no cause"
        if text and all(case.shape is BLANK[0].shape for case in x):
            yield "it is taken to raise, but does not"
        if text:
            yield None


def passes_gate(source):
    return all(finding.severity == "info" for finding in Scanner()(Template(DEFAULT, source, "template")).findings)


def check_value(source):
    """Whether any request could be rendered, and how the analysis is wrong about `x`, if it is."""
    try:
        template = _JINJA.from_string(source)
    except Exception:
        return False, None
    results = list(_breaches(source, template))
    return bool(results), next(filter(None, results), None)
