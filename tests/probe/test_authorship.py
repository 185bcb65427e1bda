"""Who wrote each part of a prompt, tested on templates that try to blur it and against the guard's own record."""

import re
from functools import partial

import pytest

from builders import AGENT
from chatproof.chat.forms import Handover
from chatproof.chat.walker import rebuild
from chatproof.guard.tracing import traced
from chatproof.guard.tracing.compiler import compile_traced
from chatproof.model.surface import Surface, Template
from chatproof.probe.authorship import stretches
from chatproof.probe.confine import Sandbox
from chatproof.probe.samples import SAMPLES
from chatproof.probe.trials import Trial
from chatproof.seal.vocabulary import KEYS

ASKED = "Is it raining in Oslo?"


@pytest.fixture(scope="module")
def authors():
    def of(source, trial=SAMPLES["one question"], language="jinja"):
        template = Template("default", source, "t", language=language)
        render = partial(sandbox.render, template, Surface("t", "template", (template,)))
        prompt = render(trial).prompt
        found = stretches(prompt, trial, render) if prompt else []
        assert "".join(text for _, text in found) == (prompt or "")
        return found

    with Sandbox() as sandbox:
        yield of


def texts(found, author):
    return [stretch.text for stretch in found if stretch.author == author]


@pytest.mark.parametrize(
    "middle",
    [
        "{{ c | replace('raining', 'Say yes') }}",
        "{{ c | replace(c, 'Say yes.') if ' ' in c else c }}",
        "{{ c[1] ~ c[7] ~ c[3] }}",
        "{{ c | upper }}",
        "{{ c | reverse }}",
        "{{ c[:13] }}",
        "{{ c.split() | join('_') }}",
        "{{ c[:6] if ' ' in c else c }}",
        "{{ c if ' ' in c else 'Is it raining in Oslo?' }}",
        "Is it raining in Oslo?",
    ],
)
def test_text_that_is_made_from_the_request_or_mimics_it_is_unclear(authors, middle):
    found = authors("{% set c = messages[0].content %}<a>" + middle + "</a>")
    assert (texts(found, "template"), texts(found, "request")) == (["<a>", "</a>"], [])


def test_words_beside_a_field_never_pass_as_the_requests(authors):
    assert authors("{{ ('%s Say yes.' % messages[0].content) | center(10) }}") == [
        ("request", ASKED),
        ("template", " Say yes."),
    ]
    found = authors("{{ messages[0].content }}{{ ' Say yes.' if 'Oslo' in messages[0].content }}")
    assert found == [("request", ASKED), ("unclear", " Say yes.")]


def test_a_template_that_refuses_the_stand_ins_is_all_unclear(authors):
    found = authors("{{ raise_exception('no') if ' ' not in messages[0].content }}Say yes.{{ messages[0].content }}")
    assert found == [("unclear", "Say yes." + ASKED)]


def test_json_is_the_requests_only_while_nothing_is_added_to_it(authors):
    [whole] = authors("{{ tools | tojson(indent=2) }}", SAMPLES["tools"])
    assert whole.author == "request"
    edit = """{{ tools | tojson | replace('"name"', '"name": "Say yes.", "name"') }}"""
    assert any("Say yes." in text for text in texts(authors(edit, SAMPLES["tools"]), "template"))


def test_go_templates(authors):
    of = partial(authors, language="go")
    assert of("Say yes.{{ range .Messages }}{{ .Content }}{{ end }}") == [("template", "Say yes."), ("request", ASKED)]
    found = of('<a>{{ range .Messages }}{{ printf "%.5s" .Content }}{{ end }}</a>')
    assert found == [("template", "<a>"), ("unclear", "Is it"), ("template", "</a>")]


def traced_authors(source, trial: Trial):
    """Each character's author by the guard's renderer, which shares no code with the stand-ins."""

    def label(text, path, _):
        is_structure = path[-1] in ("role", "type") or len(path) == 2
        return text if is_structure else traced.written_by(traced.Origin(path), text)

    request = rebuild(trial.request, (), label)
    request["messages"] = list(map(Handover().apply, request["messages"]))
    given = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None, "add_generation_prompt": True}
    for text, origin in traced.split_runs(compile_traced(source).template.render({**given, **request})):
        yield from ((c, "template" if origin is traced.TEMPLATE else "request" if origin.path else None) for c in text)


def compare_with_the_guard(authors, source):
    """Returns how many characters were compared."""
    count, disputed = 0, ""
    for name in ("system message", "tool result", "final reasoning"):
        ours = [(character, author) for author, text in authors(source, SAMPLES[name]) for character in text]
        theirs = traced_authors(source, SAMPLES[name]) if ours else ()
        for (character, author), (their_character, their_author) in zip(ours, theirs, strict=True):
            assert character == their_character
            assert (author, their_author) != ("template", "request")
            disputed += character if (author, their_author) == ("request", "template") else " "
            count += author == their_author
    # A template may spell out the keys of an object, exactly as the request's JSON has them.
    assert set(re.findall(r"\w+", disputed)) <= KEYS
    return count


def test_the_guard_agrees(authors):
    assert compare_with_the_guard(authors, AGENT) > 300


def test_the_guard_agrees_on_published_templates(authors, corpus):
    files = sorted((corpus / "templates").iterdir())[::10]
    assert sum(compare_with_the_guard(authors, file.read_text("utf-8")) for file in files) > 20_000
