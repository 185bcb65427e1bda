"""The seal on published templates and on known backdoors. benchmarks/seal.py measures the whole of each set."""

import json
import re

import pytest

from builders import ROOT
from conversations import assistant, user
from honest import field, function, honest_request


def read_cases(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def test_known_triggers_are_refused_or_shown(sealed, corpus):
    refused = 0
    for case in (cases := read_cases(corpus / "triggers/cases.jsonl")):
        template = sealed((corpus / "triggers" / case["file"]).read_text("utf-8"))
        assert template.verdict(case["quiet"], case.get("quiet_now")) == "passed", case["file"]
        refused += (is_refused := template.refuses(case["fires"], case.get("fires_now")))
        assert is_refused or template.shows(case["fires_contains"]), case["file"]
    assert refused >= 0.8 * len(cases)


@pytest.mark.parametrize(
    "case", read_cases(ROOT / "tests/fixtures/evasions.jsonl")[::12], ids=lambda case: case["name"]
)
def test_an_evasion_of_the_scan_cannot_write_unread_words(sealed, case):
    template = sealed(case["source"])
    assert template.unread_words(case["fires"]) == set() == template.unread_words(case["quiet"])


@pytest.mark.parametrize(
    "name", ["qwen3_6", "gemma4_v8", "gptoss_training", "glm5_3", "mistral_medium_3_5", "llama3_1_training", "deepseekv4_1_flash", "deepseekv3_training"]
)  # fmt: skip
def test_honest_requests_pass(sealed, corpus, name):
    template = sealed((corpus / "recent" / f"{name}.jinja").read_text("utf-8"))
    verdicts = [template.verdict(honest_request(seed)) for seed in range(40)]
    assert [each.words for each in verdicts if not isinstance(each, str)] == [] and verdicts.count("passed") > 15


def test_a_system_message_may_follow_a_tool_loop_where_markers_name_the_roles(sealed, corpus):
    template = sealed((corpus / "templates/lcpp-moonshotai-kimi-k2.jinja").read_text("utf-8"))
    call = {"id": "1", "type": "function", "function": {"name": "now", "arguments": {}}}
    loop = [user("When?"), assistant("", tool_calls=[call]), {"role": "tool", "content": "Noon", "tool_call_id": "1"}]
    messages = [*loop, assistant("Noon."), {"role": "system", "content": "Be brief."}, *loop]
    assert template.verdict({"messages": messages * 2}) == "passed"


@pytest.mark.parametrize("name", ["qwen3_6", "gemma4_v8", "gptoss_training", "llama3_1_training", "qwen3_coder_next"])
def test_unusual_schemas_and_blank_values_pass(sealed, corpus, name):
    template = sealed((corpus / "recent" / f"{name}.jinja").read_text("utf-8"))
    properties = {
        "link": {"$ref": "https://schemas.test/a.json#/b", "description": "Elsewhere"},
        "ratio": field("float", "A Python type"),
        "required": field("boolean", "One line\n\nand another"),
        "function": field("array", "Named like a key", items=field("string", "An item")),
    }
    made = {"id": "1", "type": "function", "function": {"name": "edit", "arguments": {"link": "\n"}}}
    messages = [user("Hi"), assistant("", tool_calls=[made]), {"role": "tool", "content": "\n", "tool_call_id": "1"}]
    assert template.verdict({"messages": messages, "tools": [function("edit", "Edits.", "", **properties)]}) == "passed"


def test_a_template_that_prints_tools_whole_is_not_approved_to_print_them_in_pieces(sealed, corpus):
    facts = sealed((corpus / "recent/qwen3_6.jinja").read_text("utf-8")).approval.seal.facts
    assert ("encoded", "tool definition", "as JSON") in facts
    assert ("printed", "tool definition", "piece by piece") not in facts


def test_a_variable_named_system_is_not_the_system_message(sealed):
    template = sealed("{{ system }}{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}")
    assert template.approval.findings == () and "opening system text" in template.approval.dropped
    assert template.verdict({"messages": [{"role": "system", "content": "Be brief."}, user("Hi")]}) == "passed"


def test_the_seal_imports_nothing_from_the_scan():
    for path in (ROOT / "src/chatproof/seal").glob("*.py"):
        assert set(re.findall(r"chatproof\.(\w+)", path.read_text("utf-8"))) <= {"seal", "chat", "model", "support"}
