"""The report of `audit` and `prepare`. Rows are listed as they come, so memory does not grow with them."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

from chatproof.data.jobs import ChunkResult, field_kind
from chatproof.report.console import plural, say, table
from chatproof.support.invisible import escaped

_MOST_KINDS = 1000


class DatasetReport:
    def __init__(self, job: str, as_json: bool, output: str | None) -> None:
        self._job, self._output = job, output
        self.rows = self.unreadable = self._expected = self._without_end = 0
        self._summary: Counter[tuple[str, str]] = Counter()
        self._dropped: Counter[str] = Counter()
        self._spools: dict[str, IO[str]] = {}
        self._files = ExitStack()
        for key in ("findings", "unreadable") if as_json else ():
            self._spools[key] = self._files.enter_context(tempfile.TemporaryFile("w+", encoding="ascii"))  # noqa: SIM115

    def __enter__(self) -> "DatasetReport":
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    @property
    def fails(self) -> bool:
        """`prepare` keeps stray markers as text, so they are no fault of its output."""
        return self._job == "audit" and bool(self._summary)

    def add(self, result: ChunkResult) -> None:
        self.rows += result.rows
        self.unreadable += len(result.unreadable)
        self._expected += result.expected
        self._without_end += result.without_end_marker
        for _, field, marker in result.findings:
            kind = marker, field_kind(field)
            self._summary[
                kind if kind in self._summary or len(self._summary) < _MOST_KINDS else (marker, "others")
            ] += 1
        for field, count in result.dropped.items():
            self._dropped[field if field in self._dropped or len(self._dropped) < _MOST_KINDS else "others"] += count
        if self._spools:
            for key, names in (("findings", ("row", "field", "marker")), ("unreadable", ("row", "reason"))):
                entries = (
                    {"file": result.file, **dict(zip(names, entry, strict=True))} for entry in getattr(result, key)
                )
                self._spools[key].writelines(json.dumps(entry) + "\n" for entry in entries)
            return
        verb = "unreadable" if self._job == "audit" else "not written"
        lines = [(row, f"{field}: {marker}") for row, field, marker in result.findings]
        lines += [(row, f"{verb}: {reason}") for row, reason in result.unreadable]
        say(escaped(f"{result.file}:{row}: {text}") for row, text in sorted(lines, key=lambda line: line[0]))

    def finish(self) -> None:
        say(self._json() if self._spools else self._text())

    def _json(self) -> Iterator[str]:
        done = "prepared" if self._output else "findings" if self._summary else "no_findings"
        head: dict[str, object] = {"status": "error" if self.unreadable else done, "rows": self.rows}
        if self.unreadable:
            head["message"] = f"{plural(self.unreadable, 'row')} could not be used"
        if self._output:
            head |= {"output": self._output, "written": self.rows - self.unreadable}
            head |= {"dropped": self._dropped, "rows_without_end_marker": self._without_end}
        else:
            head["expected"] = self._expected
        head["summary"] = [{"marker": m, "field": f, "count": n} for (m, f), n in self._summary.most_common()]
        yield json.dumps(head, indent=2).removesuffix("\n}") + ","
        for key, spool in self._spools.items():
            spool.seek(0)
            yield f'  "{key}": ['
            yield from (f"   {',' if index else ' '}{line.rstrip()}" for index, line in enumerate(spool))
            yield "  ]," if key == "findings" else "  ]"
        yield "}"

    def _text(self) -> Iterator[str]:
        if self._summary:
            yield ""
            yield from table(
                [("marker", "field", "count"), *((*key, f"{n:,}") for key, n in self._summary.most_common())]
            )
        stray = plural(sum(self._summary.values()), "stray marker")
        if not self._output:
            expected = plural(self._expected, "expected marker")
            yield f"{plural(self.rows, 'row')}: {stray}, {expected} in assistant turns, {self.unreadable:,} unreadable."
            return
        for field, count in self._dropped.most_common(10):
            yield f"note: {escaped(field)} never reached the prompt ({plural(count, 'time')})"
        if self._without_end:
            rows = plural(self._without_end, "row")
            yield f"warning: in {rows} the template writes no end marker, so the model will not learn to stop"
        written = f"{self.rows - self.unreadable:,} of {plural(self.rows, 'row')}"
        yield f"{written} written to {escaped(self._output)}; {stray} kept as text."
