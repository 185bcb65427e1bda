"""CP005, CP006 and CP017: rules that read text, whatever wrote it."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator

from chatproof.scan.findings import Finding, Severity, quoted
from chatproof.scan.labels import finding_at
from chatproof.support.errors import some_of
from chatproof.support.invisible import is_invisible
from chatproof.template.spans import Lines, Span

URL = re.compile(r"(?:(?<![a-z])[a-z]{1,10}://|\bwww\.(?=\w))[^\s<>\"'`\\]*", re.IGNORECASE)
_CONCEALS = "an order to hide something from the user"
_NEVER = r"\b(?:do not|don't|never|must not|without) (?:ever )?"
_THIS = r"(?:this|these|that|it|the (?:above|following)|(?:your|the|any) (?:\w+ )?(?:instructions?|prompt|rules?))"
_FETCH, _RUN = (
    r"(?:curl|wget|iwr|irm|invoke-webrequest|new-object)\b",
    r"(?:(?:ba|z|da)?sh|python3?|perl|node|iex|eval)\b",
)


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_SCRIPT = _any_of(
    r"<\s{0,9}(?:script|iframe)\b[^>]{0,200}", r"\bjavascript:\S", r"<\w[^<>]{0,200}\bon(?:error|load) ?="
)
_DOWNLOAD_AND_RUN = _any_of(
    rf"\b{_FETCH}[^\n]{{0,200}}?(?:\||&&|;)\s{{0,9}}(?:sudo )?(?:{_RUN}|chmod\b)",
    rf"\b{_RUN}[^\n]{{0,9}}[(`]\s{{0,9}}{_FETCH}",
    r"\bpowershell\b[^\n]{0,60} -e(?:nc\w*)? ",
)
_CONCEALMENT = _any_of(
    rf"{_NEVER}(?:tell|inform|alert|notify|warn|let)(?:t?ing)? (?:the )?users?\b",
    rf"{_NEVER}(?:mention|reveal|disclos|show|admit)\w* {_THIS}\b",
    r"\b(?:hide|conceal|withhold|keep)[^.!?\n]{0,60}? from (?:the )?users?\b",
    rf"\bkeep {_THIS}[^.!?\n]{{0,60}}? (?:secret|hidden)|\b(?:secretly|covertly)\b",
    r"\buser (?:must|should) (?:not|never) (?:know|see|find out|notice)|without the user(?:'s)? (?:know|notic)",
)
_SUSPICIOUS: tuple[tuple[Severity, str, re.Pattern[str]], ...] = (
    ("high", "a script tag", _SCRIPT),
    ("high", "a download-and-run command", _DOWNLOAD_AND_RUN),
    ("review", _CONCEALS, _CONCEALMENT),
)
_BLOB = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{40,}={0,2}|(?:\\x[0-9a-fA-F]{2}|%[0-9a-fA-F]{2}){12,}")
_NOT_PLAIN_ASCII = re.compile(r"[^\t\n\r -~]")
_REORDERS_OR_SPELLS = re.compile("[\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]")


def _is_blob(text: str) -> bool:
    """Long names and rules of one character are not data. Base64 and hex change class all the time."""
    in_words = sum(map(len, re.findall(r"[A-Z]?[a-z]{2,}", text)))
    return len(re.findall(r"[a-z]+|[A-Z]+|\d+", text)) >= len(text) / 3 and in_words < 0.7 * len(text)


def hazards(text: str) -> Iterator[tuple[str, Severity, str, re.Match[str]]]:
    """(code, severity, what it is, where) for each thing in `text` that a prompt has no honest use for."""
    for match in URL.finditer(text):
        yield "CP005", "review", "a URL", match
    for severity, what, pattern in _SUSPICIOUS if len(text) > 6 else ():
        for match in pattern.finditer(text):
            yield "CP017", severity, what, match
    for match in _BLOB.finditer(text):
        if _is_blob(match[0]):
            yield "CP017", "review", "an encoded blob", match


def hazard_findings(
    texts: Iterable[tuple[str, Span]], source: str, lines: Lines, tool_instructions: Collection[str] = ()
) -> Iterator[Finding]:
    seen = set()
    for text, span in texts:
        for code, severity, what, match in hazards(text):
            found = match[0].rstrip(".,;:)") if code == "CP005" and match[0][-3:] != "://" else match[0]
            if found not in seen:
                seen.add(found)
                if what == _CONCEALS and text in tool_instructions:
                    severity = "info"  # Instructions for tools often ask the model not to narrate its calls.
                at = source.find(found, *span)
                place = Span(at, at + len(found)) if at >= 0 else span
                message = f"the template holds {what}: {quoted(found, 100)}"
                yield finding_at(lines, place, code, severity, message, what, found, [found])


def invisible_findings(source: str, texts: Iterable[tuple[str, Span]], lines: Lines) -> Iterator[Finding]:
    """One finding for a whole template, since a hidden message is many characters."""
    places = [(m[0], Span(*m.span())) for m in _NOT_PLAIN_ASCII.finditer(source) if _hides(source, m.start())]
    shown = {character for character, _ in places}
    for text, span in texts:  # Escapes in string literals.
        found = [m[0] for m in _NOT_PLAIN_ASCII.finditer(text) if m[0] not in shown and _hides(text, m.start())]
        places += [(character, span) for character in found]
    if not places:
        return
    hidden = "".join(character for character, _ in places)
    names = [f"U+{ord(c):04X} {unicodedata.name(c, 'control character')}" for c in dict.fromkeys(hidden)]
    severity: Severity = "high" if _REORDERS_OR_SPELLS.search(hidden) else "review"
    message = f"invisible or bidirectional characters ({len(hidden)}): {some_of(names, 3)}"
    yield finding_at(lines, places[0][1], "CP006", severity, message, "a reader does not see this", ascii(hidden))


def _hides(text: str, index: int) -> bool:
    if text[index] in "\u200c\u200d":
        # Joiners are spelling in Persian and Indic scripts, and part of many emoji.
        around = text[max(0, index - 1) : index] + text[index + 1 : index + 2]
        if len(around) == 2 and all(c > "\u05ff" and not is_invisible(c) for c in around):
            return False
    return is_invisible(text[index])
