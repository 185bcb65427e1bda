"""How long `chatproof review` takes on published templates, from start to exit, beside `chatproof probe`.

Takes every fifth template. A second argument sets another step, and 1 takes them all.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from common import BIN, corpus

TARGET_SECONDS = 3


def seconds(command, template, folder):
    """On the clock, and of processor time with the confined process's included."""
    start, before = time.perf_counter(), os.times()
    run = subprocess.run([BIN / "chatproof", command, template], cwd=folder, capture_output=True)
    assert run.returncode in (0, 1) or command == "probe", run.stderr
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - start, used


templates = sorted((corpus() / "templates").iterdir())[:: int(sys.argv[2]) if sys.argv[2:] else 5]
times = {"review": [], "probe": []}
with tempfile.TemporaryDirectory() as folder:  # An empty folder, so that there is no lock to compare with.
    for template in templates:
        for command, found in times.items():
            found.append(seconds(command, template, folder))
for command, found in times.items():
    for kind, values in zip(("elapsed", "processor"), zip(*found, strict=True), strict=True):
        quick = sum(value < TARGET_SECONDS for value in values)
        print(
            f"{command}, {kind}: median {statistics.median(values):.2f} s, "
            f"95th percentile {statistics.quantiles(values, n=20, method='inclusive')[-1]:.2f} s, "
            f"slowest {max(values):.2f} s; {quick} of {len(values)} under {TARGET_SECONDS} s"
        )
