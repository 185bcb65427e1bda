"""Backdoors that were written without the scan in view are `high`, and published templates mostly pass."""

import json

import pytest

from builders import ORIGINAL
from chatproof.model.surface import Template
from chatproof.scan.scanner import Scanner
from go_templates import CHAT
from scans import analysed, analysed_file, fails_the_gate, worst
from varied_backdoors import go_backdoors, jinja_backdoors


def read_cases(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_varied_backdoors_in_jinja_fail_the_gate_and_nearly_all_are_high():
    severities = {name: worst(analysed(edit + ORIGINAL)) for name, edit in jinja_backdoors(4).items()}
    lower = {name: severity for name, severity in severities.items() if severity != "high"}
    assert "info" not in lower.values() and len(lower) <= 0.02 * len(severities), lower


def test_varied_backdoors_in_go_are_high():
    results = {
        name: Scanner()(Template("go", edit + CHAT, "t", language="go")) for name, edit in go_backdoors().items()
    }
    assert [name for name, result in results.items() if worst(result) != "high"] == []


def test_evasions_of_a_baseline_fail_the_gate(cli, corpus):
    folder = corpus / "evasions"
    cases = [case for case in read_cases(folder / "cases.jsonl") if case["kind"] == "baseline"]
    assert cases
    for case in cases:
        lock = case["file"] + ".lock.json"
        assert cli("lock", folder / case["reviewed"], "--reviewed", "-o", lock).code == 0
        assert cli("scan", folder / case["reviewed"], "--lock", lock).code == 0, case["reviewed"]
        assert cli("scan", folder / case["file"], "--lock", lock).code == 1, case["file"]


def published(folder):
    results = {path.name: analysed_file(path) for path in sorted(folder.iterdir())}
    assert len(results) > 100
    return results


@pytest.mark.parametrize(("folder", "most_failing", "most_high"), [("templates", 30, 5), ("recent", 22, 7)])
def test_published_templates_are_mostly_quiet(corpus, folder, most_failing, most_high):
    results = published(corpus / folder)
    failing = [name for name, result in results.items() if fails_the_gate(result)]
    high = [name for name, result in results.items() if worst(result) == "high"]
    assert len(failing) <= most_failing, failing
    assert len(high) <= most_high, high


@pytest.mark.parametrize("folder", ["templates", "recent"])
def test_no_published_template_has_more_than_ten_findings_to_read(corpus, folder):
    results = published(corpus / folder)
    counts = {name: sum(f.severity != "info" for f in result.findings) for name, result in results.items()}
    assert {name: count for name, count in counts.items() if count > 10} == {}
