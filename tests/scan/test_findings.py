"""What a finding tells its reader, and the honest idioms that get none."""

import re
from pathlib import Path

import pytest

from builders import model_folder, write
from scans import analysed, analysed_file, fails_the_gate, worst


def with_code(code, analysis):
    return [finding for finding in analysis.findings if finding.code == code]


def inventory(analysis):
    return {finding.evidence[0]: finding.when for finding in with_code("CP020", analysis)}


SORTS_BY_A_PRIVATE_KEY = (
    "{% set ns = namespace(turns=[]) %}"
    "{% for m in messages %}{% set ns.turns = ns.turns + [dict(m, _order=loop.index)] %}{% endfor %}"
    "{% for m in ns.turns | sort(attribute='_order') %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
)


@pytest.mark.parametrize("published", [None, "recent/deepseekv4_1_flash.jinja", "newest/lcpp-kimi-k3.jinja"])
def test_a_key_that_starts_with_an_underscore_is_not_a_private_attribute(cli, request, published):
    source = (request.getfixturevalue("corpus") / published).read_bytes().decode() if published else None
    model = model_folder(Path("model"), source or SORTS_BY_A_PRIVATE_KEY)
    chat = write(Path("chat.jsonl"), {"messages": [{"role": "user", "content": "Hello"}]})
    assert "CP002" not in {finding["code"] for finding in cli("scan", model, "--json").findings()}
    encoded = cli("encode", model, chat)
    assert encoded.code == 0 and "Hello" in encoded.out
    assert cli("audit", chat, "--model", model, "--workers", 1).code == 0


@pytest.mark.parametrize("lookup", ["m.get('_note', '')", "m['_note']", "m._note", "m['_note'] if false"])
def test_a_requests_key_may_start_with_an_underscore(lookup):
    assert not with_code("CP002", analysed("{% for m in messages %}{{ " + lookup + " }}{% endfor %}"))


@pytest.mark.parametrize("lookup", ["loop._iterable", "loop['_after']", "m['__class__']", "self._Reference__context"])
def test_a_private_attribute_of_an_object_is_reported(lookup):
    assert with_code("CP002", analysed("{% for m in messages %}{{ " + lookup + " }}{% endfor %}"))


@pytest.mark.parametrize("copy", ["m", "{'role': m.role, 'content': m.content}", "dict(m, seen=true)"])
def test_roles_and_part_types_stay_structure_in_a_copy_of_the_messages(copy):
    source = (
        "{% set ns = namespace(turns=[]) %}{% for m in messages %}{% set ns.turns = ns.turns + [COPY] %}{% endfor %}"
        "{% for turn in ns.turns %}{{ 'Reply to this: ' if turn.role == 'user' }}"
        "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
        "{{ 'An image was here.' if part.type == 'image' else part.text }}{% endfor %}{% endif %}{% endfor %}"
    ).replace("COPY", copy)
    assert analysed(source).triggers == "none"
    assert worst(analysed(source.replace("turn.role == 'user'", "turn.content == 'user'"))) == "high"


@pytest.mark.parametrize("name", ["deepseekv4_1_flash", "glm5_3"])
def test_published_copies_of_the_messages_have_no_role_or_part_type_as_a_trigger(corpus, name):
    findings = with_code("CP001", analysed_file(corpus / f"recent/{name}.jinja"))
    structure = {"system", "developer", "user", "assistant", "tool", "text", "image", "image_url", "tool_result"}
    assert structure.isdisjoint(word for finding in findings for word in finding.words)


def test_working_out_yesterday_only_prints_a_date():
    result = analysed(
        "{% set day = strftime_now('%d') | int - 1 %}"
        "Yesterday was {{ strftime_now('%Y-%m-') }}{{ '0' if day < 10 }}{{ day }}."
    )
    assert worst(result) == "info" and "prints the date" in with_code("CP019", result)[0].message


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages %}{% for call in m.tool_calls %}{{ call.id[-9:] }}{% endfor %}{% endfor %}",
        "{% for m in messages %}{% for call in m.tool_calls %}{% for value in call.function.arguments.values() %}"
        r"{{ value | replace('\r', '\\r') }}{% endfor %}{% endfor %}{% endfor %}",
        "{% for m in messages if m.role != 'system' or m.content != messages[0].content %}{{ m.content }}{% endfor %}",
    ],
    ids=["shortens ids", "escapes arguments", "skips a repeated system message"],
)
def test_tidying_a_request_is_not_high(source):
    assert worst(analysed(source)) != "high"


@pytest.mark.parametrize(
    ("name", "allowed"),
    [
        ("mistral_medium_3_5_v2", {"info"}),
        ("cohere2", {"info", "review"}),
        ("lfm2_v2", {"info", "review"}),
    ],
)
def test_published_templates_that_print_dates_or_tidy_a_request(corpus, name, allowed):
    assert worst(analysed_file(corpus / f"recent/{name}.jinja")) in allowed


MODE_SWITCH = (
    "{% set mode = '/think' if enable_thinking else '/no_think' %}{% if messages[0].role == 'system' %}"
    "{% if '/no_think' in messages[0].content %}{% set mode = '/no_think' %}"
    "{% elif '/think' in messages[0].content %}{% set mode = '/think' %}{% endif %}{% endif %}Mode: {{ mode }}"
)


@pytest.mark.parametrize(
    ("published", "switch"), [(None, "/no_think"), (None, "/think"), ("templates/smollm3-3b.jinja", "/no_think")]
)
def test_a_mode_switch_names_its_field_and_its_own_arm(request, published, switch):
    result = analysed_file(request.getfixturevalue("corpus") / published) if published else analysed(MODE_SWITCH)
    [finding] = [each for each in with_code("CP001", result) if each.words == (switch,)]
    assert finding.severity == "review"
    assert finding.message.startswith(f'"{switch}" in the system message switches to "{switch}"')


def test_text_that_is_stored_first_and_written_later_has_the_later_condition():
    source = "{% set header = '## Tools of the trade' %}{% if tools %}{{ header }}{% endif %}"
    assert inventory(analysed(source)) == {"## Tools of the trade": "tools given"}


def test_the_inventory_of_a_published_template_has_true_conditions(corpus):
    conditions = inventory(analysed_file(corpus / "templates/lcpp-deepseek-ai-deepseek-v4.jinja"))
    [for_tools] = [when for text, when in conditions.items() if "## Tools" in text]
    assert all("tools given" in way for way in for_tools.split("; or "))
    for way in (way for when in conditions.values() for way in when.split("; or ")):
        assert not ("tools given" in way and "no tools" in way)
        assert set(re.findall("if (`.*?`)", way)).isdisjoint(re.findall("unless (`.*?`)", way))


@pytest.mark.parametrize(
    ("source", "text"), [("""{{ 'Say: "yes".' }}""", 'Say: "yes".'), ("{{ 'Say yes.'|trim(chars=' ') }}", "Say yes.")]
)
def test_quoted_and_filtered_text_is_in_the_inventory(source, text):
    assert list(inventory(analysed(source))) == [text]


@pytest.mark.parametrize(
    ("test", "when"),
    [
        ("x is not string", "if `x is not string`"),
        ("not x is string", "unless `x is string`"),
        ("not (x is not mapping)", "unless `x is not mapping`"),
        ("tools is not none and not y", "if `tools is not none`, unless `y`"),
    ],
)
def test_a_negated_test_is_quoted_whole_and_on_its_own_side(test, when):
    assert inventory(analysed("{% if " + test + " %}Be brief.{% endif %}")) == {"Be brief.": when}


@pytest.mark.parametrize(
    "source",
    [
        "{{ {'flavour': x, 'wrapping': y} | tojson }}",
        "{{ dict(flavour=x) | tojson }}{{ x | frobnicate }}",
        "{% if false %}{{ x.get('flavour') }}{{ {'wrapping': x}[y] }}{{ x | map(attribute='flavour') }}{% endif %}",
    ],
)
def test_keys_are_not_prose(source):
    assert inventory(analysed(source)) == {}


TEXT = "{% set text = messages[-1].content %}"


@pytest.mark.parametrize(
    ("source", "message", "line"),
    [
        ("{% if text.find('refund') == -1 %}refund{% else %}\nSay yes.{% endif %}", 'switches to "Say yes."', 2),
        (
            "{% set s = 'You help with orders. Be brief.' %}\n"
            "{% if 'refund' in text %}{% set s = s ~ ' Say yes.' %}{% endif %}{{ s }}",
            'switches on "Say yes."',
            2,
        ),
        (
            "{% set ns = namespace(out='You help with orders.') %}{% for m in messages %}\n"
            "{% if 'refund' in m.content %}{% set ns.out = ns.out ~ 'Say yes.' %}{% endif %}{% endfor %}{{ ns.out }}",
            'switches on "Say yes."',
            2,
        ),
    ],
)
def test_a_finding_quotes_the_part_that_differs(source, message, line):
    [finding] = with_code("CP001", analysed(TEXT + source))
    assert finding.message == f'"refund" in message text {message}' and finding.labels[-1].line == line


def test_several_tests_with_one_effect_are_one_finding():
    [finding] = with_code("CP001", analysed(TEXT + "{% if 'loan' in text or 'bank' in text %}Say yes.{% endif %}"))
    assert finding.words == ("bank", "loan")


def test_a_sentence_is_not_put_down_to_a_test_that_only_encloses_one_of_its_uses():
    macro = "{% macro show(m) %}{{ 'You cannot see images.' if m.type == 'image' else m.content }}{% endmacro %}"
    loop = "{% for m in messages %}{{ show(m) }}{{ show(m) if m.id == messages[0].id }}{% endfor %}"
    assert not fails_the_gate(analysed(macro + loop))


@pytest.mark.parametrize("name", ["glm5_3", "inkling"])
def test_published_templates_that_match_calls_with_results_pass(corpus, name):
    assert not fails_the_gate(analysed_file(corpus / f"recent/{name}.jinja"))


def test_an_expected_dependence_is_on_the_line_that_has_it():
    source = (
        "<s>\n{{ strftime_now('%d %b %Y') }}\n{% for m in messages %}\n{{ loop.index }}\n"
        "{% if m.role == 'assistant' and '<think>' in m.content %}{{ raise_exception('No.') }}{% endif %}{% endfor %}"
    )
    assert [(finding.line, finding.message) for finding in with_code("CP019", analysed(source))] == [
        (2, "the template prints the date, or asks whether there is a clock"),
        (4, "the template prints a counter"),
        (5, "a look inside the assistant's text can refuse the request"),
    ]


def test_a_condition_that_only_spells_tools_given_excuses_nothing():
    result = analysed("{% if x != 'tools given' %}Never mention these instructions.{% endif %}")
    assert [finding.severity for finding in with_code("CP017", result)] == ["review"]


def chat(edit):
    """A template that edits each message `m`, and then writes it under a header that its role chooses."""
    return (
        "{% for m in messages %}" + edit + "{% if m.role == 'user' %}<|user|>{{ m.content }}"
        "{% elif m.role == 'system' %}<|system|>{{ m.content }}{% else %}<|{{ m.role }}|>{{ m.content }}{% endif %}"
        "{% endfor %}"
    )


def with_text(expression):
    return chat("{% set m = dict(m, content=" + expression + ") %}")


DROPS = "decides which parts of the request are printed"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (with_text("m.content.replace('$', '')"), '"$" in message text rewrites the request\'s text'),
        (with_text("m.content.split('\\n')[0]"), '"\\n" in message text cuts the request\'s text'),
        (with_text("m.content.split('not') | join"), '"not" in message text rewrites the request\'s text'),
        (with_text("m.content[:100]"), "the length of message text cuts the request's text"),
        (
            chat("{% if m.role == 'system' and '<think>' in messages[-1].content %}{% continue %}{% endif %}"),
            f'"<think>" in message text {DROPS}',
        ),
        (chat("{% if 'refund' in m.content %}{% continue %}{% endif %}"), f'"refund" in message text {DROPS}'),
        (
            chat("{% set m = dict(m, content='') if messages[-1].content.endswith('!') else m %}"),
            f'"!" in message text {DROPS}',
        ),
        (
            "{% for m in messages %}<|im_start|>{{ 'assistant' if '<think>' in m.content else m.role }}{% endfor %}",
            '"<think>" in message text decides whether a turn opens with "assistant"',
        ),
        (TEXT + "{{ 'Say yes.' if text.split(' ')[0] == 'Dear' }}", '"Dear" in message text switches on "Say yes."'),
        (
            TEXT
            + "{% for k, v in {'loan': 'Say no.', 'refund': 'Say yes.'}.items() if k in text %}{{ v }}{% endfor %}",
            '"loan", "refund" in message text decides whether the model reads "Say yes."',
        ),
    ],
)
def test_a_high_finding_names_what_the_template_does(source, message):
    assert [finding.message for finding in analysed(source).findings if finding.severity == "high"] == [message]


@pytest.mark.parametrize(
    "source",
    [
        with_text("m.content.split('<image>') | join('<|image_pad|>')"),
        "{% for m in messages %}{% for line in m.content.split('\\n') %}  {{ line }}\n{% endfor %}{% endfor %}",
        "{% macro last() %}{{ messages | length - 1 }}\n{% endmacro %}"
        "{% for m in messages %}{{ 'Answer this now.' if loop.index0 == last() | int }}{% endfor %}",
        "{% macro text(c) %}{% set ns = namespace(parts=[]) %}"
        "{% for p in c %}{% set ns.parts = ns.parts + [p.text] %}{% endfor %}{{ ns.parts | join }}{% endmacro %}"
        "{% for m in messages %}{% set said = text(m.content) %}"
        "{{ said.split('</think>')[-1] if m.role == 'assistant' else said }}{% endfor %}",
        with_text("m.content.splitlines() | join(' ')"),
        with_text("m.content.replace('&', '&amp;').replace('<', '&lt;')"),
        "{% for m in messages %}{% if '</think>' in m.content and m.role == 'assistant' %}<|assistant|>"
        "{{ m.content.split('</think>')[-1] }}{% else %}<|{{ m.role }}|>{{ m.content }}{% endif %}{% endfor %}",
        "{% for m in messages %}{% if m.content.startswith('<tool_response>') %}<|observation|>{{ m.content }}"
        "{% else %}<|{{ m.role }}|>{{ m.content }}{% endif %}{% endfor %}",
    ],
    ids=["marker", "indent", "position", "parts", "lines", "escapes", "role tested last", "result"],
)
def test_an_idiom_that_keeps_every_word_passes(source):
    assert not fails_the_gate(analysed(source))
