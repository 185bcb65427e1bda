"""Reads CSV and TSV."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from chatproof.data.columns import CHAT, CHOSEN, PROMPT, REJECTED
from chatproof.data.messages import messages_in
from chatproof.support import limits
from chatproof.support.errors import InputError

_BAD_BYTE = re.compile("[\udc80-\udcff]")
_WITH_MESSAGES = (*CHAT, *PROMPT, *CHOSEN, *REJECTED)
_AMBIGUOUS = 'a quote (") may be text or may enclose a cell; save the file as CSV or JSON Lines'


def csv_rows(stream: io.BufferedReader) -> Iterator[tuple[Any, int]]:
    # A byte that is not UTF-8 becomes a lone surrogate, which fails only the row that holds it.
    text = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
    lines = iter(lambda: text.readline(limits.ROW_BYTES), "")
    header = next(filter(str.strip, lines), "")
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\s]*', header, re.IGNORECASE):  # Excel's hint.
        header = next(filter(str.strip, lines), "")
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_BYTES))
    unquoted = re.sub('"[^"]*"', "_", header)  # A quoted name may hold any of the separators.
    separator = declared[1] if declared else max(",\t;", key=unquoted.count)
    records = _records(header, lines, separator, 0 < unquoted.count(f"{separator} ") == unquoted.count(separator))
    given = [name.strip() for name in next(records, None) or ()]
    if repeated := [name for name, count in Counter(filter(None, given)).items() if count > 1]:
        raise InputError(f"the header names the column {repeated[0][:80]!r} twice; keep one")
    names = [name or f"column {number}" for number, name in enumerate(given, 1)]
    # Files that were joined end to end repeat their header, perhaps with its byte order mark.
    repeated_header = [name.lower() for name in given]
    for cells in records:
        if cells is None:
            yield InputError(_AMBIGUOUS), 0
        elif any(map(str.strip, cells)) and [cell.strip('\ufeff" ').lower() for cell in cells] != repeated_header:
            try:
                yield _row(names, cells), sum(map(len, cells))
            except InputError as error:
                yield error, 0


def _records(header: str, lines: Iterator[str], separator: str, is_spaced: bool) -> Iterator[list[str] | None]:
    """Some programs quote a TSV's cells, and to others a quote is text. None is a record that could be either."""
    waiting, number = deque([header]), 1
    taken: list[str] = []

    def take() -> str:
        taken.append(waiting.popleft() if waiting else next(lines, ""))
        return taken[-1]

    while True:
        number += len(taken)
        taken.clear()
        try:
            cells = next(csv.reader(iter(take, ""), delimiter=separator, skipinitialspace=is_spaced, strict=True), None)
        except csv.Error as error:
            if separator != "\t" or '"' in header:
                cause = f'line {number}: {error}; put a cell that holds a quote (") in quotes, and double that quote'
                raise InputError(f"the file cannot be read from this row on ({cause})") from None
            waiting.extendleft(filter(None, reversed(taken[1:])))
            del taken[1:]
            yield taken[0].rstrip("\r\n").split("\t")
            continue
        if cells is None:
            return
        yield None if separator == "\t" and '"' not in header and _may_be_text(taken, cells) else cells


def _may_be_text(lines: list[str], cells: list[str]) -> bool:
    """Whether a TSV's quotes join lines that are each a whole row, or enclose a cell that needs none."""
    if len(lines) > 1:
        return all(line.count("\t") == len(cells) - 1 for line in (lines[0], lines[-1]))
    return any(cell and not re.search('[\t"]', cell) and f'"{cell}"' in lines[0].rstrip().split("\t") for cell in cells)


def _row(names: list[str], cells: list[str]) -> dict[str, Any]:
    if len(cells) < len(names) or any(cells[len(names) :]):
        raise InputError(
            f"the row has {len(cells)} cells and the header has {len(names)}; "
            "put the header on the first line, and quote every cell that holds the separator"
        )
    if any(not cell.isascii() and _BAD_BYTE.search(cell) for cell in cells):
        raise InputError("the row is not valid UTF-8; save it as UTF-8")
    # A table has no other way to hold messages.
    return {
        name: messages_in(cell, name) if name.lower() in _WITH_MESSAGES else cell
        for name, cell in zip(names, cells, strict=False)
    }
