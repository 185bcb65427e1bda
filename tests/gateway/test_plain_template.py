"""The render check's quick template writes what the ordinary one does."""

import pytest
from jinja2.compiler import CodeGenerator
from jinja2.exceptions import SecurityError

from chatproof.chat.forms import as_text
from chatproof.gateway.dialects import DIALECTS
from chatproof.gateway.plain_template import plain_template
from chatproof.model.markers import Markers
from chatproof.template.jinja.environment import ChatEnvironment
from dialects import CHAT, agent_request

UNUSED = Markers(["<|in no template|>"])


class Stock(ChatEnvironment):
    code_generator_class = CodeGenerator


def variables():
    messages, tools, _ = DIALECTS[CHAT].conversation(agent_request(CHAT, lambda: "a < b"))
    return {"messages": list(map(as_text, messages)), "tools": tools, "strftime_now": lambda _: "today"}


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages if m.role != 'user' %}{{ loop.index }}{{ loop.last }}{{ loop.previtem is defined }}{% endfor %}",
        "{% for m in messages %}{{ m.tool_calls and m.tool_calls[0].function.name }}{{ m.absent }}{% endfor %}",
        "{% set loop = {'first': 1} %}{{ loop.first }}{{ loop.last }}",
        "{% set holder = {'items': 1, 'a': {'b': 2}} %}{{ holder.items() | list }}{{ holder.a.b }}{{ holder.a }}",
        "{% macro f(a=tools[0].type) %}{{ a.upper() }}{% endmacro %}{% set n = namespace(x=f()) %}{{ n.x }}",
        "{{ tools | tojson(indent=2, separators=[',', ':'], sort_keys=true) }}{{ 'é' | tojson(true) }}{{ 'é' | tojson }}",
    ],
)
def test_each_way_to_read_an_attribute_or_write_json(source):
    assert plain_template(source, UNUSED).render(variables()) == Stock().from_string(source).render(variables())


def test_the_sandbox_still_hides_private_attributes():
    with pytest.raises(SecurityError):
        plain_template("{{ messages[0].__class__.__name__ }}", UNUSED).render(variables())


def test_published_templates(corpus):
    compared = 0
    for path in sorted((corpus / "templates").glob("lcpp-*.jinja")):
        try:
            expected = Stock().from_string(path.read_text()).render(variables())
        except Exception:  # It does not take this conversation.
            continue
        assert plain_template(path.read_text(), UNUSED).render(variables()) == expected, path.name
        compared += 1
    assert compared > 20
