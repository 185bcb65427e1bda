"""Rendering a chat over HTTP in vLLM, with and without the plugin. Run it in the environment of scripts/test-vllm."""

import json
import sys
import tempfile
import urllib.request
from pathlib import Path

from common import ROOT, chat, corpus, medians

sys.path.insert(0, str(ROOT / "tests/live/vllm_plugin"))
from vllm_servers import qwen3_model, vllm

ONE_THREAD = {"FASTOKENS_BPE_THREADS": "1"}


def render(server, body):
    request = urllib.request.Request(
        f"{server.url}/v1/chat/completions/render", body, {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=120) as response:
        return response.read()


def compare(title, chats, stock, plugin):
    bodies = [json.dumps({"model": "m", "messages": messages}).encode() for messages in chats]
    times = medians(
        len(bodies) - 1, stock=lambda n: render(stock, bodies[n]), plugin=lambda n: render(plugin, bodies[n])
    )
    expected, found = (json.loads(render(server, bodies[0]))["token_ids"] for server in (stock, plugin))
    assert found == expected
    print(
        f"{title} ({len(found):,} tokens): vLLM {times['stock'] * 1000:.1f} ms, with the plugin {times['plugin'] / times['stock']:.2f}x"
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        model = qwen3_model(Path(folder, "model"), corpus())
        with vllm(model, **ONE_THREAD) as stock, vllm(model, "--tokenizer-mode", "chatproof", **ONE_THREAD) as plugin:
            compare("short message", [chat(seed, 1, 12) for seed in range(500)], stock, plugin)
            long_chats = [chat(seed, 61, 430) for seed in range(16)]
            compare("unseen chat", long_chats, stock, plugin)
            next_turns = [history + chat(f"next {n}", 3, 60)[1:] for n, history in enumerate(long_chats)]
            compare("its next turn", next_turns, stock, plugin)


if __name__ == "__main__":
    main()
