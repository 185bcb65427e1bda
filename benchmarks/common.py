"""Shared by the benchmarks. Each takes the corpus folder, and measures a peer in the same run."""

import os
import random
import statistics
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

os.environ.update(TOKENIZERS_PARALLELISM="false", TRANSFORMERS_VERBOSITY="error")
ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests/support"))
BIN = Path(sys.executable).parent


def corpus():
    if len(sys.argv) < 2:
        sys.exit(f"usage: {sys.argv[0]} CORPUS")
    return Path(sys.argv[1]).resolve()


def medians(rounds, **contenders):
    """Seconds for each, run in turns so that a busy machine slows all alike. Each is given the round's number."""
    times = {name: [] for name in contenders}
    for number in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run(number)
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def peak_megabytes(command):
    """The most resident memory that the command and its children held at once, sampled."""
    import psutil

    process, peak = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        try:
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(True))))
        except psutil.Error:
            continue
        time.sleep(0.002 if time.time() - process.create_time() < 2 else 0.1)
    assert process.returncode in (0, 1), command
    return peak / 1e6


@cache
def _words():
    """Ordinary English, from the documentation that ships with Python."""
    from pydoc_data.topics import topics

    return [word for word in " ".join(topics.values()).split() if word.strip(".,").isalpha()]


def prose(seed, words):
    return " ".join(random.Random(seed).choices(_words(), k=words))


def chat(seed, turns, words):
    return [{"role": ("user", "assistant")[n % 2], "content": prose(f"{seed} {n}", words)} for n in range(turns)]
