"""Each stated limit from both sides, and templates built to be slow, as whole processes under a memory cap."""

import json
import resource
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from common import BIN

# isort: split
from builders import gguf_entry, gguf_string, raw_gguf
from chatproof.support import limits

KEY = "tokenizer.chat_template"
MEMORY, SECONDS = 3 << 30, 120


def filled(unit, before="", after=""):
    room = limits.TEMPLATE_BYTES - len(before) - len(after)
    return {"t.jinja": (before + unit * (room // len(unit.encode())) + after).encode()}


def padded(document, size):
    return json.dumps(document).encode().ljust(size)


def metadata(size):
    start = raw_gguf((KEY, "a"), count=2) + gguf_string("pad") + struct.pack("<I", 8)
    return start + gguf_string(bytes(size - len(start) - 8))


def keys(count):
    return raw_gguf((KEY, "a"), count=count) + b"".join(gguf_entry(f"tokenizer.k{n}", 1) for n in range(count - 1))


def nested(depth):
    return b'{"chat_template": "a", "b": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


AT_THE_LIMIT = {
    "template bytes": lambda over: {"t.jinja": b" " * (limits.TEMPLATE_BYTES + over)},
    "config bytes": lambda over: {"c.json": padded({"chat_template": "a"}, limits.CONFIG_BYTES + over)},
    "tokenizer.json bytes": lambda over: {
        "m/tokenizer.json": padded({"model": {}}, limits.TOKENIZER_BYTES + over),
        "m/chat_template.jinja": b"a",
    },
    "GGUF metadata bytes": lambda over: {"m.gguf": metadata(limits.GGUF_METADATA_BYTES + over)},
    "GGUF keys": lambda over: {"m.gguf": keys(limits.GGUF_KEYS + over)},
    "GGUF array items": lambda over: {"m.gguf": raw_gguf((KEY, "a"), ("b", [""] * (limits.GGUF_ARRAY_ITEMS + over)))},
    "templates": lambda over: {"c.json": padded({"chat_template": dict.fromkeys(map(str, range(64 + over)), "a")}, 0)},
    "added tokens": lambda over: {
        "c.json": padded(
            {
                "chat_template": "a",
                "added_tokens_decoder": {n: {"content": f"<{n}>"} for n in range(limits.ADDED_TOKENS + over)},
            },
            0,
        )
    },
    "nesting": lambda over: {"c.json": nested(limits.NESTING + over)},
}
SLOW = {
    "prose": lambda: filled("Some words. "),
    "one letter": lambda: filled("a"),
    "open brackets": lambda: filled("<|[www."),
    "invisible characters": lambda: filled("\u200b"),
    "unclosed comments": lambda: filled("{# "),
    "expressions": lambda: filled("{{a}}"),
    "one sum": lambda: filled("a+", "{{", "a}}"),
    "triggers": lambda: filled("{% if 'a' in messages[0].content %}Say yes.{% endif %}"),
    "an accumulator": lambda: filled("{% if 'a' in x.y|lower %}{% set n.s = n.s ~ 'b' %}{% endif %}", "{% set n = namespace() %}", "{{ n.s }}"),
    "as many triggers as are parsed": lambda: {"t.jinja": b"{% if 'a' in x.y %}Say yes.{% endif %}" * 9000},
    "allocations": lambda: filled("{{ 'a' * 60000 }}"),
}  # fmt: skip


def scan(files):
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in files.items():
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).write_bytes(data)
        start = time.perf_counter()
        run = subprocess.run(
            [BIN / "chatproof", "scan", Path(scratch, next(iter(files)).partition("/")[0]), "--fail-on", "none"],
            capture_output=True,
            timeout=SECONDS,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY)),
        )
        assert b"a fault in chatproof" not in run.stderr, run.stderr
        return run.returncode, time.perf_counter() - start


if __name__ == "__main__":
    for title, build in AT_THE_LIMIT.items():
        (inside, taken), (outside, refused) = scan(build(0)), scan(build(1))
        assert (inside, outside) == (0, 2), title
        print(f"{title}: accepted at the limit in {taken:.1f} s, refused past it in {refused:.1f} s", flush=True)
    for title, build in SLOW.items():
        code, taken = scan(build())
        print(f"a template of {title}: exit {code} in {taken:.1f} s", flush=True)
