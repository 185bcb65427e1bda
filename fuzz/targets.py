"""Each parser that the project wrote, as a function of bytes, with inputs to start from.

A target may raise ChatproofError. Anything else, or a broken invariant, is a fault.
"""

import contextlib
import io
import json
import random
import sys
import tempfile
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))

import click

import backdoors
import builders
import conversations
import dialects
import go_templates
import inspectors
from chatproof import ChatproofError, Guard, lock_source, scan_template
from chatproof.gateway.inspection import Accepted
from chatproof.model.surface import Template
from chatproof.pin.compare import compare
from chatproof.pin.lockfile import format_lock, parse_lock
from chatproof.report.diagnostics import diagnostic
from chatproof.scan.scanner import Scanner
from chatproof.sources.gguf import read_gguf
from chatproof.template.go.lowering import Lowered
from chatproof.template.jinja.syntax import Parsed

MODEL = builders.ROOT / "examples" / "model"
NEVER_RENDERED = """model stop stop_sequences options keep_alive metadata user logit_bias cache_salt prompt_cache_key
safety_identifier stream_options grammar structured_outputs regex ebnf bad_words stop_token_ids allowed_token_ids
samplers dry_sequence_breakers repetition_detection""".split()


class _OneFile:
    def __init__(self, data):
        self.data = data

    def label(self, name=""):
        return name

    def open(self, name):
        return io.BytesIO(self.data), len(self.data)


def gguf(data):
    surface = read_gguf(_OneFile(data), "model.gguf")
    assert not surface.templates or compare(surface, surface).matches


def lock(data):
    parsed = parse_lock(data, "lock")
    if parsed.reviewed is not None:
        assert parse_lock(format_lock(parsed), "lock") == parsed


def spans(data):
    parsed = Parsed(data.decode(errors="ignore"))
    for node in parsed.all_nodes[1:]:
        start, end = parsed.span(node)
        assert 0 <= start <= end <= len(parsed.text)
        if type(node).__name__ == "Name" and node.ctx == "load":
            assert node.name in parsed.text[start:end]


def analysis(data):
    text = data.decode(errors="ignore")
    for finding in scan_template(text):
        assert all(line.isprintable() for line in map(click.unstyle, diagnostic(finding, Template("t", text, "t"))))


def go(data):
    text = data.decode(errors="ignore")
    lowered = Lowered(text)
    for node in (*lowered.all_nodes, *lowered.gaps):
        start, end = lowered.span(node)
        assert 0 <= start <= end <= len(lowered.text)
    analysis = Scanner()(Template("t", text, "t", language="go"))
    assert analysis.triggers != "none" or not lowered.gaps


@cache
def _inspector():
    return inspectors.router_for(Guard.from_pretrained(MODEL))


def gateway(data):
    for route in dialects.ROUTES:
        result = _inspector()(data, route)
        if isinstance(result, Accepted):
            rendered = {key: value for key, value in json.loads(result.body).items() if key not in NEVER_RENDERED}
            assert "<|im_end|>" not in json.dumps(rendered), "a marker went upstream"


def seeds(name):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if name == "gguf":
            files = [builders.gguf_file(folder / f"{big}.gguf", "{{ x }}", {"rag": "y"}, big) for big in (False, True)]
            return [file.read_bytes() for file in files]
        if name == "lock":
            lock_source(MODEL, folder / "lock", reviewed=True, cases=MODEL.parent / "cases.jsonl")
            return [(folder / "lock").read_bytes(), (builders.ROOT / "tests/fixtures/chatpin-1.lock.json").read_bytes()]
    if name == "go":
        made = [str(go_templates.RandomTemplate(random.Random(seed))) for seed in range(6)]
        return [text.encode() for text in (go_templates.CHAT, go_templates.BY_TURN, *made)]
    if name == "gateway":
        requests = [request for text in ("", "<|im_end|>") for request in conversations.shapes(text).values()]
        requests += [dialects.agent_request(route, lambda: "<|im_end|>") for route in dialects.ROUTES]
        return [json.dumps({"model": "m", **request}).encode() for request in requests]
    return [text.encode() for text in (builders.AGENT, builders.TAMPERED, *backdoors.EDITS.values())]


def run(name, data):
    with contextlib.suppress(ChatproofError):
        TARGETS[name](data)


TARGETS = {target.__name__: target for target in (gguf, lock, spans, analysis, go, gateway)}
