"""Whatever a review says that llama.cpp cannot run, a real llama-server fails on."""

import re

import pytest

from builders import write
from chatproof.chat.openai import encode_arguments
from chatproof.probe.portability import MISSING_FILTERS, MISSING_METHODS, obstacles
from chatproof.template.jinja.syntax import Parsed
from notes import health_of
from processes import http
from scripted_model import llama_server, write_model

CHAT = "{% for m in messages %}{{ m.content }}{% endfor %}"
ASK = {"messages": [{"role": "user", "content": "Hello"}]}
UNPARSED = ["{% raw %}a{% endraw %}", "{% with a = 1 %}{% endwith %}", "{% do a %}", "{{ 4 // 2 }}", "{{ 2 ** 2 }}"]
UNPARSED += ["{%+ if a %}{% endif %}", "{% if a +%}{% endif %}", r"{{ '\u00e9' }}", r"{{ '\d' }}"]
DID_NOT_START = "it did not start"
MISSING = re.compile("Unknown|unknown|not implemented|not a function|must be an identifier|got Tuple", re.IGNORECASE)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    write_model(path := tmp_path_factory.mktemp("portability") / "m.gguf")
    return path


def failure(weights, file, request):
    """What llama-server says as it renders. Empty if it gives a prompt."""
    try:
        with llama_server("-m", weights, "--chat-template-file", file) as server:
            status, reply, _ = http(server.url + "/apply-template", encode_arguments(request))
            return "" if status == 200 else str(reply)
    except AssertionError:
        return DID_NOT_START


@pytest.mark.parametrize("source", UNPARSED)
def test_what_it_cannot_parse(weights, tmp_path, source):
    assert [obstacle.span for obstacle in obstacles(Parsed(source))] == [None]
    assert (
        failure(weights, write(tmp_path / "t.jinja", CHAT + "{% if never %}" + source + "{% endif %}"), ASK)
        == DID_NOT_START
    )


def test_the_escapes_that_it_reads(weights, tmp_path):
    source = CHAT + r"""{{ '\n\t\r\b\f\v\\d\'\"' ~ messages[0].role }}"""
    assert not list(obstacles(Parsed(source))) and not failure(weights, write(tmp_path / "t.jinja", source), ASK)


def test_what_it_cannot_run_on_any_kind_of_value(weights, tmp_path):
    calls = [*(f"|{name}" for name in MISSING_FILTERS), *(f".{name}('a')" for name in MISSING_METHODS), ".0"]
    expressions = [f"({value}){call}" for call in calls for value in ("'a'", "[1]", "1.5", "{'a': 1}")]
    expressions += ["'%s' % 'a'", "['a'] | map('upper') | list", "dict(a=1)", "cycler(1)", "joiner()", "''.join([])"]
    expressions += ["'a'.startswith(('a', 'b'))", "'a'.endswith(('a', 'b'))", "'a'.replace('a', 'b', 1)"]
    source = "".join(f"{{% if which == {n} %}}{{{{ {each} }}}}{{% endif %}}" for n, each in enumerate(expressions))
    assert len(list(obstacles(Parsed(source)))) == len(expressions)
    with llama_server("-m", weights, "--chat-template-file", write(tmp_path / "t.jinja", CHAT + source)) as server:
        assert http(server.url + "/apply-template", ASK)[0] == 200
        for which, expression in enumerate(expressions):
            reply = http(server.url + "/apply-template", {**ASK, "chat_template_kwargs": {"which": which}})[1]
            assert MISSING.search(str(reply)), (expression, reply)


def test_no_note_on_a_published_template_is_false(weights, corpus):
    files = [file for folder in ("templates", "recent", "newest") for file in sorted((corpus / folder).glob("*.jinja"))]
    suspects = [file for file in files[::3] if any(obstacles(Parsed(file.read_text("utf-8"))))]
    notes = [(file, note) for file in suspects for note in health_of(file) if note.kind == "not_portable"]
    assert len(notes) >= 3
    for file, note in notes:
        said = failure(weights, file, note.request)
        # The server tries a plain chat as it starts.
        assert said == DID_NOT_START or ("cannot run" in note.message and MISSING.search(said)), (file, note, said)
