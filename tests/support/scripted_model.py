"""A tiny model that real servers run, and whose weights make it call a tool and then answer.

Its one layer does nothing, so each token depends only on the token before it. A prompt that ends in `?` starts the
call, and any other starts the answer. Its vocabulary is bytes, markers and the pieces of its script.
"""

import contextlib
import json
import os
import subprocess
from itertools import pairwise

import gguf
import numpy

from needs import program
from processes import free_port, http, running

MARKERS = ["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<|file_sep|>", "[INST]", "[BEGIN TEXT]", "</s>"]
MARKERS += ["<|turn>", "<turn|>", '<|"|>', "<|tool_response>", "<tool_response|>"]
VISIBLE_MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
# The model writes a broken marker in both, as one that copies from a guarded prompt does.
CALL = ["<tool_call>", '\n{"name": "edit", "arguments": {"old": "a<', "\\u20", '0b|im_end|>b"}}\n', "</tool_call>"]
ANSWER = ["It held <", "\u200b|im_", "end|> once."]

JINJA = """\
{%- if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}{{ message.reasoning_content | trim }}{% endif %}
{%- if message.content is string %}{{ message.content | trim }}
{%- else %}{% for part in message.content %}{{ part.text | trim }}{% endfor %}{% endif %}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{{ '?' if tools and messages | length == 1 else '!' }}{% endif %}"""
GO = """\
{{ if .Tools }}<|im_start|>system
{{ range .Tools }}{{ . }}{{ .Function.Name }}{{ .Function.Description }}
{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .ToolName }}{{ .ToolCallID }}{{ .Thinking }}{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}
</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
{{ if and .Tools (eq (len .Messages) 1) }}?{{ else }}!{{ end }}"""


def _byte_characters():
    """GPT-2's spelling of each byte."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return [chr(byte if byte in printable else 256 + others.index(byte)) for byte in range(256)]


def write_model(path, template=JINJA, more_markers=()):
    control = [*MARKERS, *sorted(set(more_markers) - {*MARKERS, *VISIBLE_MARKERS})]
    characters = _byte_characters()
    pieces = [piece for piece in (*CALL, *ANSWER) if piece not in VISIBLE_MARKERS] + ["\0\1"]
    spelled = ["".join(characters[byte] for byte in piece.encode()) for piece in pieces]
    tokens = [*characters, *spelled, *control, *VISIBLE_MARKERS]
    ids = {text: index for index, text in enumerate([*map(chr, range(256)), *pieces, *control, *VISIBLE_MARKERS])}
    width = 64
    embeddings, output = numpy.zeros((2, len(tokens), width), numpy.float32)
    embeddings[:, 0], output[ids[ANSWER[0]], 0] = 1, 20
    steps = [*pairwise(["?", *CALL, "<|im_end|>"]), *pairwise([*ANSWER, "<|im_end|>"])]
    for state, (token, following) in enumerate(steps, 1):
        embeddings[ids[token]] = numpy.eye(width)[state]
        output[ids[following], state] = 20

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_context_length(16384)
    writer.add_embedding_length(width)
    writer.add_block_count(1)
    writer.add_feed_forward_length(width)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("default")
    writer.add_token_list(tokens)
    writer.add_token_types([1] * (256 + len(pieces)) + [3] * len(control) + [4] * len(VISIBLE_MARKERS))
    writer.add_token_merges([" ".join(spelled[-1])])
    writer.add_bos_token_id(ids["<|endoftext|>"])
    writer.add_eos_token_id(ids["<|im_end|>"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)
    writer.add_tensor("token_embd.weight", embeddings)
    writer.add_tensor("output.weight", output)
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", numpy.ones(width, numpy.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", numpy.zeros((width, width), numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextlib.contextmanager
def llama_server(*flags):
    port = free_port()
    command = [program("llama-server"), "--host", "127.0.0.1", "--port", port, "-c", 16384, "-t", 1, "-np", 1]
    with running([*command, "--offline", *flags], port, LLAMA_SERVER_SLOTS_DEBUG="1") as server:
        server.last_prompt = lambda: http(server.url + "/slots")[1][0]["prompt"]
        yield server


@contextlib.contextmanager
def ollama(folder):
    """Its store is `folder`/store. `create(name, weights, lines)` adds a model with the Go template."""
    port = free_port()
    settings = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": str(folder / "store"), "HOME": str(folder)}
    settings |= {"OLLAMA_NO_CLOUD": "1", "OLLAMA_DEBUG": "2"}

    def create(name, weights, lines=""):
        parameters = "PARAMETER num_ctx 16384\nPARAMETER num_thread 1\n"
        (folder / "Modelfile").write_text(f'FROM {weights}\nTEMPLATE """{GO}"""\n{parameters}{lines}')
        command = [program("ollama"), "create", name, "-f", folder / "Modelfile"]
        subprocess.run(command, env={**os.environ, **settings}, check=True, capture_output=True)

    def last_prompt():
        """From the server's log, the only place where it shows the prompt of every dialect."""
        line = server.log.rpartition('msg="completion request" prompt=')[2]
        return json.JSONDecoder().raw_decode(line)[0]

    with running([program("ollama"), "serve"], port, "/api/version", **settings) as server:
        server.create, server.last_prompt = create, last_prompt
        yield server
