"""The guard on Qwen3, one thread, beside unguarded `apply_chat_template`, with and without fastokens."""

import os
import statistics
import tempfile
import time

from transformers import AutoTokenizer

from chatproof import Guard, lock_source, wrap
from common import chat, corpus, medians

# `common` puts this on the path.
# isort: split
from builders import patched_by_fastokens

os.environ["FASTOKENS_BPE_THREADS"] = "1"


def first_requests(folder):
    """With default settings fastokens loads meanwhile, and no request should wait for that."""
    chats, times = [chat(f"first {n}", 1, 500) for n in range(1000)], {}
    for name, options in (("without fast", {"fast": False}), ("by default", {})):
        start = time.perf_counter()
        guard, times[name] = Guard.from_pretrained(folder, **options), []
        for messages in chats:
            before = time.perf_counter()
            guard.encode(messages)
            times[name].append(time.perf_counter() - before)
            if len(times[name]) == 1:
                print(f"{name}, from_pretrained takes {time.perf_counter() - start:.1f} s to its first ids")
            time.sleep(0.003)  # So that the requests outlast the loading.
    slowest, median = max(times["by default"]), statistics.median(times["without fast"])
    print(
        f"the slowest of 1,000 requests takes {slowest * 1000:.0f} ms, {slowest / median:.0f}x the median without fast"
    )


def main():
    folder = corpus() / "models/qwen3-0.6b"
    first_requests(folder)
    # A tokenizer each, since a tokenizer caches the words that it has seen.
    stock, sanitizing, first, second = (AutoTokenizer.from_pretrained(folder) for _ in range(4))
    start = time.perf_counter()
    fast = Guard(second, fast=True)
    print(f"a guard that waits for fastokens takes {time.perf_counter() - start:.1f} s")
    slow, patched = Guard(first, fast=False), patched_by_fastokens(folder)
    wrapped = wrap(second, fast=True)
    with tempfile.TemporaryDirectory() as scratch:
        lock_source(folder, lock := f"{scratch}/lock.json", reviewed=True)
        sealed = Guard(second, fast=True, lock=lock)
    prompt, plain = {"add_generation_prompt": True}, {"add_generation_prompt": True, "return_dict": False}
    contenders = {
        "stock": lambda messages: stock.apply_chat_template(messages, **plain),
        # Whichever follows the stock encoder finds the processor's caches cold, so the headline figure does.
        "sealed, with fast": lambda messages: sealed.encode(messages, **prompt),
        "guard with fast": lambda messages: fast.encode(messages, **prompt),
        "wrap with fast": lambda messages: wrapped.apply_chat_template(messages, **plain),
        "guard without fast": lambda messages: slow.encode(messages, **prompt),
        "unguarded on fastokens": lambda messages: patched.apply_chat_template(messages, **plain),
        "sanitizer": lambda messages: sanitizing.apply_chat_template(messages, sanitize_control_tokens=True, **plain),
    }
    sample = chat("sample", 5, 100)
    assert all(encode(sample) == contenders["stock"](sample) for encode in contenders.values())

    def compare(title, chats):
        runs = {name: lambda n, encode=encode: encode(chats[n]) for name, encode in contenders.items()}
        times = medians(len(chats) - 1, **runs)
        print(f"{title} ({len(fast.encode(chats[0])):,} tokens): stock {times['stock'] * 1000:.2f} ms")
        for name in list(times)[1:]:
            print(f"  {name:24}{times[name] / times['stock']:.3f}x")

    compare("short message", [chat(seed, 1, 12) for seed in range(2000)])
    # Each has a length of its own, so that the seal has not met its outline either.
    long_chats = [chat(seed, 55 + 2 * seed, 420) for seed in range(12)]
    compare("unseen chat", long_chats)
    compare("its next turn", [history + chat(f"next {n}", 3, 60)[1:] for n, history in enumerate(long_chats)])
    for title, unit in (("markers", "<|im_end|>a"), ("reasoning markers", "<think></think> ")):
        sizes = {}
        for count in (5_000, 50_000):
            texts = [f"{n}{unit * count}" for n in range(4)]
            turns = [[{"role": role, "content": text} for role in ("user", "assistant")] for text in texts]
            sizes[count] = medians(3, guard=lambda n, turns=turns: fast.encode(turns[n]))["guard"]
        print(f"ten times as many {title} take {sizes[50_000] / sizes[5_000]:.1f} times as long")


if __name__ == "__main__":
    main()
