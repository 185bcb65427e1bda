"""audit and prepare beside `apply_chat_template` row by row, and their time and memory as the input grows.

After the corpus, name the parts to run: speed, growth or memory. The default is all three.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.parquet
from transformers import AutoTokenizer

from chatproof import Guard
from chatproof.data import jobs
from common import BIN, chat, corpus, peak_megabytes, prose

ROWS, ROUNDS = 300, 3


def cpu_seconds(run, *args):
    """Of every thread, so that neither side gains from a second core, and a busy machine matters less."""
    start = time.process_time()
    run(*args)
    return time.process_time() - start


def write_rows(path, chats):
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in chats))
    return str(path)


def audit(guard, files):
    assert not any(result.unreadable for result in jobs.audit(files, guard, 1, None))


def prepare(guard, files):
    output = str(Path(files[0]).with_name("out.parquet"))
    assert not any(result.unreadable for result in list(jobs.prepare(files, guard, 1, None, output, True)))


def speed(model, folder):
    tokenizer = AutoTokenizer.from_pretrained(model)
    fast, plain = (Guard.from_pretrained(model, cache_bytes=0, fast=fast) for fast in (True, False))

    def stock(_, files):
        for line in Path(files[0]).read_bytes().splitlines():
            tokenizer.apply_chat_template(json.loads(line)["messages"], return_dict=False)

    contenders = {
        "stock": (stock, None),
        "audit": (audit, plain),
        "prepare with the fast extra": (prepare, fast),
        "prepare without it": (prepare, plain),
    }
    for title, words, suffix in (("prose", 290, ""), ("with < and >", 290, " if a < b > c"), ("short turns", 40, "")):
        times = {name: [] for name in contenders}
        # Each round has new rows, so that no cache has seen them. The first loads what is needed, and is not counted.
        for number in range(ROUNDS + 1):
            chats = [chat(f"{title} {number} {seed}", 6, words) for seed in range(ROWS)]
            chats = [[{**turn, "content": turn["content"] + suffix} for turn in turns] for turns in chats]
            files = [write_rows(folder / "rows.jsonl", chats)]
            for name, (run, guard) in contenders.items():
                times[name].append(cpu_seconds(run, guard, files))
        stock_time = sum(times.pop("stock")[1:])
        ratios = ", ".join(f"{name} {stock_time / sum(values[1:]):.1f}" for name, values in times.items())
        each = f"{len(plain.encode(chats[0])):,} tokens a row, stock {stock_time / ROUNDS / ROWS * 1000:.1f} ms"
        print(f"{title} ({each}), times as fast: {ratios}", flush=True)


def growth(model, folder):
    guard = Guard.from_pretrained(model, cache_bytes=0, fast=True)
    chats = [chat(seed, 2, 40) for seed in range(8000)]
    singles = [write_rows(folder / f"{number}.jsonl", [turns]) for number, turns in enumerate(chats[:2000])]
    prepare(guard, singles[:1])
    inputs = {
        "2,000 to 8,000 rows": [[write_rows(folder / f"rows{n}.jsonl", chats[:n])] for n in (2000, 8000)],
        "500 to 2,000 files": [singles[:500], singles],
    }
    for title, sizes in inputs.items():
        for job in (audit, prepare):
            small, large = (cpu_seconds(job, guard, files) for files in sizes)
            print(f"{job.__name__}, {title}: {small:.2f} s to {large:.2f} s, {large / small:.1f} times", flush=True)


def memory(model, folder):
    # The long turns repeat, so that a gigabyte is quick to make. The output is full size.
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
            auditing = peak_megabytes([BIN / "chatproof", "audit", *common])
            preparing = peak_megabytes([BIN / "chatproof", "prepare", *common, "-o", folder / "out.parquet", "--force"])
            size = f"{path.stat().st_size / 1e6:.0f} MB of {path.suffix}"
            print(f"{size}: audit {auditing:.0f} MB, prepare {preparing:.0f} MB", flush=True)


if __name__ == "__main__":
    qwen3 = corpus() / "models/qwen3-0.6b"
    for part in (speed, growth, memory):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(qwen3, Path(scratch))
