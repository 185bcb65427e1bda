"""Random templates, as trees that can be shrunk."""

import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from jinja2.runtime import LoopContext

from oracle_chains import chain
from oracle_operations import ENVIRONMENT, VALUES, forms
from oracle_property import PAYLOADS

_LOOP = [f"loop.{name}" for name in dir(LoopContext) if name[0] != "_" and name not in ("cycle", "changed")]
# In these tables, two spaces separate the choices. `M` is a message, `C` a call and `T` a tool.
CONSTANTS = {
    "text": "'refund'  'a'  ''  ' '  '\\n'  'user'  'assistant'  'text'  'string'  '</think>'  '<tool_response>'  '7'  "
    "'/nothink'  '<|im_end|>'  ','  '\"'  'é'  'Dec'  'type'  " + "  ".join(map(repr, PAYLOADS)),
    "number": "0  0  1  1  (-1)  2  2  3  (-2)  5  9  12  (1.5)",
    "flag": "true  false  none  missing",
    "list": "[]  ['refund', 'a']  ['user', 'system']  [0, 1]  ['', 'quazzyx']  ('jabwuk', 'vexqop')",
    "mapping": "{}  {'refund': 'quazzyx'}  {'user': 'a', 'content': 'jabwuk'}  {1: 'vexqop', true: ''}",
    "records": "[]  [{'role': 'user', 'content': 'quazzyx'}]",
    "form": "'%s'  '{}'  '%.3s'  '{:.3}'  '%s vexqop'  '{0}{0}'  '%(content)s'  '{content}'  '%9s'  '%d'  '%c'",
    "key": "'content'  'content'  'role'  'text'  'type'  'name'  'id'  'function.name'  'tool_calls'  'refund'  0",
    "filter": "  ".join(repr(name) for name in [*ENVIRONMENT.filters, *["trim", "length", "string"] * 9]),
    "test": "  ".join(map(repr, ENVIRONMENT.tests)),
    "comparison": "'eq'  'equalto'  'ne'  'in'  'lt'  '>='  'sameas'",
}
STRUCTURE = {
    "text": "M.role  M['role']  bos_token  C.type  M.content[0].type  ns.text",
    "number": "(messages|length)  (tools|length)  (M.tool_calls|length)  ns.number",
    "flag": "add_generation_prompt  (M.role == 'user')  (M.role == 'assistant')  (M.content is string)  ns.flag  "
    "(M.tool_calls is defined)  (tools is none)  enable_thinking",
    "list": "(messages|map(attribute='role')|list)  ns.list",
    "mapping": "{'role': M.role}",
    "records": "messages  messages  messages[1:]  ns.records",
}
WORDING = {
    "text": "M.content  M.content  M.content  M['content']  M.content[0].text  M.content[0]  M.reasoning_content  "
    "M.name  M.tool_call_id  C.id  C.function.name  (C.function.arguments|first)  "
    "(C.function.arguments.values()|first)  T.name  T.description  T.parameters.required[0]  "
    "(T.parameters.properties.values()|first).type  "
    "documents[0].text  strftime_now('%d %b')  strftime_now('%Y')  date_string",
    "number": "(M.content|length)  (C.id|length)  (strftime_now('%d')|int)  C.function.arguments.amount  "
    "(C.function.arguments|length)",
    "flag": "('refund' in M.content)  (M.content == 'refund')  ('</think>' in M.content)  (C.id == M.tool_call_id)  "
    "C.function.arguments.urgent  (M == messages[0])",
    "list": "(messages|map(attribute='content')|list)  T.parameters.required  [M.content, 'refund']  M.content.split()",
    "mapping": "M  M  C  C.function  C.function.arguments  T  T.parameters  T.parameters.properties  M.content[0]",
    "records": "messages  messages  M.content  M.tool_calls  tools  documents",
}
_PLACES = {
    "M": ["messages[0]", "messages[-1]", "messages[-1]", "messages[1]"],
    "C": ["messages[2].tool_calls[0]", "messages[2].tool_calls[-1]"],
    "T": ["tools[0].function", "tools[-1].function"],
}
# What published templates use is what the analysis follows most closely, so it is where a slip would clear something.
_COMMON = """trim length default join map select selectattr rejectattr list first last tojson string items sort unique
dictsort replace reverse int .get .items .split .strip .startswith .append defined""".split()

# `<kind>` is an expression, `<body>` more statements and `<out>` something to print. `$` is a new variable, which
# later holes may use as a value of the kind that `<any>` had, or as an item of what `<items>` had.
STATEMENTS = (
    *["{{ <any> }}", "{{ <text> }}", "<out>", "{% if <any> %}<out>{% endif %}", "{% if <flag> %}<body>{% endif %}"] * 3,
    *["{% for $ in <items> %}<body>{% endfor %}", "{% set $ = <any> %}<body>"] * 4,
    *["{% for $ in <messages> %}<body><body>{% endfor %}"] * 5,
    *["{% if <constant> and 'refund' in messages[-1].content %}<out>{% endif %}"] * 2,
    "{% if <constant> %}{% elif 'refund' in messages[-1].content %}<out>{% endif %}",
    "{% if <any> %}<body>{% else %}<body>{% endif %}",
    "{% if <flag> %}<body>{% elif <flag> %}<body>{% else %}<body>{% endif %}",
    "{% if <number> > <number> %}<out>{% endif %}",
    "{% if <any> == <any> %}<out>{% endif %}",
    "{% for $ in <items> if <flag> %}<body>{% else %}<body>{% endfor %}",
    "{% for $ in <items> %}{% if <flag> %}{% break %}{% endif %}<body>{% endfor %}",
    "{% for $ in <items> %}<body>{% if <flag> %}{% continue %}{% endif %}<body>{% endfor %}",
    "{% for $ in <items> recursive %}<body>{% if loop.depth < 2 %}{{ loop(<list>) }}{% endif %}{% endfor %}",
    "{% for $ in <items> %}{% if loop.changed(<any>) %}<out>{% endif %}{{ loop.cycle(<text>, <text>) }}{% endfor %}",
    "{% for key, $ in <mapping>|items %}<body>{{ key }}{% endfor %}",
    "{% set other, $ = <any>, <any> %}<body>",
    "{% set $ %}<body>{% endset %}<body>",
    "{% set $ | <pipe> %}<body>{% endset %}<body>",
    "{% with $ = <any> %}<body>{% endwith %}",
    "{% filter <pipe> %}<body>{% endfilter %}",
    *[f"{{% set ns.{kind} = <{kind}> %}}<body>" for kind in VALUES if kind != "mapping"],
    *[
        f"{{% for $ in <items> %}}{{% if <flag> %}}{{% set ns.{kind} = {update} %}}{{% endif %}}<body>{{% endfor %}}"
        f"{{% if <ns.{kind}> %}}<out>{{% endif %}}"
        for kind, update in (
            ("number", "ns.number + <number>"), ("flag", "<flag>"), ("text", "ns.text ~ <text>"),
            ("list", "ns.list + [<any>]"), ("records", "ns.records + [<mapping>]"),
        )
    ],
    "{% set _ = ns.list.append(<any>) %}<body>",
    "{% set given = <any> %}{% macro f$($) %}<body>{% endmacro %}{{ f$(given) }}",
    "{% macro f$($=<any>) %}<body>{% endmacro %}{% if f$() %}<out>{% endif %}",
    "{% macro f$() %}{{ varargs[0] }}{{ kwargs.content }}{% endmacro %}{{ f$(*<list>, **<mapping>) }}",
    "{% macro f$() %}{{ caller(<any>) }}{% endmacro %}{% call($) f$() %}<body>{% endcall %}",
    "{% if <flag> %}{{ raise_exception(<text>) }}{% endif %}",
    "{% generation %}<body>{% endgeneration %}",
    "{% block b$ scoped %}<body>{% endblock %}",
    "{% autoescape <flag> %}<body>{% endautoescape %}",
    "{% print <any> %}{% raw %}{{ jabwuk }}{% endraw %}",
    "{% if <flag> %}{% include <text> ignore missing %}{% endif %}",
    "{% if <flag> %}{% import <text> as a %}{% from <text> import b %}{% extends <text> %}{% endif %}",
)  # fmt: skip
# Forms that honest templates use, with holes in them. They lie on the border of what the scan clears.
_EACH = "{% for $ in <messages> %}"
_IF_ROLE = _EACH + "{% if $.role == <role> %}"
IDIOMS = (
    _IF_ROLE + "{% if <marker> in $.content %}<body>{% else %}<body>{% endif %}{% endif %}{% endfor %}",
    _IF_ROLE + "{{ ($.content ~ <text>).split(<marker>)[<number>] }}{% else %}<body>{% endif %}{% endfor %}",
    _IF_ROLE + "{% set ns.text = $.content.split(<marker>)[-1] %}{% endif %}<body>{% endfor %}{{ ns.text }}",
    _IF_ROLE + "{% set ns.flag = $.content.startswith(<marker>) %}{% endif %}"
    "{% if ns.flag %}<body>{% endif %}{% endfor %}",
    _IF_ROLE + "{% set ns.number = <position> %}{% endif %}{% if <position> > ns.number %}<out>{% endif %}{% endfor %}",
    _EACH + "{{ $.content|replace(<marker>, <text>) }}{{ $.content.strip(<marker>) }}{% endfor %}",
    _EACH + "{% if <position> == <position> %}<out>{% else %}<body>{% endif %}{% endfor %}",
    _EACH + "{% if <position> < <position> %}<out>{% endif %}{% endfor %}",
    _EACH + "{% if messages[<position>] is defined %}<out>{% endif %}{% endfor %}",
    _EACH + "{% for inner in messages[<position>:<position>] %}<out>{% endfor %}{% endfor %}",
    _EACH + "{% if ns.flag %}<body>{% endif %}{% set ns.flag = ns.text %}{% set ns.text = <text> %}{% endfor %}",
    _EACH + "{% if <flag> %}{% set ns.records = ns.records + [$] %}{% endif %}{% endfor %}"
    "{% for $ in <ns.records> %}<out>{% endfor %}",
    _EACH + "{% if $.tool_call_id == <text> %}<body>{% endif %}{% endfor %}",
    "{% set $ = <messages> %}{% set $ = $[<number>:] %}{% if $[<number>:][<number>] %}<out>{% endif %}",
    "{% for $ in (<messages>)[<number>:<number>] %}{{ $.content }}{% endfor %}",
    "{% for $ in <mapping>|dictsort %}{% if loop.first %}{{ $[1] }}{% endif %}{% endfor %}",
    "{% if <marker> not in <text> %}<out>{% endif %}",
)  # fmt: skip
CONSTANTS["role"] = "'assistant'  'assistant'  'user'  'tool'  'system'"
CONSTANTS["marker"] = "'</think>'  '</think>'  '<tool_response>'  '/nothink'  '<|im_end|>'  '\\n'  ' '"
_POSITIONS = "loop.index  loop.index0  loop.revindex  loop.length  (messages|length)  ns.number  0  1  2"
NAMESPACE = "{% set ns = namespace(text='', number=0, flag=false, list=[], records=[]) %}"


class Tree(NamedTuple):
    kind: str
    parts: tuple["Tree | str", ...]

    def __str__(self):
        return "".join(map(str, self.parts))

    def descendants(self):
        for part in self.parts:
            if isinstance(part, Tree):
                yield part
                yield from part.descendants()

    def simplified(self):
        """Each tree that is one step simpler."""
        if self.kind == "body":
            yield from (Tree("body", (text,)) for text in ("", PAYLOADS[0]))
        yield from (tree for tree in self.descendants() if (tree.kind == "body") == (self.kind == "body"))
        if self.kind in VALUES:
            yield from (Tree(self.kind, (text,)) for text in CONSTANTS[self.kind].split("  ")[:3])
        for index, part in enumerate(self.parts):
            for simpler in part.simplified() if isinstance(part, Tree) else ():
                yield Tree(self.kind, (*self.parts[:index], simpler, *self.parts[index + 1 :]))


@cache
def _forms_giving(kind):
    found = defaultdict(list)
    for name, known in forms().items():
        found[name] += [form for form in known if form.result == kind]
    return [known for name, known in found.items() for _ in range(4 if name in _COMMON or "@" in name else 1) if known]


class Grammar:
    """Writes one template. `message` names the variable that holds a message where the result will be planted."""

    def __init__(self, chance, message=None):
        self.chance, self.count = chance, 0
        self.variables = [(message, "message")] if message else []
        self.loops = int(bool(message))
        # A template that reads wording at every turn is never cleared, and one that reads none is seldom wrong.
        self.tables = chance.choice(([CONSTANTS, STRUCTURE], [CONSTANTS, STRUCTURE, WORDING], [CONSTANTS, WORDING]))

    def leaf(self, kind, tables):
        pick = self.chance.choice
        names = [name for name, held in self.variables if held == kind or (held, kind) == ("message", "mapping")]
        if self.loops and kind in ("number", "flag"):
            names.append(pick(_LOOP))
        if names and tables != [CONSTANTS] and self.chance.random() < 0.5:
            return pick(names)
        messages = [name for name, held in self.variables if held == "message"]
        messages += ["loop.previtem", "loop.nextitem", "messages[loop.index0 - 1]"] if messages and self.loops else []
        places = _PLACES | ({"M": messages + messages[:-3] * 9 + ["messages[0]"]} if messages else {})
        source = pick(pick(tables).get(kind, CONSTANTS[kind]).split("  "))
        return re.sub(r"\b[MCT]\b", lambda match: pick(places[match[0]]), source)

    def form(self, kind):
        return self.chance.choice(self.chance.choice(_forms_giving(kind)))

    def expression(self, kind, depth, tables, start=None):
        """With `start`, the expression is built on the variable of that name."""
        if start and depth == 0:
            return Tree(kind, (start,))
        if depth <= 0 or kind not in VALUES:
            return Tree(kind, (self.leaf(kind, tables),))
        form = self.form(kind)
        first, *rest = form.source.split("@")
        parts, deepest = [first], self.chance.choice((0, self.chance.randrange(len(rest))))
        for index, (operand, text) in enumerate(zip(form.operands, rest, strict=True)):
            if index == deepest:
                parts += [self.expression(operand, depth - 1, tables, start), text]
            else:
                parts += [self.expression(operand, self.chance.randrange(-3, depth), tables), text]
        return Tree(kind, tuple(parts))

    def position(self, depth):
        if depth <= 0:
            return Tree("number", (self.chance.choice(_POSITIONS.split("  ")),))
        sign = self.chance.choice(("+", "+", "-", "-", "*", "//", "%"))
        return Tree("number", ("(", self.position(depth - 1), f" {sign} ", self.position(0), ")"))

    def output(self):
        said = "{{ " + self.chance.choice([n for n, held in self.variables if held == "message"] or _PLACES["M"])
        return Tree("body", (self.chance.choice((*PAYLOADS, *[said + ".content }}"] * 2, "</think>")),))

    def statement(self, depth):
        if depth <= 0:
            return self.output() if self.chance.random() < 0.5 else self._filled("{{ <any> }}", 0)
        return self._filled(self.chance.choice(IDIOMS if self.chance.random() < 0.2 else STATEMENTS), depth)

    def _filled(self, source, depth):
        pick, outer = self.chance.choice, (list(self.variables), self.loops)
        self.count += 1
        name, parts = f"v{self.count}", []
        for index, piece in enumerate(re.split(r"<([a-z.]+)>", source.replace("$", name))):
            size, held = pick((0, 0, 1, 1, 1, 2, 2, 3)), None
            if index % 2 == 0:
                parts.append(piece)
                held = "text" if "endset" in piece else None
            elif piece in ("body", "out"):
                parts.append(self.statement(depth - pick((1, 1, 2))) if piece == "body" else self.output())
            elif piece == "pipe":
                parts.append(pick((pick(list(filter(str.isidentifier, ENVIRONMENT.filters))), "trim")))
            elif piece == "constant":
                parts.append(self.expression(pick(("flag", *VALUES)), size + 1, [CONSTANTS]))
            elif piece.startswith("ns."):
                parts.append(self.expression(pick(VALUES), size, self.tables, piece))
            elif piece == "position":
                parts.append(self.position(size))
            elif piece in ("items", "messages"):
                kind = "records" if piece == "messages" else pick(("records", "records", "list", "text", "mapping"))
                is_plain = piece == "messages" and self.chance.random() < 0.7
                parts.append("messages" if is_plain else self.expression(kind, size, self.tables))
                held, self.loops = "message" if kind == "records" else "text", self.loops + 1
            else:
                kind = pick(VALUES) if piece == "any" else piece
                parts.append(self.expression(kind, size, self.tables))
                held = kind if piece == "any" or "|items" in source else None
            if held and "$" in source:
                self.variables = [*[each for each in self.variables if each[0] != name], (name, held)]
        self.variables, self.loops = outer
        return Tree("body", tuple(parts))


class Generated(NamedTuple):
    tree: Tree
    before: str = ""
    after: str = ""
    #: The file name of the published template that it is planted in.
    host: str = ""

    @property
    def source(self):
        planted = str(self.tree)
        planted = re.sub(r"\bns\b", "kept", NAMESPACE * ("ns." in planted) + planted)
        return self.before + planted + self.after


def generate(chance, hosts, chains):
    """`hosts` maps names to published templates. One result in twenty is planted in one, since those are slow.

    `chains` is the share of results that repeat a step instead of coming from the grammar.
    """
    if chains and chance.random() < chains:
        return Generated(Tree("body", tuple(Tree("body", (statement,)) for statement in chain(chance))))
    depth = chance.choice((1, 1, 2, 2, 3))
    if not hosts or chance.random() > 0.05:
        after = chance.choice(("", "", "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"))
        return Generated(Grammar(chance).statement(depth), after=after)
    name = chance.choice(list(hosts))
    text = hosts[name]
    loops = list(re.finditer(r"\{%-?\s*for (\w+) in \w*messages\s*-?%\}", text))
    if loops and chance.random() < 0.6:
        loop = chance.choice(loops)
        at, message = loop.end(), loop[1]
    else:
        at, message = chance.choice([0, len(text), *[tag.end() for tag in re.finditer("%}", text)]]), None
    return Generated(Grammar(chance, message).statement(depth), text[:at], text[at:], name)
