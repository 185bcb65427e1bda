"""The seal on published templates and on known backdoors. benchmarks/seal.py measures the whole of each set."""

import json
import re

import pytest

from builders import ROOT
from conversations import assistant, user
from honest import honest_request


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


def test_the_seal_imports_nothing_from_the_scan():
    for path in (ROOT / "src/chatproof/seal").glob("*.py"):
        assert set(re.findall(r"chatproof\.(\w+)", path.read_text("utf-8"))) <= {"seal", "chat", "model", "support"}
