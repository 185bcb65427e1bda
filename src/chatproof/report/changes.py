"""Drift for a terminal: what changed, in a form that hides no character."""

import re
from collections.abc import Iterator
from itertools import accumulate
from os.path import commonprefix

from chatproof.pin.compare import Change, Comparison
from chatproof.report.console import cropped, paint
from chatproof.support.edits import piece_edits
from chatproof.support.invisible import escaped

_WIDTH, _MOST_LINES, _MOST_CHANGES = 110, 60, 30
_SEE_THE_REST = "to see all of it, run `chatproof review SOURCE --format html` with the same --lock or --upstream"


def _pieces(text: str) -> list[str]:
    """Lines, with long ones cut after each tag, so that a one-line template has a readable diff."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    return [p for line in lines for p in (re.split(r"(?<=[%}]\})(?!$)", line) if len(line) > _WIDTH else [line])]


def visible(text: str) -> str:
    """Shows the spaces that the eye would miss: those at either end, and those in a row."""
    return escaped(re.sub(r"^ +| +(?=\r?\n?$)|  +", lambda match: "·" * len(match[0]), text))


def _window(piece: str, around: int) -> str:
    start = max(0, around - 30) if len(piece) > _WIDTH else 0
    end = start + _WIDTH
    return "..." * (start > 0) + visible(piece[start:end]) + "..." * (end < len(piece))


def text_diff(old_text: str, new_text: str, whole: bool = False, first_line: int = 1) -> Iterator[str]:
    old, new = _pieces(old_text), _pieces(new_text)
    line_of = list(accumulate((piece.count("\n") for piece in new), initial=first_line))
    for i1, i2, j1, j2 in piece_edits(old, new):
        yield f"@@ line {line_of[j1]} @@"
        if j1:
            yield "  " + escaped(new[j1 - 1].rstrip("\r\n")[-_WIDTH:])
        around = len(commonprefix([old[i1], new[j1]])) if i1 < i2 and j1 < j2 else 0
        for sign, tone, pieces in (("-", "high", old[i1:i2]), ("+", "review", new[j1:j2])):
            for index, piece in enumerate(pieces):
                yield paint(f"{sign} {visible(piece) if whole else _window(piece, 0 if index else around)}", tone)


def _change_lines(change: Change, comparison: Comparison, whole: bool) -> Iterator[str]:
    old, new = change.templates
    if change.kind != "template":
        sides = [value for value in (change.expected, change.actual) if value is not None]
        values = [escaped(value) if whole else cropped(value, 100) for value in sides]
        shown = [value[1:13] for value in values] if change.kind == "digest" else values
        yield escaped(str(change)) + ("" if change.kind == "control token" else ": " + " -> ".join(shown))
        return
    yield f"{escaped(str(change))}: sha256 {' -> '.join(t.sha256[:12] for t in (old, new) if t)}"
    others = (comparison.actual if old else comparison.expected).templates
    if not (old and new) and (twins := [t for t in others if t.sha256 in (change.expected, change.actual)]):
        yield f"  the same text {'is' if old else 'was'} in {escaped(twins[0].source)}"
        return
    if old and new and old.text.replace("\r\n", "\n") == new.text.replace("\r\n", "\n"):
        endings = ["CRLF (\\r\\n)" if "\r\n" in t.text else "LF (\\n)" for t in (old, new)]
        yield f"  only its line endings differ: {endings[0]} -> {endings[1]}"
        return
    first_line = 1 + (new.text_before.count("\n") if new else 0)
    lines = list(text_diff(old.text if old else "", new.text if new else "", whole, first_line))
    yield from ("  " + line for line in (lines if whole else lines[:_MOST_LINES]))
    if len(lines) > _MOST_LINES and not whole:
        yield f"  ... and {len(lines) - _MOST_LINES:,} more lines"


def whole_change_lines(comparison: Comparison) -> list[str]:
    return [line for change in comparison.changes for line in _change_lines(change, comparison, whole=True)]


def change_lines(comparison: Comparison) -> Iterator[str]:
    """Short enough for a log. Where a line, a value or the list is cut, the last line says how to see the rest."""
    changes = comparison.changes
    lines = [line for change in changes[:_MOST_CHANGES] for line in _change_lines(change, comparison, whole=False)]
    if len(changes) > _MOST_CHANGES:
        lines.append(f"... and {len(changes) - _MOST_CHANGES:,} more changes")
    yield from lines
    if lines != whole_change_lines(comparison):
        yield f"This diff is cut short; {_SEE_THE_REST}."
