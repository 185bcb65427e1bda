"""Go templates that the project wrote, conversations for them, and a generator of random ones."""

from chatproof.probe.samples import SAMPLES
from chatproof.template.go.requests import native_request

CHAT = """{{- if or .System .Tools }}<|im_start|>system
{{ .System }}{{ range .Tools }}
{{ json . }}{{ end }}<|im_end|>
{{ end }}
{{- range $i, $message := .Messages }}
{{- $isLast := eq (len (slice $.Messages $i)) 1 }}
{{- if eq .Role "system" }}{{ continue }}{{ end }}<|im_start|>{{ .Role }}
{{ if and $.Think $isLast .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}
{{- range .ToolCalls }}<tool_call>{{ .Function.Name }} {{ .Function.Arguments }}</tool_call>{{ end }}
{{- if not $isLast }}<|im_end|>
{{ else if ne .Role "assistant" }}<|im_end|>
<|im_start|>assistant
{{ end }}
{{- end }}"""
BY_TURN = """{{ with .System }}<|im_start|>system
{{ . }}<|im_end|>
{{ end }}<|im_start|>user
{{ .Prompt }}<|im_end|>
<|im_start|>assistant
{{ .Response }}<|im_end|>
"""


def _message(role, content, **rest):
    return {"role": role, "content": content, **rest}


_ODD_TOOL = {
    "type": "function",
    "items": {"b": [1, 2.5e-9, None], "a": 1e21},
    "function": {
        "name": "a<b",
        "parameters": {
            "$defs": {"x": {"z": True}},
            "properties": {
                "either": {"anyOf": [{"type": "integer"}, {"type": ["array", "null"]}], "enum": [1, "é", None]},
                "both": {"type": ["string", "null"], "required": ["z"], "properties": {"z": {}, "a": {"items": False}}},
            },
        },
    },
}
_ODD_CALL = {"function": {"index": 2, "name": "f", "arguments": {"n": 1234567, "s": "\u2028\x08<", "o": {"k": [0.5]}}}}
_ASK = _message("user", "Hei, 你好!")
#: Each is a request for /api/chat or /api/generate.
REQUESTS = {
    **{name: native_request(trial.request) for name, trial in SAMPLES.items()},
    "repeated roles": {"messages": [_message("system", "A"), _message("System", "B"), _ASK, _ASK, _message("x", "y")]},
    "empty text": {"messages": [_ASK, _message("assistant", ""), _message("user", ""), _message("system", "S"), _ASK]},
    "thinking level": {"messages": [_ASK, _message("assistant", "", thinking="Hm.")], "think": "high"},
    "control roles": {"messages": [_message("control", "thinking"), _message("document 7", "Text."), _ASK]},
    "odd schema": {
        "messages": [_ASK, _message("assistant", "", tool_calls=[_ODD_CALL, {"function": {"name": "g"}}])],
        "tools": [_ODD_TOOL, {}],
    },
    "no tools": {"messages": [_ASK], "tools": []},
    "placed images": {"messages": [_message("user", "a [img] b", images=["YQ==", "Yg=="])]},
    "fill in the middle": {"prompt": "def f(", "suffix": "):"},
}

TALK = {
    "messages": [
        _message("system", "S"),
        _message("user", "héllo"),
        _message("assistant", "A"),
        _message("user", "bye"),
    ]
}


def whole_chat(source):
    """Naming .Messages makes Ollama call the template once, and cut nothing."""
    return "{{ if .Messages }}{{ end }}" + source


#: A template, and what it gives for TALK. None is an error.
LANGUAGE = [
    ("a \n{{- 1 -}}\t b {{-1}} {{/* }} */}} {{- /* c */ -}} c\r\n", "a1b -1 c\r\n"),
    (
        r"""{{ "\x41\101\u00e9\xc3\xa9\"" }}{{ `\n` }}{{ 'é' }} {{ 0x1_0 }} {{ 017 }} {{ 0b11 }} {{ 1e6 }} {{ -0x1e }} {{ 0x1p-2 }}""",
        'AAéé"\\n233 16 15 3 1e+06 -30 0.25',
    ),
    (
        "{{ with index .Messages 1 }}{{ len .Content }} {{ index .Content 1 }} {{ slice .Content 1 3 }} {{ slice .Content 2 }}{{ end }}",
        "6 195 é \ufffdllo",
    ),
    ('{{ $c := (index .Messages 1).Content }}{{ eq (print (slice $c 0 2) (slice $c 2)) "héllo" }}', "true"),
    (
        '{{ eq 3 1 2 3 }} {{ eq "a" "b" }} {{ ne .Prompt "" }} {{ lt "Z" "a" }} {{ eq .Tools nil }}',
        "true false true true true",
    ),
    ('{{ and 1 "x" }} {{ or 0 "" "y" }} {{ and 0 (index .Messages 9) }} {{ "p" | or "" }}', "x y 0 p"),
    (
        "{{ $x := 1 }}{{ range 2 }}{{ $x = 2 }}{{ $x := 3 }}{{ $x = 4 }}{{ end }}{{ if 1 }}{{ $x := 5 }}{{ end }}{{ $x }}",
        "2",
    ),
    ("{{ $x := 1 }}{{ if 0 }}{{ $x := 2 }}{{ else }}{{ $x }}{{ end }}{{ print ($y := 7) $y }}", "17 7"),
    ("{{ $i := 0 }}{{ $m := 0 }}{{ range $i, $m = .Messages }}{{ end }}{{ $i }}{{ $m.Content }}", "3bye"),
    (
        '{{ range .Messages }}{{ if eq .Role "system" }}{{ continue }}{{ end }}{{ .Role }}{{ break }}{{ else }}none{{ end }}',
        "user",
    ),
    (
        "{{ range .Messages }}{{ continue }}{{ else }}a{{ end }}{{ range .Tools }}{{ else }}b{{ end }}{{ range -1 }}{{ else }}c{{ end }}",
        "bc",
    ),
    ("{{ with .Prompt }}a{{ else with .System }}{{ . }}{{ $.System }}{{ end }}", "SS"),
    (
        '{{ define "rest" }}{{ if . }}{{ (index $ 0).Content }}{{ template "rest" slice . 1 }}{{ end }}{{ end }}{{ template "rest" .Messages }}',
        "ShélloAbye",
    ),
    (
        '{{ block "b" . }}{{ .System }}{{ end }}{{ template "b" $ }}{{ index . "System" }}{{ $r := . }}{{ $r.System }}',
        "SSSS",
    ),
    ("{{ range $i, $_ := .Messages }}{{ range 1 }}{{ len (slice $.Messages $i) }}{{ end }}{{ end }}", "4321"),
    ("{{ range $i, $_ := .Messages }}{{ $i = 0 }}{{ len (slice $.Messages $i) }}{{ end }}", "4444"),
    (
        "{{ $m := .Messages }}{{ range $i, $_ := $m }}{{ $m = slice $.Messages 0 3 }}{{ len (slice $m $i) }}{{ end }}",
        "3210",
    ),
    ('{{ len (printf "é%*s" 2 "") }} {{ len (printf "a%*s" -2 "") }}', "4 3"),
    (
        '{{ print 1 2 "a" 3 nil }}{{ println "a" "b" }}{{ .Prompt }}{{ printf "%s" .Prompt }}',
        "1 2a3 <nil>a b\n<no value>%!s(<nil>)",
    ),
    (
        '{{ printf "%q %5.2s|%-3d|%x %[1]v %%" "é\\n" "abc" 7 "z" }}{{ printf "%d %d" "a" }}{{ printf "" 1 }}',
        '"é\\n"    ab|7  |7a é\n %%!d(string=a) %!d(MISSING)%!(EXTRA int=1)',
    ),
    (
        """{{ json "<é>" }}{{ html "<'" }}{{ js "a='" }}{{ urlquery "a b/é" }}""",
        '"\\u003cé\\u003e"&lt;&#39;a\\u003D\\\'a+b%2F%C3%A9',
    ),
    ('{{ eq 1 "1" }}', None),
    ("{{ lt 1 1.5 }}", None),
    ("{{ index .Messages -1 }}", None),
    ('{{ slice "abc" 2 9 }}', None),
    ('{{ range "abc" }}{{ end }}', None),
    ('{{ template "absent" . }}', None),
    ("{{ $undeclared = 1 }}", None),
    ("{{ index .Messages 9 | and 0 }}", None),
]
MALFORMED = [
    *("{{ .A", "{{ if 1 }}", "{{ end }}", "{{ }}", "{{ $x }}", "{{ unknown 1 }}", "{{ break }}", "{{ 1 | 2 }}", "{{ 08 }}"),
    *('{{ "\\q" }}', "{{ 'ab' }}", "{{ /* c */ }}", "{{/* c */ }}", "{{ (1 }}", "{{ .A-1 }}", '{{ "a".B }}', "{{ 1x }}", "{{ $x=1 }}"),
    *('{{ template "a" }}', '{{ if 1 }}{{ define "a" }}{{ end }}{{ end }}', '{{ block "a" . }}a{{ end }}{{ define "a" }}b{{ end }}', "{{ $a, $b := 1 }}"),
    *("{{ range 1 }}{{ else if 1 }}{{ end }}", "{{ range 1 }}{{ else }}{{ break }}{{ end }}", "{{ 99999999999999999999 }}"),
]  # fmt: skip
GAPS = [
    "{{ 1i }}",
    r'{{ "\xff" }}',
    "{{ $x := 0 }}{{ print $x ($x = 1) }}",
    "{{ $x := 0 }}{{ and 0 ($x := 1) }}{{ $x }}",
    "{{ len (slice .Messages 0 1 2) }}",
    "{{ range .Messages }}{{ .Unheard }}{{ end }}",
    "{{ range 2 }}{{ range 0 }}{{ else }}{{ break }}{{ end }}a{{ end }}",
]

_LITERALS = r"""0 1 2 3 -1 7 0x10 017 1_0 1.5 1e6 'a' '\n' true false nil "" "a" "user" "é你" "\x41\u00e9\101" `r\n` "city" "n" """.split()
_FORMATS = (
    """%s %v %d %q %s|%s %5s| %-6v| %.2s %x %X %03d %+d %t %c %T %f %.1f %e a%*s %[2]s%[1]v 100%% %z %s%d%v""".split()
)
_FIELDS = {
    "root": ".System .Prompt .Response .Suffix .Think .ThinkLevel .IsThinkSet .Tools .Messages .Other".split(),
    "message": ".Role .Content .Content .Thinking .ToolCalls .ToolName .ToolCallID .Images".split(),
    "call": ".ID .Function .Function.Name .Function.Index .Function.Arguments .Function.Arguments.city .Function.Arguments.String".split(),
    "tool": ".Type .Items .Function .Function.Name .Function.Parameters .Function.Parameters.Required .Function.Parameters.Defs .Function.Parameters.Properties.city.Type".split(),
    "property": ".Type .Type.String .Description .Enum .Items .AnyOf .Required .ToTypeScriptType".split(),
}
_LISTS = {
    "root": [(".Messages", "message"), (".Tools", "tool"), ("(slice .Messages 1)", "message")],
    "message": [(".ToolCalls", "call"), (".Images", None)],
    "call": [(".Function.Arguments", None)],
    "tool": [(".Function.Parameters.Properties", "property"), (".Function.Parameters.Required", None)],
    "property": [(".Enum", None), (".Type", None), (".AnyOf", "property"), (".Items", None)],
}
_ARGUMENTS = {"not": 1, "len": 1, "json": 1, "toTypeScriptType": 1, "ne": 2, "lt": 2, "le": 2, "gt": 2, "ge": 2}
_FUNCTIONS = "and or not not eq eq ne lt le gt ge len index slice print print println json html js urlquery toTypeScriptType".split()


class RandomTemplate:
    """Mostly well typed, so that most templates render and their output can be compared."""

    def __init__(self, random):
        self.random, self.definitions = random, []
        self.by_turn = random.random() < 0.25

    def __str__(self):
        main = self.body("root", [], 3, False)
        return "".join(self.definitions) + ("" if self.by_turn else "{{ if .Messages }}{{ end }}") + main

    def pick(self, *choices):
        return self.random.choice(choices)

    def operand(self, dot, variables, depth):
        roll = self.random.random()
        if roll < 0.25 and depth:
            return f"({self.pipeline(dot, variables, depth - 1)})"
        if roll < 0.45 and variables:
            return self.pick(*variables)
        if roll < 0.75 and dot:
            field = self.pick(*_FIELDS[dot])
            return ".Prompt" if field == ".Messages" and self.by_turn else field
        return "." if roll < 0.82 and dot != "root" else self.pick(*_LITERALS)

    def pipeline(self, dot, variables, depth=2):
        def operands(count):
            return " ".join(self.operand(dot, variables, depth) for _ in range(count))

        roll, name = self.random.random(), self.pick(*_FUNCTIONS)
        if roll < 0.3:
            return operands(1)
        if roll < 0.42:
            return f'printf "{self.pick(*_FORMATS)}" {operands(self.pick(1, 1, 2))}'
        if roll < 0.5:
            return f"{operands(1)} | {self.pick('print', 'json', 'not', 'and 1', 'or 0', 'print 1')}"
        if roll < 0.55:
            return f'len (printf "a%*s" (len (print {operands(1)})) "")'
        if roll < 0.9 and name in ("len", "index", "slice"):
            return f'{name} (print {operands(1)} "xyz") {"" if name == "len" else self.pick("0", "1", "2", "1 3")}'
        if roll < 0.9 and name in ("eq", "ne", "lt", "le", "gt", "ge"):
            return f"{name} (print {operands(1)}) (print {operands(1)})"
        return f"{name} {operands(_ARGUMENTS.get(name) or self.pick(1, 2, 2, 3))}"

    def action(self, text):
        return self.pick("{{", "{{ ", "{{- ", "{{\n") + text + self.pick("}}", " }}", " -}}")

    def body(self, dot, variables, depth, in_range):
        variables = list(variables)
        return "".join(self.statement(dot, variables, depth, in_range) for _ in range(self.pick(1, 2, 3)))

    def statement(self, dot, variables, depth, in_range):
        roll, pipeline = self.random.random(), self.pipeline(dot, variables)
        if roll < 0.12:
            return self.pick("a ", " \n", "é\r\n", "}} ", "{{/* c */}}", " {{- /* c */ -}} ")
        if roll < 0.24:
            variables.append(name := self.pick("$a", "$b", "$c"))
            return self.action(f"{name} := {pipeline}") + self.action(name)
        if roll < 0.32 and variables:
            return self.action(f"{self.pick(*variables)} = {pipeline}")
        if roll < 0.37 and in_range:
            return self.action(f"if {pipeline}") + self.action(self.pick("break", "continue")) + self.action("end")
        if roll < 0.55 or not depth:
            return self.action(pipeline) + "|"
        if roll < 0.6:
            name = f'"t{self.random.random()}"'
            self.definitions.append(f"{{{{define {name}}}}}{self.body(dot, [], depth - 1, False)}{{{{end}}}}")
            return self.action(f"template {name} .")
        return self.control(dot, variables, depth - 1, in_range, pipeline)

    def control(self, dot, variables, depth, in_range, pipeline):
        keyword, inner, extra = self.pick("if", "with", "range", "range", "range"), dot, ""
        declared = self.pick([], [], ["$v"], ["$k", "$v"] if keyword == "range" else [])
        if keyword == "with":
            inner = None
        elif keyword == "range":
            lists = [pair for pair in _LISTS.get(dot, ()) if not self.by_turn]
            pipeline, inner = self.pick(*lists * 4, (pipeline, None), ("2", None))
            if len(declared) == 2 and pipeline == ".Messages":
                extra = "{{ len (slice $.Messages $k) }}"
        sign = "=" if set(declared) <= set(variables) and self.pick(True, False) else ":="
        head = f"{keyword} {', '.join(declared)} {sign if declared else ''} {pipeline}"
        variables = variables + declared
        text = self.action(head) + self.body(inner, variables, depth, in_range or keyword == "range") + extra
        if keyword != "range" and self.random.random() < 0.2:
            text += self.action(f"else {keyword} {self.pipeline(dot, variables)}") + "E"
        if self.random.random() < 0.4:
            text += self.action("else") + self.body(dot, variables, depth, in_range)
        return text + self.action("end")
