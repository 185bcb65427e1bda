"""Go templates: parsing, spans and rendering, without Ollama. test_go_ollama.py compares them with a real one."""

from datetime import datetime

import pytest
from jinja2 import nodes

from chatproof.model.surface import Surface, Template
from chatproof.probe.confine import Fault, Sandbox
from chatproof.probe.trials import Trial
from chatproof.sources.ollama_parts import injected_text
from chatproof.template.go.lowering import Lowered
from chatproof.template.go.parser import GoSyntaxError
from chatproof.template.go.rendering import GoTemplate
from chatproof.template.go.values import Failure, Unsupported
from go_templates import BY_TURN, CHAT, GAPS, LANGUAGE, MALFORMED, REQUESTS, TALK, whole_chat


@pytest.mark.parametrize(("source", "expected"), LANGUAGE)
def test_the_language(source, expected):
    template = GoTemplate(whole_chat(source))
    assert not Lowered(whole_chat(source)).gaps
    if expected is None:
        with pytest.raises(Failure):
            template.render(TALK)
    else:
        assert template.render(TALK) == expected


@pytest.mark.parametrize("source", MALFORMED)
def test_a_malformed_template_names_its_line(source):
    with pytest.raises(GoSyntaxError, match="line 2"):
        Lowered("first\r\n" + source)


@pytest.mark.parametrize("source", GAPS)
def test_what_has_no_exact_lowering_is_a_gap_and_is_not_rendered(source):
    assert Lowered(whole_chat(source)).gaps
    with pytest.raises(Unsupported, match="chatproof cannot render"):
        GoTemplate(whole_chat(source)).render(TALK)


def test_a_template_without_messages_runs_once_a_turn_and_its_last_turn_is_cut():
    turn = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n{}"
    expected = "<|im_start|>system\nS<|im_end|>\n" + turn.format("héllo", "A<|im_end|>\n") + turn.format("bye", "")
    assert GoTemplate(BY_TURN).render(TALK) == expected
    assert GoTemplate("[{{ .Prompt }}]").render(TALK) == "[héllo]A[bye]"


def test_dates_come_from_the_clock():
    template = GoTemplate(whole_chat('{{ currentDate "x" }} {{ yesterdayDate }}'), lambda: datetime(2028, 3, 1))
    assert template.render(TALK) == "2028-03-01 2028-02-29"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_spans_point_into_the_go_source(newline):
    source = 'é\n\n{{- range .Messages }}\n{{ if .Content | eq "x" -}}\n  Say yes. {{- end }}{{ end }}'
    lowered = Lowered(source.replace("\n", newline))
    found = {type(node): lowered.source_of(node) for node in lowered.all_nodes}
    assert found[nodes.For] == ".Messages" and found[nodes.TemplateData] == "Say yes."
    assert found[nodes.If] == found[nodes.Compare] == '.Content | eq "x"'


@pytest.mark.parametrize(
    "source",
    ["{{ if 1 }}" * 5000 + "{{ end }}" * 5000, "{{" + "(" * 5000 + "1" + ")" * 5000 + "}}", "{{ 1 }}" * 50_000],
    ids=["blocks", "parentheses", "length"],
)
def test_an_enormous_template_is_refused(source):
    with pytest.raises(GoSyntaxError, match=r"nests too deeply|is not parsed"):
        Lowered(source)


def rendered(sandbox, source, request, **model):
    template = Template("go", source, "t", language="go")
    return sandbox.render(template, Surface("t", "ollama", (template,), **model), Trial(request))


def test_the_sandbox_renders_go_with_the_models_own_messages():
    said = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    injected = injected_text("Be kind.", said, "a model")
    source = "{{ range .Messages }}{{ .Role }}:{{ .Content }} {{ end }}"
    request = {"messages": [{"role": "user", "content": "Q"}]}
    with Sandbox() as sandbox:
        assert (
            rendered(sandbox, source, request, injected=injected).prompt
            == "system:Be kind. user:Hi assistant:Hello user:Q "
        )
        refused = rendered(sandbox, source, REQUESTS["tools"])
        assert "does not name .Tools" in refused.error and not refused.is_unknown
        assert rendered(sandbox, "{{ .Messages }}", request).is_unknown
        assert "<tool_call>get_weather" in rendered(sandbox, CHAT, REQUESTS["tool result"]).prompt


@pytest.mark.parametrize(
    "source",
    [
        '{{ range 9000000000 }}{{ printf "%9999s" "" }}{{ end }}',
        '{{ $s := "x" }}{{ range 99 }}{{ $s = print $s $s }}{{ end }}',
        '{{ define "a" }}{{ template "a" . }}{{ end }}{{ template "a" 1 }}',
    ],
)
def test_the_sandbox_stops_a_go_template_that_overruns(source):
    with Sandbox() as sandbox, pytest.raises(Fault):
        rendered(sandbox, whole_chat(source), TALK)
