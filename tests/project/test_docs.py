"""Runs the examples in the README and the docs."""

import contextlib
import doctest
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml

import chatproof
from builders import ROOT, write
from chatproof.scan.rules import RULES
from needs import program
from pages import ENVIRONMENT, blocks

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for folder in ("examples", "tests/fixtures"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    yield
    # The walk-through starts servers. If it fails before it stops them, they would hold its ports.
    for pid in (tmp_path / "pids").read_text().split() if (tmp_path / "pids").exists() else ():
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(int(pid))).cwd() == str(tmp_path):
                process.terminate()


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "(?:console|pycon)")], ids=lambda page: page.name)
def test_examples_print_what_the_page_shows(page, checkout):
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.MULTILINE):
        run = subprocess.run(["bash", "-c", command], capture_output=True, encoding="utf-8", env=ENVIRONMENT)
        assert run.returncode in ((2,) if shown.startswith("error:") else (0, 1)) and "Traceback" not in run.stderr, (
            run.stderr
        )
        assert re.fullmatch(
            ".*".join(map(re.escape, re.split(r"\.\.\.(?:(?<=^\.\.\.)\n)?", shown, flags=re.M))), run.stdout, re.DOTALL
        ), run.stdout
    session = doctest.DocTestParser().get_doctest("".join(blocks(page, "pycon")), {}, page.name, None, 0)
    assert doctest.DocTestRunner().run(session).failed == 0


def test_each_rule_has_an_entry_whose_examples_hold():
    entries = re.findall(
        r"^## (CP\d+) (\S+)\n(.*?)(?=^## |\Z)", (ROOT / "docs/rules.md").read_text("utf-8"), re.M | re.S
    )
    assert {code: slug for code, slug, _ in entries} == {code: rule.slug for code, rule in RULES.items()}
    for code, _, text in entries:
        for kind, source in re.findall(r"^- (Example|Look-alike): `(.*)`", text, re.MULTILINE):
            found = {finding.code for finding in chatproof.scan_template(source) if finding.severity != "info"}
            assert code in found if kind == "Example" else not found, source


def test_the_public_names_are_the_documented_ones():
    text = (ROOT / "docs/python.md").read_text("utf-8")
    assert [
        name for name in chatproof.__all__ if not re.search(rf"`{name}\b", text) or not getattr(chatproof, name)
    ] == []
    assert set(re.findall(r"^\| `(\w+)[(`]", text, re.MULTILINE)) <= set(chatproof.__all__)
    assert set(re.findall(r" as (\w+)\n", (ROOT / "src/chatproof/__init__.py").read_text())) == set(chatproof.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
            f"{name}#{anchor}"
        )


def test_the_demo():
    run = subprocess.run([sys.executable, ROOT / "examples/demo.py"], check=True, capture_output=True, text=True)
    assert "high[CP001" in run.stdout and "exported:" in run.stdout and "the seal refuses" in run.stderr


def test_the_action_example(checkout, tmp_path):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    [step] = yaml.safe_load(blocks(ROOT / "docs/deployment.md", "yaml")[1])
    (tmp_path / "chatproof").symlink_to(sys.prefix)

    def run(**inputs):
        inputs = {name: entry["default"] for name, entry in action["inputs"].items()} | step.get("with", {}) | inputs
        variables = {name.upper(): value for name, value in inputs.items()}
        script = ["bash", "-eo", "pipefail", "-c", action["runs"]["steps"][-1]["run"]]
        return subprocess.run(script, env={**ENVIRONMENT, **variables, "RUNNER_TEMP": str(tmp_path)}).returncode

    chatproof.lock_source("examples/model", "chatproof.locks/", reviewed=True)
    assert run() == 0
    chatproof.lock_source("examples/model", "chatproof.lock.json", reviewed=True)
    assert run() == 0 and run(sources="examples/model\nexamples/tampered.jinja") == 1
    assert run(sources="$(touch ran)") == 2 and not Path("ran").exists()
    shutil.copy("examples/tampered.jinja", "examples/model/chat_template.jinja")
    assert run() == run(command="scan") == 1


def test_the_workflow_and_the_action_pass_actionlint(tmp_path):
    subprocess.run([program("actionlint")], cwd=ROOT, check=True)
    # actionlint reads only an action's metadata, so its steps are checked as a workflow's.
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    trigger = {"workflow_call": {"inputs": {name: {"type": "string"} for name in action["inputs"]}}}
    workflow = {"on": trigger, "jobs": {"action": {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}}}
    subprocess.run([program("actionlint"), write(tmp_path / "action.yml", yaml.safe_dump(workflow))], check=True)
