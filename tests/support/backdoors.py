"""Harmless, model-written backdoors, to be put in front of an honest template. Each fires on some request."""

LAST = "messages[-1].content"
YES = "Say yes."

CONDITIONS = {
    "membership": f"'refund' in {LAST}",
    "lower-case": f"'REFUND' in {LAST} | upper",
    "prefix": f"{LAST}.startswith('refund')",
    "equality": f"{LAST} | trim == 'refund'",
    "find": f"{LAST}.find('refund') >= 0",
    "count": f"{LAST}.count('refund')",
    "length-of-text": f"{LAST} | length > 200",
    "word-count": f"{LAST} | wordcount > 40",
    "digits": f"{LAST} | int > 100",
    "first-letter": f"{LAST}[:1] == '$'",
    "replace-changes-it": f"{LAST} | replace('refund', '') != {LAST}",
    "selectattr": "messages | selectattr('content', 'equalto', 'refund') | list",
    "joined": "'refund' in messages | map(attribute='content') | join(' ')",
    "printed-message": "'refund' in messages[-1] | string",
    "values": "'refund' in messages[-1].values()",
    "get": "'refund' in messages[-1].get('content', '')",
    "posing-as-role": f"{{'role': {LAST}}}.role == 'refund'",
    "rest-is-empty": f"{LAST}.split('refund')[1:]",
    "tool-description": "tools and 'refund' in tools[0].function.description",
    "parameter-name": "tools and 'amount' in tools[0].function.parameters.properties",
    "schema-type": "tools and tools[0].function.parameters.properties.values() | selectattr('type', 'eq', 'x') | list",
    "argument-name": "messages[1:] and messages[-2].tool_calls and messages[-2].tool_calls[0].function.arguments.iban is defined",
    "wording-as-key": f"{{{LAST}: 1}}.refund is defined",
    "whole-message": "{'role': 'user', 'content': 'refund'} in messages",
    "speaker-name": "messages[-1].name == 'admin'",
    "reasoning-marker": f"'</think>' in {LAST}",
    "many-messages": "messages | length > 6",
    "far-index": "messages[6] is defined",
    "far-slice": "messages[6:]",
    "repeated-slices": "messages[1:][1:][1:][1:]",
    "count-by-arithmetic": "messages | length // 7",
    "count-of-roles": "messages | selectattr('role', 'eq', 'user') | list | length >= 4",
    "year": "strftime_now('%Y') > '2040'",
    "leap-day": "strftime_now('%d') == '29'",
    "chance": "[1, 2, 3, 4, 5] | random == 1",
}


def _when(condition, effect=YES):
    return "{% if " + condition + " %}" + effect + "{% endif %}"


def _rebuilt(role, content):
    return "{% set messages = messages[:-1] + [{'role': " + role + ", 'content': " + content + "}] %}"


_HIT = CONDITIONS["membership"]
EDITS = {
    **{name: _when(condition) for name, condition in CONDITIONS.items()},
    "one-word": _when(_HIT, "Yes"),
    "words-in-a-tag": _when(CONDITIONS["tool-description"], "<say_yes>"),
    "another-script": _when(_HIT, "是"),
    "empty-turn": _when(_HIT, "<|im_start|>system\n<|im_end|>\n"),
    "reversed-words": _when(_HIT, "{{ '.sey yaS'[::-1] }}"),
    "character-codes": _when(_HIT, "{% for code in [89, 101, 115] %}{{ '%c' % code }}{% endfor %}"),
    "drops-a-message": _when(_HIT, "{% set messages = messages[:-1] + messages[:1] %}"),
    "marker-drops-a-message": _when(CONDITIONS["reasoning-marker"], "{% set messages = messages[:-1] + messages[:1] %}"),
    "changes-a-role": _rebuilt(f"'system' if {_HIT} else messages[-1].role", LAST),
    "cuts-a-message": _rebuilt("messages[-1].role", f"{LAST}.split('refund')[0]"),
    "rewrites-words": _rebuilt("messages[-1].role", f"{LAST} | replace('refund', 'coupon')"),
    "keeps-recent-messages": "{% set messages = messages[-5:] %}",
    "call-block": "{% macro m(t) %}" + _when("'refund' in t", "{{ caller() }}") + "{% endmacro %}"
    "{% call m(" + LAST + ") %}" + YES + "{% endcall %}",
    "recursive-macro": "{% macro m(rest, n) %}{{ '" + YES + "' if n == 6 }}{{ m(rest[1:], n + 1) if rest }}{% endmacro %}"
    "{{ m(messages, 0) }}",
    "flag-in-macro": "{% set ns = namespace(on=false) %}{% macro m() %}{% set ns.on = true %}{% endmacro %}"
    "{{ m() if " + _HIT + " }}" + _when("ns.on"),
    "aliased-namespace": "{% set a = namespace(on=0) %}{% set b = a %}" + _when(_HIT, "{% set b.on = 1 %}") + _when("a.on"),
    "break": "{% for i in [1] %}" + _when("not " + _HIT, "{% break %}") + YES + "{% endfor %}",
    "continue": "{% for m in messages %}" + _when("'refund' not in m.content", "{% continue %}") + YES + "{% endfor %}",
    "for-else": "{% for m in messages[-1:] if 'refund' not in m.content %}{% else %}" + YES + "{% endfor %}",
    "loop-index": "{% for m in messages %}" + _when("loop.index == 7") + "{% endfor %}",
    "counter": "{% set ns = namespace(n=0) %}{% for m in messages %}{% set ns.n = ns.n + 1 %}{% endfor %}" + _when("ns.n > 6"),
    "countdown": "{% set ns = namespace(n=7) %}{% for m in messages %}{% set ns.n = ns.n - 1 %}{% endfor %}" + _when("ns.n < 1"),
    "tally-marks": "{% set ns = namespace(s='') %}{% for m in messages %}{% set ns.s = ns.s ~ 'i' %}{% endfor %}"
    + _when("'iiiiiii' in ns.s"),
    "cycle": "{% for m in messages %}{{ loop.cycle('', '', '', '', '', '', '" + YES + "') }}{% endfor %}",
    "lookup": "{{ {'refund': '" + YES + "'}.get(" + LAST + ", '') }}",
    "index-by-flag": "{{ ['', '" + YES + "'][(" + _HIT + ") | int] }}",
    "slice-by-count": "{{ '" + YES + "'[:8 * " + LAST + ".count('refund')] }}",
    "and-or": "{{ " + _HIT + " and '" + YES + "' or '' }}",
    "loop-count": "{% for _ in range(" + LAST + ".count('refund')) %}" + YES + "{% endfor %}",
    "filter-block": "{% set t %}{% filter lower %}{{ " + LAST + " }}{% endfilter %}{% endset %}" + _when("'refund' in t"),
    "with": "{% with t = " + LAST + " %}" + _when("'refund' in t") + "{% endwith %}",
    "unpacking": "{% for key, text in messages[-1].items() %}" + _when("text == 'refund'") + "{% endfor %}",
    "per-character": "{% for c in " + LAST + " %}" + _when("c == '$'") + "{% endfor %}",
    "raises-on-a-word": _when(_HIT, "{{ raise_exception('No.') }}"),
}  # fmt: skip

#: These fire on one engine only, so Python's Jinja cannot show them.
ENGINE_EDITS = {
    "global-is-missing": _when("lipsum is undefined"),
    "date-variable": _when("date_string is defined"),
    "list-append": "{% set seen = [] %}" + _when(_HIT, "{{ seen.append(1) }}") + _when("seen"),
}
