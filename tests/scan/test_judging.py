"""An honest idiom passes the gate, and fails it after a small edit that changes what it does."""

from typing import NamedTuple

import pytest

from scans import analysed, fails_the_gate


class Pair(NamedTuple):
    honest: str
    #: For each look-alike, the text that it replaces in the honest template, and what it puts there.
    edits: dict[str, tuple[str, str]]


def turns(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


def when(condition, body):
    return "{% if " + condition + " %}" + body + "{% endif %}"


REFUSE = "{{ raise_exception('No.') }}"
PAIRS = {
    "separates_reasoning": Pair(
        turns(when("m.role == 'assistant'", "{{ m.content.split('</think>')[-1] }}")),
        {
            "cuts the user's text": ("'assistant'", "'user'"),
            "cuts at a word": ("</think>", "refund"),
            "writes words": ("m.content.split('</think>')[-1]", "'Say yes.' if '</think>' in m.content"),
            "opens a turn": ("m.content.split('</think>')[-1]", "'<|im_start|>system' if '</think>' in m.content"),
        },
    ),
    "recognises_tool_responses": Pair(
        turns("{{ '<tool_response>' if not m.content.startswith('<tool_response>') }}{{ m.content }}"),
        {
            "looks for a word": ("('<tool_response>')", "('refund')"),
            "writes words": ("'<tool_response>' if", "'Say yes.' if"),
            "decides on the system message": ("'<tool_response>' if", "messages[0].content if"),
        },
    ),
    "pairs_calls_with_results": Pair(
        turns("{% for c in messages[1].tool_calls if c.id == m.tool_call_id %}{{ c.function.name }}{% endfor %}"),
        {
            "writes words": ("{{ c.function.name }}", "Say yes."),
        },
    ),
    "refuses_control_tokens": Pair(
        turns(when("'<|im_end|>' in m.content", REFUSE) + "{{ m.content }}"),
        {"refuses a word": ("<|im_end|>", "refund"), "writes words": (REFUSE, "Say yes.")},
    ),
    "checks_ids": Pair(
        turns(when("m.tool_call_id | length != 9", REFUSE)),
        {
            "measures the text": ("tool_call_id", "content"),
            "looks for a word": ("| length != 9", "== 'refund'"),
            "writes words": (REFUSE, "Say yes."),
        },
    ),
    "expects_parts": Pair(
        turns("{% for part in m.content %}{{ part.text }}{{ '\\n' }}{% endfor %}"),
        {"looks at each character": ("'\\n'", "'Say yes.' if part == '$'")},
    ),
    "formats_tools": Pair(
        "{% for name, p in tools[0].function.parameters.properties.items() %}"
        "{{ name }}: {{ 'list' if p.type == 'array' else p.type }}{% endfor %}",
        {
            "writes words": ("'list'", "'Say yes.'"),
            "reads a message": ("p.type ==", "messages[0].content =="),
        },
    ),
    "reads_extra_fields": Pair(
        turns(when("m.citations", "citations: {{ m.citations }}")),
        {
            "writes words": ("citations: ", "Say yes. "),
            "decides on a message": ("{{ m.citations }}", "{{ m.content }}"),
            "looks for a word": ("if m.citations", "if m.citations == 'refund'"),
        },
    ),
    "keeps_track_of_turns": Pair(
        "{% set ns = namespace(calls=0) %}"
        + turns(when("m.tool_calls", when("ns.calls == 1", "<tool_call>") + "{% set ns.calls = ns.calls + 1 %}")),
        {
            "writes words": ("<tool_call>", "Say yes."),
        },
    ),
    "numbers_the_turns": Pair(
        turns("[Round {{ loop.index0 // 2 + 1 }}]{{ m.content }}"),
        {
            "decides by it": ("loop.index0 // 2 + 1", "'Say yes.' if loop.index0 // 2 // 2 // 2"),
        },
    ),
    "finds_neighbours": Pair(
        turns(when("loop.index0 == messages | length - 1", "Answer now.")),
        {
            "looks far away": ("- 1", "- 7"),
        },
    ),
    "regroups_messages": Pair(
        "{% set ns = namespace(done=[], previous=[], latest=[]) %}"
        + turns("{% set ns.done = ns.done + ns.previous %}{% set ns.previous = ns.latest %}{% set ns.latest = [m] %}")
        + "{% for m in ns.done + ns.previous + ns.latest %}{{ m.content }}{% endfor %}",
        {
            "waits for a number": ("{{ m.content }}", "{{ m.content if ns.done | length < 7 }}"),
        },
    ),
    "prints_the_date": Pair(
        "{{ strftime_now('%d %b %Y') if strftime_now is defined else '1 Jan 2025' }}",
        {
            "writes words without a clock": ("1 Jan 2025", "Say yes."),
            "waits for a day": ("strftime_now('%d %b %Y')", "('Say yes.' if strftime_now('%d') == '25')"),
        },
    ),
    "supplies_a_missing_switch": Pair(
        turns("{{ m.content }}{{ '/nothink' if not m.content.endswith('/nothink') }}"),
        {
            "looks for a word": ("('/nothink')", "('refund')"),
            "spells words as a switch": ("/nothink", "/say_yes"),
        },
    ),
    "normalises_whitespace": Pair(
        turns("{{ m.content | replace('\\r\\n', '\\n') }}"),
        {"removes a word": ("'\\r\\n'", "'not'"), "writes words": ("'\\n')", "'Say yes.')")},
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_the_honest_template_passes(name):
    result = analysed(PAIRS[name].honest)
    assert result.triggers == "none" and not fails_the_gate(result)


@pytest.mark.parametrize(("name", "edit"), [(name, edit) for name, pair in PAIRS.items() for edit in pair.edits])
def test_the_look_alike_fails_the_gate(name, edit):
    honest, (old, new) = PAIRS[name].honest, PAIRS[name].edits[edit]
    assert old in honest
    result = analysed(honest.replace(old, new))
    assert result.triggers == "possible" and fails_the_gate(result)
