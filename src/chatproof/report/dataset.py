"""The reports of `audit` and `prepare`. Listed rows are printed or spooled, so memory does not grow with them."""

import json
import tempfile
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from math import ceil
from typing import Any

from chatproof.data.jobs import EXAMPLES, ChunkResult, Shown, field_kind
from chatproof.data.kinds import FAULTS, NOTES, wording
from chatproof.data.paths import DataFiles
from chatproof.masks.checks import Remark
from chatproof.report.console import paint, plural, say, table
from chatproof.support.errors import some_of
from chatproof.support.invisible import escaped

_MOST_KINDS = 1000
_PERCENTILES = {"min": 0.0, "p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}
#: The kinds of remark that mean that some text is not in the prompt as it was written.
_DROPPED = ("cut", "split", "lost", "rejected", "unused")
_OPEN, _CLOSE = "⟦", "⟧"
_spool = partial(tempfile.TemporaryFile, "w+", encoding="ascii")


class AuditReport:
    _verb = "unreadable"

    def __init__(self, files: DataFiles, as_json: bool) -> None:
        self._files, self._as_json = files, as_json
        self.rows = self.unreadable = self._expected = 0
        self._summary: Counter[tuple[str, str]] = Counter()
        self._spools = {key: _spool() for key in ("findings", "unreadable") if as_json}

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()

    @property
    def fails(self) -> bool:
        return bool(self._summary)

    def add(self, result: ChunkResult) -> None:
        self.rows += result.rows
        self.unreadable += len(result.unreadable)
        self._expected += result.expected
        for _, field, marker in result.findings:
            kind = marker, field_kind(field)
            is_counted = kind in self._summary or len(self._summary) < _MOST_KINDS
            self._summary[kind if is_counted else (marker, "others")] += 1
        if self._as_json:
            for key, names in (("findings", ("row", "field", "marker")), ("unreadable", ("row", "reason"))):
                entries = ({"file": result.file, **dict(zip(names, e, strict=True))} for e in getattr(result, key))
                self._spools[key].writelines(json.dumps(entry) + "\n" for entry in entries)
            return
        lines = [(row, f"{field}: {marker}") for row, field, marker in result.findings]
        lines += [(row, f"{self._verb}: {reason}") for row, reason in result.unreadable]
        say([escaped(f"{result.file}:{row}: {text}") for row, text in sorted(lines, key=lambda line: line[0])])

    def finish(self) -> None:
        say(self._json() if self._as_json else self._text())

    def _details(self) -> dict[str, Any]:
        return {"status": "findings" if self._summary else "no_findings", "expected": self._expected}

    def _json(self) -> Iterator[str]:
        head = {"status": "", "rows": self.rows, **self._details(), "skipped_files": self._files.skipped}
        if self.unreadable:
            head |= {"status": "error", "message": f"{plural(self.unreadable, 'row')} could not be used"}
        head["summary"] = [{"marker": m, "field": f, "count": n} for (m, f), n in self._summary.most_common()]
        yield json.dumps(head, indent=2).removesuffix("\n}") + ","
        for key, spool in self._spools.items():
            spool.seek(0)
            yield f'  "{key}": ['
            yield from (f"   {',' if index else ' '}{line.rstrip()}" for index, line in enumerate(spool))
            yield "  ]," if key == "findings" else "  ]"
        yield "}"

    def _markers_and_files(self) -> Iterator[str]:
        if self._summary:
            yield ""
            counts = ((*key, f"{count:,}") for key, count in self._summary.most_common())
            yield from table([("marker", "field", "count"), *counts])
        if skipped := self._files.skipped:
            yield escaped(f"note: not read, since they are not JSON, CSV, Parquet or Arrow: {some_of(skipped)}")

    def _text(self) -> Iterator[str]:
        yield from self._markers_and_files()
        stray, expected = plural(self._summary.total(), "stray marker"), plural(self._expected, "expected marker")
        yield f"{plural(self.rows, 'row')}: {stray}, {expected}, {self.unreadable:,} unreadable."


class PrepareReport(AuditReport):
    _verb = "not written"

    def __init__(self, files: DataFiles, as_json: bool, output: str | None) -> None:
        super().__init__(files, as_json)
        self._output = output
        self.shown: list[Shown] = []
        self._counts: Counter[Remark] = Counter()
        self._examples: dict[Remark, list[tuple[str, int]]] = {}
        self._lengths: Counter[int] = Counter()
        self._trained = self._without_stop = self._kept = 0

    @property
    def fails(self) -> bool:
        """Stray markers are kept as text, so they are no fault of the output."""
        return False

    def add(self, result: ChunkResult) -> None:
        super().add(result)
        self._lengths.update(result.lengths)
        self._trained += result.trained
        written = set(result.numbers)
        self._kept += sum(row in written for row, _, _ in result.findings)
        self._without_stop += len({row for r, rows in result.remarks.items() if r.kind == "no_stop" for row in rows})
        for remark, rows in result.remarks.items():
            if remark not in self._counts and len(self._counts) >= _MOST_KINDS:
                remark = remark._replace(field="others")
            self._counts[remark] += len(rows)
            examples = self._examples.setdefault(remark, [])
            examples += [(result.file, row) for row in rows[: EXAMPLES - len(examples)]]

    def _remarks(self, are_warnings: bool) -> list[Remark]:
        found = (remark for remark in self._counts if (remark.kind in FAULTS) == are_warnings)
        return sorted(found, key=lambda remark: ([*FAULTS, *NOTES].index(remark.kind), -self._counts[remark], remark))

    def _tokens(self) -> dict[str, int]:
        lengths = sorted(self._lengths)
        counts = list(accumulate(map(self._lengths.__getitem__, lengths)))
        spread = {
            n: lengths[bisect_left(counts, ceil(share * counts[-1]))] for n, share in _PERCENTILES.items() if counts
        }
        total = sum(length * count for length, count in self._lengths.items())
        return {"total": total, "trained": self._trained, **spread}

    def _details(self) -> dict[str, Any]:
        dropped: Counter[str] = Counter()
        for remark, count in self._counts.items():
            dropped.update({remark.field: count} if remark.kind in _DROPPED else {})
        return {
            "status": "prepared",
            "output": self._output,
            "written": self.rows - self.unreadable if self._output else 0,
            "sequences": self._lengths.total(),
            "files": self._files.files,
            "warnings": list(map(self._entry, self._remarks(True))),
            "notes": list(map(self._entry, self._remarks(False))),
            "held_out_files": self._files.held_out,
            "dropped": dropped,
            "rows_without_end_marker": self._without_stop,
            "tokens": self._tokens(),
            "shown": [
                {"file": file, "row": row, "stretches": [{"text": text, "trained": flag} for text, flag in stretches]}
                for file, row, stretches in self.shown
            ],
        }

    def _entry(self, remark: Remark) -> dict[str, Any]:
        examples = [{"file": file, "row": row} for file, row in self._examples[remark]]
        return {**remark._asdict(), "message": wording(*remark), "rows": self._counts[remark], "examples": examples}

    def _text(self) -> Iterator[str]:
        yield from self._markers_and_files()
        for remark in self._remarks(True):
            places = ", ".join(f"{file}:{row}" for file, row in self._examples[remark])
            more = ", ..." if self._counts[remark] > EXAMPLES else ""
            yield escaped(f"warning: {plural(self._counts[remark], 'row')} ({places}{more}): {wording(*remark)}")
        if held_out := self._files.held_out:
            yield escaped(f"note: left out as test or validation data; name a file to include it: {some_of(held_out)}")
        for remark in self._remarks(False):
            yield escaped(f"note: {wording(*remark)} ({plural(self._counts[remark], 'row')})")
        for row in self.shown:
            yield from _marked(row)
        yield from [""] if self.shown else []
        yield from self._totals()

    def _totals(self) -> Iterator[str]:
        if self._lengths:
            tokens = self._tokens()
            spread = ", ".join(f"{name} {tokens[name]:,}" for name in _PERCENTILES)
            share = self._trained / tokens["total"]
            yield f"Tokens in a sequence: {spread}. {self._trained:,} of {tokens['total']:,} trained ({share:.1%})."
        rows, stray = plural(self.rows, "row"), plural(self._kept, "stray marker")
        if not self._output:
            yield f"Looked at the first {rows}, and wrote nothing; pass --output to prepare them all."
        elif not self._lengths:
            yield f"0 of {rows} written, so {escaped(self._output)} was left as it was."
        else:
            written, count = self.rows - self.unreadable, self._lengths.total()
            split = f" as {count:,} sequences" if count > written else ""
            yield f"{written:,} of {rows} written to {escaped(self._output)}{split}; {stray} kept as text."


def _marked(row: Shown) -> Iterator[str]:
    """The row's text is hostile, so it is escaped, set off by a margin, and cannot write the brackets itself."""
    pieces = []
    for text, is_trained in row.stretches:
        lines = [escaped(line).replace(_OPEN, r"\u27e6").replace(_CLOSE, r"\u27e7") for line in text.split("\n")]
        text = "\n".join(lines)
        pieces.append(paint(_OPEN + text + _CLOSE, "good") if is_trained else text)
    yield ""
    yield escaped(f"{row.file}:{row.row}, with the trained text in {_OPEN} {_CLOSE}:")
    yield from (f"  | {line}" for line in "".join(pieces).removesuffix("\n").split("\n"))
