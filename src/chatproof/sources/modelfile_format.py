"""Splits a Modelfile into commands, by the rules of Ollama's parser."""

import codecs
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from chatproof.support.errors import InputError
from chatproof.support.files import decode

_COMMANDS = "from template system message parameter renderer parser adapter draft capability license requires".split()
_ROLES = ("system", "user", "assistant")
_BLANK_OR_COMMENT = re.compile(r"[ \t]*(#.*)?[\r\n]*", re.DOTALL)
_COMMAND = re.compile(r"([A-Za-z]+)[ \t](.*)", re.DOTALL)
_SECOND_WORD = re.compile(r"(\w+)[ \t](.*)", re.DOTALL | re.ASCII)


class Instruction(NamedTuple):
    #: In lower case, with `model` for FROM. A parameter goes by its own name. Ollama makes no difference
    #: between the two, so `PARAMETER system …` sets the system prompt.
    name: str
    value: str
    #: The whole file, and where in it the value starts.
    file: str
    start: int

    @property
    def text_before(self) -> str:
        return self.file[: self.start]


def parse_modelfile(data: bytes, label: str) -> list[Instruction]:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # Ollama reads what PowerShell writes.
    text = decode(data, label, "utf-16" if is_utf16 else "utf-8-sig")
    commands = list(_commands(text, label))
    if not any(command.name == "model" for command in commands):
        raise InputError(f"{label}: has no FROM line, so Ollama would refuse it; add one")
    return commands


def _commands(text: str, label: str) -> Iterator[Instruction]:
    lines = enumerate(re.finditer(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text), 1)
    for number, found in lines:
        line = found[0]
        if _BLANK_OR_COMMENT.fullmatch(line):
            continue
        place = f"{label}: line {number}"
        command = _COMMAND.fullmatch(_printable(line, place).lstrip(" \t"))
        if not command or command[1].lower() not in _COMMANDS:
            raise InputError(f"{place}: not a Modelfile command; start it with one of {', '.join(_COMMANDS).upper()}")
        name, rest, prefix = command[1].lower(), command[2], ""
        if name in ("parameter", "message"):
            second = _SECOND_WORD.fullmatch(rest)
            if not second or (name == "message" and second[1] not in _ROLES):
                form = "PARAMETER NAME VALUE" if name == "parameter" else f"MESSAGE {'|'.join(_ROLES)} TEXT"
                raise InputError(f"{place}: Ollama would refuse this; write {form}, with single spaces")
            name, prefix = (second[1], "") if name == "parameter" else (name, f"{second[1]}: ")
            rest = second[2]
        elif name == "from":
            name = "model"
        rest = rest.lstrip(" \t")
        quotes = next(quotes for quotes in ('"""', '"', "") if rest.startswith(quotes))
        first = rest.removeprefix(quotes)
        value = _value(first, quotes, (more[0] for _, more in lines), place)
        yield Instruction(name, prefix + value, text, found.end() - len(first))


def _value(first: str, quotes: str, following: Iterator[str], place: str) -> str:
    """A quoted value runs to the first line that ends with the same quotes. Nothing in it is an escape."""
    lines = [first]
    while not lines[-1].rstrip().endswith(quotes):
        if (line := next(following, None)) is None:
            raise InputError(f"{place}: the text that opens with {quotes} never ends; close it at the end of a line")
        lines.append(_printable(line, place))
    return "".join(lines).rstrip().removesuffix(quotes)


def _printable(line: str, place: str) -> str:
    """Ollama drops every character that does not print, which joins the text on either side of it."""
    dropped = {character for character in set(line) - set("\t\r\n") if not character.isprintable()}
    for character in dropped:
        if unicodedata.category(character) == "Cn":
            raise InputError(
                f"{place}: U+{ord(character):04X} is unknown to this Python, so Ollama may keep it or drop it; "
                "remove it, or use a later Python"
            )
    return line.translate(dict.fromkeys(map(ord, dropped)))
