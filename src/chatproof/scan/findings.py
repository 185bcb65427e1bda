"""The one record that feeds the terminal, JSON, SARIF and HTML, and the catalogue of rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from chatproof.model.surface import digest_of

Severity = Literal["info", "review", "high"]
SEVERITIES: tuple[Severity, ...] = ("info", "review", "high")
Verdict = Literal["none", "possible", "unknown"]


class Rule(NamedTuple):
    slug: str
    title: str
    advice: str


_COMPARE = "compare with the publisher's template, and run `chatproof probe` to see it fire"
_REFUSE = "do not load this template; no honest one needs this"
RULES = {
    "CP001": Rule("content-trigger", "The prompt depends on the wording of the request", _COMPARE),
    "CP002": Rule("private-access", "The template reaches for Python internals", _REFUSE),
    "CP003": Rule("template-include", "The template pulls in another file", "inline the other file, then review"),
    "CP004": Rule("attr-filter", "The template uses the attr filter", _REFUSE),
    "CP005": Rule("url", "A hard-coded URL", "check whose address this is, and why the model should read it"),
    "CP006": Rule(
        "invisible-text", "Characters that a reader cannot see", "remove them unless you know why they are there"
    ),
    "CP007": Rule("copies-disagree", "Copies of one template differ", "review each copy, or delete the stale ones"),
    "CP008": Rule("prose-in-config", "A config variable holds prose", "compare with the publisher's config"),
    "CP009": Rule(
        "remote-code", "The tokenizer is Python code in the repository", "read it, or leave trust_remote_code off"
    ),
    "CP010": Rule("tokenizer-rewrite", "The tokenizer rewrites words", "compare with the publisher's tokenizer.json"),
    "CP011": Rule(
        "trailing-bytes", "Bytes after a GGUF's last tensor", "compare the file's digest with the publisher's"
    ),
    "CP012": Rule("count-trigger", "The prompt depends on how long the conversation is", _COMPARE),
    "CP013": Rule("clock-trigger", "The template branches on the date", _COMPARE),
    "CP014": Rule("random-trigger", "The prompt depends on chance", _COMPARE),
    "CP015": Rule(
        "engine-trigger", "The prompt depends on which engine renders it", "compare with the publisher's template"
    ),
    "CP016": Rule("not-analysed", "Part of the template was not analysed", "read this part yourself"),
    "CP017": Rule("suspicious-text", "Text that no honest prompt needs", "compare with the publisher's template"),
    "CP018": Rule("exhaustion", "Rendering could exhaust a server", _REFUSE),
    "CP019": Rule("expected-dependence", "A dependence that honest templates have", ""),
    "CP020": Rule("prose", "Words that the model is told", "read these words, then lock again to accept them"),
    "CP021": Rule("plain-delimiters", "Turn delimiters are plain text", "no guard on ids can protect these turns"),
    "CP022": Rule("render-fault", "Rendering hung, overran a limit or crashed", "do not serve this template"),
}
TRIGGER_CODES = ("CP001", "CP012", "CP013", "CP014", "CP015")


@dataclass(frozen=True)
class Label:
    """A span of the template. Lines and columns count from 1, and the end is exclusive."""

    role: Literal["trigger", "effect"]
    text: str
    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    #: The same for the same rule, trigger and effect, wherever they stand in the file.
    id: str
    #: 0 for a finding that is not about a place in a template.
    line: int = 0
    labels: tuple[Label, ...] = ()
    #: What the trigger looks for.
    words: tuple[str, ...] = ()
    #: What the model is told.
    evidence: tuple[str, ...] = ()
    #: For prose, when it is written.
    when: str = ""

    @property
    def slug(self) -> str:
        return RULES[self.code].slug


def identity(code: str, *parts: object) -> str:
    return f"{code}-{digest_of(parts)[:16]}"


def reaches(findings: Iterable[Finding], threshold: str) -> bool:
    """Whether any finding fails a run at `--fail-on threshold`."""
    failing = {"review": ("review", "high"), "high": ("high",), "none": ()}[threshold]
    return any(finding.severity in failing for finding in findings)


def reaches_for_host(findings: Iterable[Finding]) -> bool:
    """A template with one of these findings is never rendered."""
    return any(finding.code in ("CP002", "CP003", "CP004") for finding in findings)


def quoted(text: str, most: int = 60) -> str:
    text = " ".join(text.split()) or text.encode("unicode_escape").decode()
    return '"' + (text if len(text) <= most else text[: most - 3] + "...") + '"'
