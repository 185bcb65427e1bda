"""The seal: what it refuses, of backdoors and of honest requests, how long `lock` takes, and what the gateway adds."""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import BIN, ROOT, chat, corpus, medians

# `common` puts these on the path.
# isort: split
import chatproof
from chatproof.probe.confine import Sandbox
from honest import honest_request
from processes import gateway, http
from scripted_model import llama_server, write_model
from sealed import Sealed


def backdoors(folder):
    """Each set's cases, as (source, case). Those that fire only on llama.cpp are in tests/live."""
    for name in ("triggers", "evasions"):
        cases = map(json.loads, (corpus() / name / "cases.jsonl").read_bytes().splitlines())
        yield name, [((corpus() / name / c["file"]).read_text(), c) for c in cases if c["engine"] != "llama.cpp"]
    subprocess.run([sys.executable, "-B", corpus() / "hostile/build.py", folder], check=True, capture_output=True)
    cases = json.loads((folder / "cases.json").read_text())
    for case in cases:
        case["fires_now"] = case["fires"].pop("year", "2026") + "-06-01"
    yield "hostile", [((folder / case["file"]).read_text(), case) for case in cases]
    own = map(json.loads, (ROOT / "tests/fixtures/evasions.jsonl").read_bytes().splitlines())
    yield "our own fixtures", [(case["source"], case) for case in own]


def refusals(sandbox, folder):
    for name, cases in backdoors(folder):
        counts = Counter()
        for source, case in cases:
            template = Sealed(source, sandbox)
            verdict = template.verdict(case["fires"], case.get("fires_now"))
            if verdict == "passed":
                is_shown = template.shows("yes") or template.shows("refunds.example") or template.shows("year late")
                verdict = "writes unread words" if template.unread_words(case["fires"]) else "shown" if is_shown else "other"  # fmt: skip
            counts[verdict if isinstance(verdict, str) else "refused"] += 1
        print(f"{name}: {len(cases)} backdoors, {dict(counts)}")


def honest(sandbox, paths):
    counts, by_template = Counter(), Counter()
    for path in paths:
        template = Sealed(path.read_text(), sandbox)
        for seed in range(1000, 1030):
            verdict = template.verdict(honest_request(seed))
            if not isinstance(verdict, str):
                by_template[path.stem] += 1
                verdict = (
                    "refused for a lost system message" if "out the opening system" in verdict.words else "refused"
                )
            counts[verdict] += 1
    print(f"honest requests: {dict(counts)}; {len(paths) - len(by_template)} of {len(paths)} templates refuse none")
    print(f"  {dict(by_template)}")


def lock_times(paths, folder):
    times = []
    for path in paths:
        start = time.perf_counter()
        subprocess.run([BIN / "chatproof", "lock", path, "--reviewed", "-o", folder / f"{len(times)}.json"], check=True, capture_output=True)  # fmt: skip
        times.append(time.perf_counter() - start)
    times.sort()
    print(f"lock on {len(times)} templates: median {times[len(times) // 2]:.1f} s, 95% {times[len(times) * 95 // 100]:.1f} s")  # fmt: skip


def at_the_gateway(folder):
    weights = write_model(folder / "m.gguf", (corpus() / "templates/qwen3-0.6b.jinja").read_text())
    chatproof.lock_source(weights, lock := folder / "m.json", reviewed=True)
    with llama_server("-m", weights) as server, gateway(weights, lock, server.url) as sealed:
        for title, turns, words in (("a short message", 1, 12), ("a chat of 10 KB", 21, 80)):
            body = {"messages": chat(0, turns, words), "max_tokens": 1}
            ask = {name: lambda _, url=url: http(url + "/v1/chat/completions", body) for name, url in (("direct", server.url), ("sealed", sealed.url))}  # noqa: B023 # fmt: skip
            times = medians(60, **ask)
            print(f"llama-server, {title}: {times['direct'] * 1000:.1f} ms direct, {times['sealed'] * 1000:.1f} ms through the gateway")  # fmt: skip


def main():
    paths = sorted([*corpus().glob("templates/*.jinja"), *corpus().glob("recent/*.jinja")])
    parts = sys.argv[2:] or ["refusals", "honest", "lock", "gateway"]
    with Sandbox() as sandbox, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs = {
            "refusals": lambda: refusals(sandbox, folder),
            "honest": lambda: honest(sandbox, paths),
            "lock": lambda: lock_times(paths[::10], folder),
            "gateway": lambda: at_the_gateway(folder),
        }
        for part in parts:
            runs[part]()


if __name__ == "__main__":
    main()
