"""Writing to a terminal or a pipe."""

import json
import os
import sys
import time
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import click

from chatproof.support.invisible import escaped

_COLOURS = {"high": "red", "review": "yellow", "info": "blue", "good": "green"}


def paint(text: str, tone: str) -> str:
    return click.style(text, fg=_COLOURS[tone], bold=tone != "info")


class OutputLost(Exception):
    """Standard output cannot be written. That has been said on standard error."""


def say(lines: Iterable[str]) -> None:
    """A reader that stops early, as `head` does, changes nothing about the exit code."""
    for line in lines:
        try:
            click.echo(line, color=False if os.environ.get("NO_COLOR") else None)
        except OSError as error:
            _abandon(sys.stdout)
            if not isinstance(error, BrokenPipeError):
                warn(f"standard output cannot be written ({error.strerror}); send it elsewhere", "error")
                raise OutputLost from None


def _abandon(stream: TextIO) -> None:
    """Python flushes the stream once more on its way out, and a failure there would change the exit code."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say_json(document: Any) -> None:
    say([json.dumps(document, indent=2)])


def warn(message: str, kind: str = "warning") -> None:
    try:
        click.echo(f"{kind}: {escaped(message)}", err=True)
    except OSError:
        _abandon(sys.stderr)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def cropped(text: str, most: int) -> str:
    """Escaped, and without its middle if it is long."""
    return escaped(text if len(text) <= most else f"{text[: most * 2 // 3]} ... {text[-(most // 3) :]}")


def width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(escaped, row)) for row in rows]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(c + " " * (w - width(c)) for c, w in zip(row, widths, strict=True)).rstrip() for row in cells]


class Progress:
    """One line on stderr: rewritten in a terminal, and repeated now and then in a log."""

    def __init__(self) -> None:
        self._terminal, self._last, self._shown = sys.stderr.isatty(), 0.0, False

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._terminal and self._shown:
            click.echo("\r\x1b[K", err=True, nl=False)

    def show(self, message: str) -> None:
        if not self._shown or time.monotonic() - self._last > (0.1 if self._terminal else 5):
            self._last, self._shown = time.monotonic(), True
            line = cropped(message, 72)
            click.echo(f"\r\x1b[K{line}" if self._terminal else line, err=True, nl=not self._terminal)
