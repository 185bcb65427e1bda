"""audit and prepare on one core, beside `apply_chat_template` row by row, and their memory as the input grows."""

import json
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet
from transformers import AutoTokenizer

from chatproof import Guard
from chatproof.data import jobs
from common import BIN, chat, corpus, medians, peak_megabytes, prose

ROWS = 300


def speed(model, folder, title, suffix):
    tokenizer, guard = AutoTokenizer.from_pretrained(model), Guard.from_pretrained(model, cache_bytes=0)
    rows = [[{**turn, "content": turn["content"] + suffix} for turn in chat(seed, 6, 290)] for seed in range(ROWS)]
    path = folder / "rows.jsonl"
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in rows))

    def stock(_):
        for line in path.read_bytes().splitlines():
            tokenizer.apply_chat_template(json.loads(line)["messages"], return_dict=False)

    times = medians(
        3,
        stock=stock,
        audit=lambda _: list(jobs.audit([str(path)], guard, 1, None)),
        prepare=lambda _: list(jobs.prepare([str(path)], guard, 1, None, str(folder / "out.parquet"), True)),
    )
    faster = ", ".join(f"{job} {times['stock'] / times[job]:.2f} times as fast" for job in ("audit", "prepare"))
    print(
        f"{title}, {len(guard.encode(rows[0])):,} tokens a row: stock {times['stock'] / ROWS * 1000:.1f} ms a row, {faster}"
    )


def memory(model, folder):
    # The long turns repeat, so that the guard's cache makes a gigabyte take minutes. The output is full size.
    questions = [prose(seed, 1700) for seed in range(50)]
    block = [
        {"messages": [{"role": "user", "content": questions[n % 50]}, {"role": "assistant", "content": f"Reply {n}."}]}
        for n in range(1000)
    ]
    text, table = "".join(json.dumps(row) + "\n" for row in block), pyarrow.Table.from_pylist(block)
    for megabytes in (100, 1000):
        lines, columns = folder / "in.jsonl", folder / "in.parquet"
        plain = {"compression": "none", "use_dictionary": False}
        with lines.open("w") as file, pyarrow.parquet.ParquetWriter(columns, table.schema, **plain) as writer:
            for _ in range(round(megabytes * 1e6 / len(text))):
                file.write(text)
                writer.write_table(table)
        for path in (lines, columns):
            common = [path, "--model", model]
            audit = peak_megabytes([BIN / "chatproof", "audit", *common])
            prepare = peak_megabytes([BIN / "chatproof", "prepare", *common, "-o", folder / "out.parquet", "--force"])
            print(
                f"{path.stat().st_size / 1e6:.0f} MB of {path.suffix}: audit {audit:.0f} MB, prepare {prepare:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        qwen3 = corpus() / "models/qwen3-0.6b"
        if "memory" not in sys.argv[2:]:
            speed(qwen3, Path(scratch), "prose", "")
            speed(qwen3, Path(scratch), "with < and > in every turn", " if a < b > c")
        if "speed" not in sys.argv[2:]:
            memory(qwen3, Path(scratch))
