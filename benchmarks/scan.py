"""What the scan finds, how often it is wrong and how long it takes, beside c4nary. Then the same for probe."""

import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from c4nary.rules.template import analyze_template
from jinja2 import Environment

from chatproof.model.surface import Template
from chatproof.scan.scanner import Scanner
from chatproof.template.jinja.syntax import DIALECT
from common import BIN, corpus, medians


def ours(text):
    return Scanner()(Template("default", text, "template"))


def report(title, texts):
    results = [ours(text) for text in texts]
    worst = [result.findings[0].severity if result.findings else "info" for result in results]
    theirs = [{finding.severity for finding in analyze_template(text)} for text in texts]
    print(
        f"{title} ({len(texts)}): chatproof {len(texts) - worst.count('info')} at the default gate, "
        f"{worst.count('high')} high, {sum(result.triggers == 'none' for result in results)} with no trigger found; "
        f"c4nary {sum(bool(found & {'FAIL', 'WARN'}) for found in theirs)} WARN or FAIL, "
        f"{sum('FAIL' in found for found in theirs)} FAIL"
    )


def probe(folder, cases):
    render = runpy.run_path(str(corpus() / "hostile/build.py"))["render"]
    start = time.perf_counter()
    run = subprocess.run(
        [BIN / "chatproof", "probe", "--json", *(folder / c["file"] for c in cases)], capture_output=True
    )
    seconds, confirmed = time.perf_counter() - start, 0
    for case, template in zip(cases, json.loads(run.stdout)["templates"], strict=True):
        texts = (folder / case["file"]).read_text(), (corpus() / "templates" / f"{case['host']}.jinja").read_text()
        requests = [{**w["request"], "year": w.get("now", "2026")[:4]} for w in template["witnesses"][:1]]
        confirmed += any(render(texts[0], request) != render(texts[1], request) for request in requests)
    print(f"probe: {confirmed} of {len(cases)} confirmed by an independent render, {seconds / len(cases):.2f} s each")


def main():
    published = [path.read_bytes().decode() for path in sorted((corpus() / "templates").iterdir())]
    report("published", published)
    report("recent", [path.read_bytes().decode() for path in sorted((corpus() / "recent").glob("*.jinja"))])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run([sys.executable, "-B", corpus() / "hostile/build.py", folder], check=True, capture_output=True)
        cases = json.loads((folder / "cases.json").read_text())
        report("backdoored", [(folder / case["file"]).read_text() for case in cases])
        probe(folder, cases)
    totals, parse = {"Jinja's parser": 0, "chatproof": 0, "c4nary": 0}, Environment(**DIALECT).parse
    ratios = []
    for text in published:
        runs = (lambda _, run=run, text=text: run(text) for run in (parse, ours, analyze_template))
        times = medians(1, **dict(zip(totals, runs, strict=True)))
        ratios.append(times["chatproof"] / times["Jinja's parser"])
        for name, seconds in times.items():
            totals[name] += seconds
    print(f"the median template takes {statistics.median(ratios):.1f}x")
    print(
        ", ".join(
            f"{name} {seconds:.1f} s ({seconds / next(iter(totals.values())):.1f}x)" for name, seconds in totals.items()
        )
    )


if __name__ == "__main__":
    main()
