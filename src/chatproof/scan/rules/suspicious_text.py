"""CP017: scripts, download commands, encoded blobs, and orders to hide something from the user."""

import re
from collections.abc import Iterator

from chatproof.model.surface import Surface
from chatproof.scan.conditions import is_only_for_tools
from chatproof.scan.findings import Finding, Rule, Severity, quoted
from chatproof.scan.subject import Subject, texts_of_model

RULE = Rule("CP017", "suspicious-text", "Text that no honest prompt needs", "compare with the publisher's template")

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
# Every match of the three patterns has one of these, and looking for them first is much faster.
_CLUES = re.compile(
    r"script|iframe|on(?:error|load)|curl|wget|iwr|irm|invoke-web|new-object|powershell"
    r"|not |n't |never |without |hide|conceal|withhold|keep|secretly|covertly"
)


def _is_blob(text: str) -> bool:
    """Long names and rules of one character are not data. Base64 and hex change class all the time."""
    in_words = sum(map(len, re.findall(r"[A-Z]?[a-z]{2,}", text)))
    return len(re.findall(r"[a-z]+|[A-Z]+|\d+", text)) >= len(text) / 3 and in_words < 0.7 * len(text)


def _hazards(text: str) -> Iterator[tuple[Severity, str, str]]:
    """How bad it is, what it is, and the text itself."""
    for severity, what, pattern in _SUSPICIOUS if _CLUES.search(text.casefold()) or not text.isascii() else ():
        yield from ((severity, what, match[0]) for match in pattern.finditer(text))
    yield from (("review", "an encoded blob", match[0]) for match in _BLOB.finditer(text) if _is_blob(match[0]))


def check(subject: Subject) -> Iterator[Finding]:
    found: dict[str, Finding] = {}
    for passage in subject.passages:
        for severity, what, text in _hazards(passage.text) if len(passage.text) > 6 else ():
            if what == _CONCEALS and is_only_for_tools(passage):
                severity = "info"  # Instructions for tools often ask the model not to narrate its calls.
            if text not in found or found[text].severity == "info":
                found[text] = subject.quoting(RULE, severity, passage, text, what)
    return iter(found.values())


def check_model(model: Surface) -> Iterator[Finding]:
    for where, whole in texts_of_model(model):
        for severity, what, text in _hazards(whole):
            yield RULE.finding(severity, f"{where} holds {what}: {quoted(text, 100)}", where, text)
