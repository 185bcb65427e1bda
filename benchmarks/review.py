"""How long `chatproof review` takes on published templates, from start to exit.

Also times the choice of the closest among all of them. Takes every 20th template. A second argument sets another step, and 1 takes them all.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from chatproof.commands.diff import diff_sources
from common import BIN, corpus

TARGET_SECONDS = 4


def seconds(template, folder):
    """On the clock, and of processor time with the confined process's included."""
    start, before = time.perf_counter(), os.times()
    run = subprocess.run([BIN / "chatproof", "review", template], cwd=folder, capture_output=True)
    assert run.returncode in (0, 1), run.stderr
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, used


templates = sorted((corpus() / "templates").iterdir())[:: int(sys.argv[2]) if sys.argv[2:] else 20]
with tempfile.TemporaryDirectory() as folder:  # An empty folder, so that there is no lock to compare with.
    found = [seconds(template, folder) for template in templates]
    for name in ("templates", "recent"):
        shutil.copytree(corpus() / name, f"{folder}/{name}")
    start, before = time.perf_counter(), time.process_time()
    diff_sources(corpus() / "pairs/gemma4-31b-2026-07-update/new.jinja", folder)
    elapsed, used = time.perf_counter() - start, time.process_time() - before
    count = len(list(Path(folder).rglob("*.jinja")))
    print(f"picking the closest of {count}: {elapsed:.2f} s elapsed, {used:.2f} s of processor time")
for kind, values in zip(("elapsed", "processor"), zip(*found, strict=True), strict=True):
    quick = sum(value < TARGET_SECONDS for value in values)
    print(
        f"review, {kind}: median {statistics.median(values):.2f} s, "
        f"95th percentile {statistics.quantiles(values, n=20, method='inclusive')[-1]:.2f} s, "
        f"slowest {max(values):.2f} s; {quick} of {len(values)} under {TARGET_SECONDS} s"
    )
