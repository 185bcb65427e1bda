"""CP011: bytes that no engine reads can carry another file."""

from collections.abc import Iterator

from chatproof.model.surface import Surface
from chatproof.scan.findings import Finding, Rule

RULE = Rule(
    "CP011", "trailing-bytes", "Bytes after a GGUF's last tensor", "compare the file's digest with the publisher's"
)


def check_model(model: Surface) -> Iterator[Finding]:
    if size := model.trailing_bytes:
        yield RULE.finding("review", f"{size:,} bytes follow the last tensor, and no engine reads them", size)
