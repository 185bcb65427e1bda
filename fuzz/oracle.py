"""Looks for a template that the scan clears wrongly: python fuzz/oracle.py --seconds N --seed S.

Generates templates, renders those that get `triggers: none`, and prints each failure, shrunk. If CHATPROOF_CORPUS
is set, some are planted in its published templates. Other trials check the analysis's model of one value.
Exits with 1 if any failed.
"""

import argparse
import os
import random
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

from chatproof.model.surface import DEFAULT, Template
from chatproof.scan.scanner import Scanner
from chatproof.support.errors import InputError
from oracle_grammar import generate
from oracle_property import check
from oracle_values import check_value, generate_value, passes_gate

_ALLOWANCE = "CP019"
_CHAINS, _VALUES = 1 / 6, 1 / 3
_SECONDS_A_TRIAL = 30


class TooSlow(BaseException):
    """Not an Exception, so that it is not taken for a template's own error."""


class Trial(NamedTuple):
    cleared: bool = False
    rendered: bool = False
    failure: str | None = None


def scan(source):
    """Whether the template is cleared, and whether that took an allowance."""
    analysis = Scanner()(Template(DEFAULT, source, "template"))
    return analysis.triggers == "none", any(finding.code == _ALLOWANCE for finding in analysis.findings)


def trial(source, verdict=scan):
    try:
        is_cleared, has_allowances = verdict(source)
    except InputError:
        return Trial()
    except Exception as error:
        return _crashed(error)
    return Trial(True, *check(source, has_allowances)) if is_cleared else Trial()


def value_trial(source):
    try:
        return Trial(True, *check_value(source)) if passes_gate(source) else Trial()
    except InputError:
        return Trial()
    except Exception as error:
        return _crashed(error)


def _crashed(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return Trial(failure=f"the scan crashed at {Path(place.filename).name}:{place.lineno}: {error!r:.200}")


def _in_time(tried_by, source):
    """A generated template may take any time to render, but the scan must not."""

    def stop(*_):
        raise TooSlow

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(_SECONDS_A_TRIAL)
    try:
        return tried_by(source)
    except TooSlow as error:
        is_scanning = any("scan" in Path(frame.filename).parts for frame in traceback.extract_tb(error.__traceback__))
        return _crashed(error) if is_scanning else Trial()
    finally:
        signal.alarm(0)


def shrunk(generated, tried_by):
    def simpler(case):
        yield case._replace(before="", after="", host="")
        yield from (case._replace(tree=tree) for tree in case.tree.simplified())

    def still_fails(case):
        return len(case.source) < len(generated.source) and tried_by(case.source).failure

    while smaller := next(filter(still_fails, simpler(generated)), None):
        generated = smaller
    return generated


def published(corpus):
    paths = sorted([*Path(corpus, "templates").glob("*.jinja"), *Path(corpus, "recent").glob("*.jinja")])
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


def run(seed, goes_on, hosts=None, verdict=scan, report=print, chains=_CHAINS, values=0, is_timed=False):
    """Tries distinct templates for as long as `goes_on(counts)` is true, and returns the counts."""
    chance, tried, reported, crashes = random.Random(seed), set(), set(), set()
    counts = Counter(generated=0, cleared=0, rendered=0, failed=0, planted=0)
    while goes_on(counts):
        if values and chance.random() < values:
            generated, tried_by = generate_value(chance), value_trial
        else:
            generated, tried_by = generate(chance, hosts, chains), partial(trial, verdict=verdict)
        if (fingerprint := hash(generated.source)) in tried:
            continue
        tried.add(fingerprint)
        tried_by = partial(_in_time, tried_by) if is_timed else tried_by
        result = tried_by(generated.source)
        counts.update(generated=1, cleared=result.cleared, rendered=result.rendered, failed=bool(result.failure))
        counts.update(planted=bool(generated.host and result.rendered))
        if result.failure in (None, *crashes):
            continue
        if not result.cleared:
            crashes.add(result.failure)
        if (small := shrunk(generated, tried_by)).source not in reported:
            reported.add(small.source)
            planted = small._replace(before="", after="").source
            shown = f"{planted!r} at character {len(small.before)} of {small.host}" if small.host else small.source
            report(f"{shown}\n    {tried_by(small.source).failure or result.failure}")
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--chains", type=float, default=_CHAINS, help="the share of templates that repeat one step")
    parser.add_argument("--values", type=float, default=_VALUES, help="the share of trials that check one value")
    options = parser.parse_args()
    # A generated template can ask for any amount of memory. With a limit, it only fails to render.
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    warnings.simplefilter("ignore")
    sys.stdout.reconfigure(line_buffering=True)
    corpus, end = os.environ.get("CHATPROOF_CORPUS"), time.monotonic() + options.seconds
    hosts = published(corpus) if corpus else None
    shares = {"chains": options.chains, "values": options.values}
    counts = run(options.seed, lambda _: time.monotonic() < end, hosts, is_timed=True, **shares)
    summary = "generated {generated}, cleared {cleared}, rendered {rendered} ({planted} planted), failed {failed}"
    print(summary.format_map(counts))
    return bool(counts["failed"])


if __name__ == "__main__":
    sys.exit(main())
