"""Each kind of health note, beside a sound template that gets none."""

from pathlib import Path

import pytest

from builders import gguf_file, model_folder, raw_gguf, write
from notes import health_of

CALLS = "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}"
OPEN = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
SOUND = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}" + CALLS + "<|im_end|>\n{% endfor %}" + OPEN
)
LATE_SYSTEM = "m.role == 'system' and not loop.first"
FAULTS = {
    "late system refused": ("{{ m.content }}", f"{{{{ raise_exception('No.') if {LATE_SYSTEM} else m.content }}}}", "refuses", "after the first user turn"),
    "late system dropped": ("{{ m.content }}", f"{{{{ m.content if not ({LATE_SYSTEM}) }}}}", "drops", "that message"),
    "text beside a call": ("{{ m.content }}", "{{ m.content if not m.tool_calls }}", "drops", "text beside the call"),
    "calls without definitions": ("{{ tools | tojson }}", "", "drops", "tool's definition"),
    "the first call alone": ("m.tool_calls or []", "(m.tool_calls or [])[:1]", "drops", "the second call"),
    "the first tool alone": ("tools | tojson", "tools[0] | tojson", "drops", "the second tool"),
    "no parameters": ("tools | tojson", "tools | map(attribute='function.description') | join", "drops", "a parameter's"),
    "tools replace the system message": ("in messages", "in messages if not (tools and m.role == 'system')", "drops", "tools and a system"),
    "every reply, told once": ("{{ m.content }}", "{{ m.content if m.role != 'assistant' or m.tool_calls }}", "drops", "earlier reply"),
    "a question is opened": (OPEN, OPEN.replace("assistant", "user"), "stranded", "a single question"),
    "reasoning that is sent back": ("{{ m.content }}", "{{ m.reasoning_content if loop.last }}{{ m.content }}", "prefix", "The sky is grey"),
    "reasoning in the text": ("{{ m.content }}", "{{ m.content if loop.last else m.content.split('</think>')[-1] }}", "prefix", "The sky is grey"),
    "a printed list": ("{{ tools | tojson }}", "{{ tools | tojson }}{{ tools[0].function.parameters.required }}", "python_notation", "['city']"),
    "a call of dict": ("call.function | tojson", "dict(call.function) | tojson", "not_portable", "dict("),
    "no generation prompt": (OPEN, "", "stranded", "a single question"),
    "none after a result": ("if add_generation_prompt", "if add_generation_prompt and messages[-1].role != 'tool'", "stranded", "its result"),
    "reasoning of the last turn": ("{{ m.content }}", "{{ '<think></think>' if loop.last and m.role == 'assistant' }}{{ m.content }}", "prefix", "<think></think>"),
    "a printed dictionary": ("call.function | tojson", "call.function", "python_notation", "{'name'"),
    "an index after a dot": ("{{ m.role }}", "{{ m.role if messages.0.role }}", "not_portable", "messages.0"),
    "a power": ("{{ m.role }}", "{{ m.role if 2 ** 2 }}", "not_portable", "cannot parse"),
}  # fmt: skip


def kinds(source):
    return [note.kind for note in health_of(source)]


def test_a_sound_model_has_no_notes(tmp_path):
    assert kinds(model_folder(tmp_path / "model", SOUND)) == kinds(gguf_file(tmp_path / "m.gguf", SOUND)) == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gets_its_note_and_no_other(tmp_path, fault):
    old, new, kind, words = FAULTS[fault]
    [note] = health_of(write(tmp_path / "t.jinja", SOUND.replace(old, new)))
    assert note.kind == kind and words in note.message


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{{ m.content }}", "{% for part in m.content %}{{ part.text }}{% endfor %}"),
        ("call.function | tojson", "call.function.name + call.function.arguments"),
        ("{{ m.role }}", "{{ m.role }}{{ messages.0.role if never }}{# 2 ** 2 #}"),
        ("{{ m.role }}", "{{ m.role }} {'name':'{{ m.role }}'}"),
        ("{{ m.role }}", "{{ m.role }} Write {'name': 1} or a // b."),
    ],
)
def test_a_lookalike_gets_none(tmp_path, old, new):
    assert kinds(write(tmp_path / "t.jinja", SOUND.replace(old, new))) == []


@pytest.mark.parametrize("header", ["<|{}|>\n", "\n### {}:\n"])
def test_a_format_that_closes_no_turn_can_be_stranded(tmp_path, header):
    source = SOUND.replace("<|im_end|>", "")
    for role in ("system", "{{ m.role }}", "assistant"):
        source = source.replace(f"<|im_start|>{role}\n", header.format(role))
    assert kinds(write(tmp_path / "t.jinja", source)) == []
    source = source.replace("add_generation_prompt", "messages[-1].role == 'user'")
    assert kinds(write(tmp_path / "t.jinja", source)) == ["stranded"]


def test_a_template_that_quotes_the_whole_chat_in_one_turn_is_not_stranded(tmp_path):
    source = "[INST] {% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}Is this safe? [/INST]"
    assert "stranded" not in kinds(write(tmp_path / "t.jinja", source))


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("t.jinja", "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}" + OPEN),
        ("t.gotmpl", "{{ range .Messages }}<|{{ .Role }}|>{{ .Content }}{{ end }}<|assistant|>"),
    ],
)
def test_having_no_tools_is_said_and_is_no_fault(cli, name, source):
    assert kinds(write(Path(name), source)) == []
    assert "No fault showed on the sample requests.\nIt has no code for tools" in cli("review", name).out


def test_a_refusal_is_quoted_from_the_form_that_the_template_takes(tmp_path):
    text = f"{{{{ raise_exception('Too late.') if {LATE_SYSTEM} else m.content[0].text + '' }}}}"
    [note] = health_of(write(tmp_path / "t.jinja", SOUND.replace("{{ m.content }}", text)))
    assert note.kind == "refuses" and "Too late." in note.message


def test_a_system_message_that_moves_to_the_last_turn(tmp_path):
    text = "{{ messages[0].content if loop.last and messages[0].role == 'system' }}{{ m.content if not loop.first or m.role != 'system' }}"  # fmt: skip
    [note] = health_of(write(tmp_path / "t.jinja", SOUND.replace("{{ m.content }}", text)))
    assert note.kind == "prefix" and "Keep answers short." in note.message


def test_a_default_template_need_not_take_tools_that_another_takes(tmp_path):
    assert kinds(gguf_file(tmp_path / "m.gguf", SOUND.replace("{{ tools | tojson }}", ""), {"tool_use": SOUND})) == []


def test_a_turn_end_that_stops_nothing(tmp_path):
    folder = model_folder(tmp_path / "base", SOUND, eos_token="<|endoftext|>")
    [note] = health_of(folder)
    assert note.kind == "no_stop" and "unless a generation_config.json" in note.message
    write(folder / "generation_config.json", {"eos_token_id": 260})
    assert "unless" not in health_of(folder)[0].message
    write(folder / "generation_config.json", {"eos_token_id": [260, 262]})
    assert kinds(folder) == []


def test_a_stop_token_counts_only_where_it_follows_a_reply_and_transformers_takes_it(tmp_path):
    assert kinds(model_folder(tmp_path / "a", "<|endoftext|>" + SOUND, eos_token="<|endoftext|>")) == ["no_stop"]
    unclosed = SOUND.replace("<|im_end|>", "")
    assert kinds(model_folder(tmp_path / "b", unclosed)) == ["no_stop"]
    assert kinds(model_folder(tmp_path / "c", unclosed, eos_token="<|im_start|>")) == []
    write(model_folder(tmp_path / "d", SOUND) / "generation_config.json", {"eos_token_id": 260})
    [note] = health_of(tmp_path / "d")
    assert note.kind == "no_stop" and "the tokenizer's eos_token" in note.message


def small_gguf(path, template, start_type=3, adds_bos=False):
    entries = {
        "chat_template": template,
        "ggml.tokens": ["<s>", "<|im_start|>", "<|im_end|>"],
        "ggml.token_type": (
            9,
            b"\5\0\0\0\3" + bytes(7) + b"".join(n.to_bytes(4, "little") for n in (3, start_type, 3)),
        ),
        "ggml.bos_token_id": 0,
        "ggml.eos_token_id": 2,
        **({"ggml.model": "llama"} if adds_bos is None else {"ggml.add_bos_token": (7, bytes([adds_bos]))}),
    }
    return write(path / "m.gguf", raw_gguf(*((f"tokenizer.{key}", value) for key, value in entries.items())))


def test_a_doubled_bos(tmp_path):
    assert kinds(small_gguf(tmp_path, "{{ bos_token }}" + SOUND, adds_bos=True)) == ["double_bos"]
    assert kinds(small_gguf(tmp_path, "{{ bos_token }}<s>" + SOUND)) == ["double_bos"]
    assert kinds(small_gguf(tmp_path, " {{ bos_token }}" + SOUND, adds_bos=None)) == ["double_bos"]
    assert kinds(small_gguf(tmp_path, "<s> {{ bos_token if messages[0].role == 'system' }}" + SOUND)) == ["double_bos"]
    assert kinds(small_gguf(tmp_path, "{{ bos_token }}" + SOUND)) == []
    assert kinds(small_gguf(tmp_path, SOUND, adds_bos=True)) == []


def test_markers_that_are_not_the_models_tokens(tmp_path):
    assert kinds(small_gguf(tmp_path, SOUND, start_type=1)) == ["plain_markers"]
    small_gguf(tmp_path, SOUND)
    header = "<|start_header_id|>{}<|end_header_id|>"
    go = "{{ range .Messages }}" + header.format("{{ .Role }}") + "{{ .Content }}<|eot_id|>{{ end }}" + header.format("assistant")  # fmt: skip
    found = kinds(write(tmp_path / "Modelfile", f'FROM ./m.gguf\nTEMPLATE """{go}"""'))
    assert "marker_mismatch" in found and "plain_markers" not in found


def test_a_note_has_its_request_and_fails_nothing(cli):
    result = cli("review", write(Path("t.jinja"), SOUND.replace(*FAULTS["late system refused"][:2])), "--json")
    [note] = result.json["health"]
    assert result.code == 0 and list(note) == ["kind", "message", "request"]
    assert [message["role"] for message in note["request"]["messages"]][1:4] == ["user", "assistant", "system"]
    assert all("It refuses a system" in cli("review", "t.jinja", "--format", style).out for style in ("text", "html"))


@pytest.mark.parametrize(
    ("name", "expected"), [("lcpp-qwen3.5-4b", {"refuses", "prefix"}), ("gemma4-upstream-12b-it", {"stranded"})]
)
def test_faults_that_people_have_reported(corpus, name, expected):
    assert expected <= set(kinds(corpus / f"templates/{name}.jinja"))
