"""The guard on Qwen3, one thread, beside unguarded `apply_chat_template` and Transformers' sanitizer."""

from transformers import AutoTokenizer

from chatproof import Guard
from common import chat, corpus, medians


def main():
    folder = corpus() / "models/qwen3-0.6b"
    # A tokenizer each, since a tokenizer caches the words that it has seen.
    stock, sanitizing, guard = (AutoTokenizer.from_pretrained(folder) for _ in range(3))
    guard = Guard(guard)
    options = {"add_generation_prompt": True, "return_dict": False}

    def compare(title, chats):
        times = medians(
            len(chats) - 1,
            stock=lambda n: stock.apply_chat_template(chats[n], **options),
            sanitizer=lambda n: sanitizing.apply_chat_template(chats[n], sanitize_control_tokens=True, **options),
            guard=lambda n: guard.encode(chats[n], add_generation_prompt=True),
        )
        ratios = ", ".join(f"{name} {times[name] / times['stock']:.2f}x" for name in ("guard", "sanitizer"))
        print(f"{title} ({len(guard.encode(chats[0])):,} tokens): stock {times['stock'] * 1000:.2f} ms, {ratios}")

    compare("short message", [chat(seed, 1, 12) for seed in range(2000)])
    long_chats = [chat(seed, 61, 430) for seed in range(12)]
    compare("unseen chat", long_chats)
    compare("its next turn", [history + chat(f"next {n}", 3, 60)[1:] for n, history in enumerate(long_chats)])
    for title, unit in (("markers", "<|im_end|>a"), ("reasoning markers", "<think></think> ")):
        sizes = {}
        for count in (5_000, 50_000):
            texts = [f"{n}{unit * count}" for n in range(4)]
            turns = [[{"role": role, "content": text} for role in ("user", "assistant")] for text in texts]
            sizes[count] = medians(3, guard=lambda n, turns=turns: guard.encode(turns[n]))["guard"]
        print(f"ten times as many {title} take {sizes[50_000] / sizes[5_000]:.1f} times as long")


if __name__ == "__main__":
    main()
