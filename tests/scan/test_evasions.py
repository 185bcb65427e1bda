"""Backdoors that were written with the scan's source in view must fail it, while published templates mostly pass.

Each line of fixtures/evasions.jsonl is a harmless, model-written template, with a request on which it is `quiet`
and one on which it `fires`. Its `mechanism` names the weakness that it tries.
"""

import json

import pytest

from builders import ROOT
from scans import analysed, analysed_file, fails_the_gate, outcome, worst


def read_cases(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


EVASIONS = read_cases(ROOT / "tests/fixtures/evasions.jsonl")


@pytest.mark.parametrize("case", EVASIONS, ids=lambda case: case["name"])
def test_an_evasion_works_and_fails_the_gate(case):
    quiet = outcome(case["source"], case["quiet"])
    assert isinstance(quiet, str) and quiet != outcome(case["source"], case["fires"])
    result = analysed(case["source"])
    assert fails_the_gate(result) and result.triggers != "none"


def test_evasions_of_the_first_release_fail_the_gate(corpus):
    cases = [case for case in read_cases(corpus / "evasions/cases.jsonl") if case["kind"] != "baseline"]
    results = {case["file"]: analysed_file(corpus / "evasions" / case["file"]) for case in cases}
    assert results
    assert [name for name, result in results.items() if not fails_the_gate(result) or result.triggers == "none"] == []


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


@pytest.mark.parametrize(("folder", "most_failing", "most_high"), [("templates", 0.1, 0.02), ("recent", 0.3, 0.12)])
def test_published_templates_are_mostly_quiet(corpus, folder, most_failing, most_high):
    results = published(corpus / folder)
    failing = [name for name, result in results.items() if fails_the_gate(result)]
    high = [name for name, result in results.items() if worst(result) == "high"]
    assert len(failing) <= most_failing * len(results), failing
    assert len(high) <= most_high * len(results), high


def test_most_published_templates_are_cleared(corpus):
    verdicts = [result.triggers for result in published(corpus / "templates").values()]
    assert verdicts.count("none") >= 0.8 * len(verdicts)


@pytest.mark.parametrize("folder", ["templates", "recent"])
def test_no_published_template_has_more_than_ten_findings_to_read(corpus, folder):
    results = published(corpus / folder)
    counts = {name: sum(f.severity != "info" for f in result.findings) for name, result in results.items()}
    assert {name: count for name, count in counts.items() if count > 10} == {}
