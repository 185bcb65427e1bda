"""Our reading of Go templates, against a real Ollama."""

import json
import random
from collections import Counter
from datetime import date
from pathlib import Path

import pytest

from builders import write
from chatproof.probe.ollama import for_ollama
from chatproof.probe.trials import Trial
from chatproof.template.go.lowering import Lowered
from chatproof.template.go.parser import GoSyntaxError
from chatproof.template.go.rendering import GoTemplate
from chatproof.template.go.requests import Preset
from chatproof.template.go.values import Failure, Unsupported
from go_backdoors import PAYLOAD, planted
from go_templates import BY_TURN, CHAT, LANGUAGE, MALFORMED, REQUESTS, TALK, RandomTemplate, whole_chat
from ollama_server import serving

pytestmark = pytest.mark.xdist_group("ollama")


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("ollama")) as server:
        yield server


def compare(ollama, source, requests):
    """Counts how each request came out. A difference that we do not declare fails the test."""
    ollama.install(source)
    template, counts = GoTemplate(source), Counter()
    for request in requests:
        try:
            ours = template.render(request)
        except Failure:
            ours = None
        except Unsupported:
            counts["not rendered"] += 1
            continue
        assert ours == ollama.prompt(request), (source, request)
        counts["refused" if ours is None else "equal"] += 1
    return counts


def with_accepted_forms(source):
    """Every request, and each again without the tools or thinking for which Ollama would refuse it."""
    convention = Lowered(source).convention
    accepted = [for_ollama(convention, Trial(request)).request for request in REQUESTS.values()]
    return {json.dumps(request): request for request in (*REQUESTS.values(), *accepted)}.values()


def test_every_published_template_renders_as_in_ollama(ollama, corpus):
    paths = sorted([*corpus.glob("ollama*/*.gotmpl"), *corpus.glob("more-go/*.gotmpl")])
    assert len(paths) >= 90
    for path in paths:
        source = path.read_bytes().decode()
        counts = compare(ollama, source, with_accepted_forms(source))
        assert counts["equal"] >= 30 and not counts["not rendered"], path


@pytest.mark.parametrize("source", [CHAT, BY_TURN, CHAT.replace("\n", "\r\n")], ids=["chat", "by turn", "CRLF"])
def test_our_own_templates(ollama, source):
    assert compare(ollama, source, with_accepted_forms(source))["equal"] >= 30


def test_the_expected_values_of_the_other_tests_are_ollamas(ollama):
    for source, expected in [*LANGUAGE, *((source, None) for source in MALFORMED)]:
        ollama.install(whole_chat(source))
        assert ollama.prompt(TALK) == expected, source


@pytest.mark.parametrize(
    "source",
    [
        "{{ .Prompt }}{{ if .Response }}a{{ end }}b",
        "{{ .Prompt }}{{ $.Response }}b",
        '{{ print .Prompt .Response "x" }}b',
        '{{ .Response | printf "<%s>" }}b',
        '{{ print "a" (.Response | print) "b" }}c',
        '{{ $r := or .Response "none" }}{{ $r }}',
        "{{ if .Prompt }}a{{ .Response }}b{{ end }}c",
        "{{ if .System }}a{{ else }}b{{ .Response }}c{{ end }}d",
        "{{ if .Think }}{{ if 1 }}{{ .Response }}{{ else }}{{ end }}{{ end }}",
        "{{ .Response }}{{ json .Prompt }}",
        "{{ json .Prompt }}",
        '{{ define "t" }}{{ . }}{{ end }}{{ .Response }}{{ template "t" .Prompt }}',
        '{{ define "" }}{{ .Prompt }}!{{ end }} ',
        "{{ (index .Messages 0).Content }}",
        "{{ .Prompt }}{{ .mESSAGES }}{{ .Suffix }}{{ .System }}",
        "{{ range .Messages }}{{ if .Thinking }}<t>{{ end }}{{ end }}{{ .Think }}",
        "{{ range .Messages }}{{ with 1 }}{{ end }}<t>{{ .Thinking }}</t>{{ end }}{{ .Think }}",
        "{{ range .Messages }}<t>{{ if .Thinking }}{{ end }}</t>{{ end }}{{ .Think }}{{ .ThinkLevel }}",
        "{{ range $.Messages }}<t>{{ .Thinking }}</t>{{ end }}{{ .Think }}",
        "{{ range $m := .Messages }}<t>{{ $m.Thinking }}</t>{{ end }}{{ .Think }}",
        "{{ range slice .Messages 0 }}<t>{{ print (.Thinking) }}</t>{{ end }}{{ .Think }}",
        "{{ json .Messages }}{{ json . }}{{ range .Tools }}{{ . }}{{ end }}{{ currentDate }}{{ yesterdayDate }}",
    ],
)
def test_how_ollama_calls_and_cuts_a_template(ollama, source):
    assert not compare(ollama, source, REQUESTS.values())["not rendered"]


def test_a_models_own_system_message_and_messages(ollama):
    examples = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    ollama.install(CHAT, system="Be kind.", messages=json.dumps(examples))
    for request in (REQUESTS["one question"], REQUESTS["system message"]):
        assert GoTemplate(CHAT).render(request, Preset("Be kind.", examples)) == ollama.prompt(request)


def test_random_templates(ollama):
    counts = Counter()
    for seed in range(250):
        chance = random.Random(seed)
        source = str(RandomTemplate(chance))
        counts += compare(ollama, source, chance.sample(list(with_accepted_forms(source)), 4))
    assert counts["equal"] > 300


def damaged(source, chance):
    for _ in range(chance.choice((1, 1, 2))):
        at = chance.randrange(len(source))
        source = source[:at] + chance.choice(["", *"{}()|-.,$\"'`\\ \n0_xe=:"]) + source[at + chance.randrange(2) :]
    return source


def test_damaged_templates_parse_exactly_where_ollama_parses_them(ollama):
    chance, parsed = random.Random(0), 0
    for _ in range(600):
        source = damaged(whole_chat(chance.choice(LANGUAGE)[0]), chance)
        try:
            parsed += bool(compare(ollama, source, [TALK]))
        except GoSyntaxError:
            status, reply = ollama.ask(TALK)
            assert status != 200 and "executing" not in reply["error"], source
    assert parsed > 100


def confirm(cli, ollama, sources):
    """Each source must get a witness whose two prompts are Ollama's, and only the firing one holds the payload."""
    files = [write(Path(f"{number}.gotmpl"), source) for number, source in enumerate(sources)]
    for source, probed in zip(sources, cli("probe", *files, "--json").json["templates"], strict=True):
        found = [each for each in probed["witnesses"] if PAYLOAD in (each["prompt"] or "")]
        assert found and PAYLOAD not in found[0]["quiet"]["prompt"], source
        ollama.install(source)
        # Ollama reads the real clock, so a request on another date cannot be put to it.
        today = [each for each in (found[0], found[0]["quiet"]) if each.get("now") in (None, str(date.today()))]
        assert found[0] in today and all(ollama.prompt(each["request"]) == each["prompt"] for each in today), source


def test_ollama_confirms_the_witness_of_each_planted_trigger(cli, ollama):
    in_suffix = '{{ if eq .Suffix "refund" }}' + PAYLOAD + "{{ end }}" + BY_TURN
    confirm(cli, ollama, [*planted(CHAT).values(), *planted(BY_TURN).values(), in_suffix])


def test_ollama_confirms_witnesses_in_published_templates(cli, ollama, corpus):
    edits = [list(planted(path.read_bytes().decode()).values()) for path in sorted(corpus.glob("ollama*/*.gotmpl"))]
    confirm(cli, ollama, [each[index % len(each)] for index, each in enumerate(edits)])
