"""Splits JSON Lines and JSON arrays into rows. They stay bytes, so one parser reads them all."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from chatproof.data.tables import csv_rows
from chatproof.support import limits
from chatproof.support.errors import InputError

#: A row, or why it cannot be read, and how many bytes it took.
Sized = tuple[Any, int]

_BLOCK = limits.MIB
_TOO_LONG = f"longer than the {limits.ROW_BYTES // limits.MIB} MiB limit"
_SPACE = re.compile(r"[ \t\r\n]*")
# This only finds where a value ends, so it is lenient and converts no numbers.
_EXTENT = json.JSONDecoder(strict=False, parse_int=len, parse_float=len)


def text_rows(stream: io.BufferedReader, name: str) -> Iterator[Sized]:
    """`name` is the file's, in lower case and without the ending of its compression."""
    head = stream.peek(4096)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError("the file is UTF-16; save it as UTF-8")
    if head.startswith(codecs.BOM_UTF8):
        head = head[len(stream.read(len(codecs.BOM_UTF8))) :]
    if name.endswith((".csv", ".tsv")):
        return csv_rows(stream)
    head = head[:4096].lstrip()
    first_line = head.partition(b"\n")[0].strip()
    if first_line in (b"[", b"{") or (re.match(rb"\[\s*\{", head[:80]) and first_line == head.strip()):
        return _JsonValues(stream).rows()
    if name.endswith((".jsonl", ".ndjson")):
        return _lines(stream)
    if head[:1] not in (b"[", b"{", b""):
        raise InputError(
            "not JSON Lines, JSON, Parquet or Arrow; convert it to one of them, or name it .csv if it is CSV"
        )
    # Many files named .json hold JSON Lines.
    return _JsonValues(stream).rows() if head.startswith(b"[") else _lines(stream)


def _lines(stream: io.BufferedReader) -> Iterator[Sized]:
    while line := stream.readline(limits.ROW_BYTES + 1):
        if len(line) > limits.ROW_BYTES and not line.endswith(b"\n"):
            while (rest := stream.readline(_BLOCK)) and not rest.endswith(b"\n"):
                pass
            yield InputError(f"the line is {_TOO_LONG}; split it"), 0
        else:
            yield line, len(line)


class _JsonValues:
    """The items of an array, or objects that each span lines."""

    def __init__(self, stream: io.BufferedReader) -> None:
        # Latin-1 maps bytes to characters one to one, so bad UTF-8 fails only the row that holds it.
        self._stream, self._text, self._at = stream, "", 0

    def rows(self) -> Iterator[Sized]:
        if not self._take("["):
            while self._next():
                yield self._value()
            return
        if not self._take("]"):
            yield self._value()
            while self._take(","):
                yield self._value()
            if not self._take("]"):
                raise _unreadable("expected a comma or the end of the array")
        if self._next():
            raise _unreadable("text follows the array")

    def _read_more(self) -> bool:
        rest = self._text[self._at :]
        block = self._stream.read(max(_BLOCK, len(rest)))
        self._text, self._at = rest + block.decode("latin-1"), 0
        return bool(block)

    def _next(self) -> str:
        """The next character that is not white space, or nothing at the end of the file."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def _take(self, character: str) -> bool:
        found = self._next() == character
        self._at += found
        return found

    def _value(self) -> Sized:
        self._next()
        while True:
            try:
                end, problem = _EXTENT.raw_decode(self._text, self._at)[1], ""
            except RecursionError:
                raise InputError(f"the row is nested more than {limits.NESTING} levels deep; flatten it") from None
            except json.JSONDecodeError as error:
                end, problem = len(self._text), error.msg.removesuffix(" at").removesuffix(" starting")
            length = end - self._at
            if length > limits.ROW_BYTES:
                raise _unreadable(f"{problem}, or the row is {_TOO_LONG}" if problem else f"the row is {_TOO_LONG}")
            if end < len(self._text) or not self._read_more():
                break
        if problem:
            raise _unreadable(problem)
        self._at += length
        return self._text[self._at - length : self._at].encode("latin-1"), length


def _unreadable(cause: str) -> InputError:
    return InputError(f"the file cannot be read from this row on ({cause}); repair it")
