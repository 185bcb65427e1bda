"""CP010: a normalizer or decoder can change words after the template has run."""

import re
from collections.abc import Iterator

from chatproof.model.surface import Surface
from chatproof.scan.findings import Finding, Rule, quoted

RULE = Rule("CP010", "tokenizer-rewrite", "The tokenizer rewrites words", "compare with the publisher's tokenizer.json")


def check_model(model: Surface) -> Iterator[Finding]:
    for stage, pattern, replacement in model.replacements:
        # Escapes such as \s and \p{Z} in a pattern are classes, not words.
        if re.search(r"[^\W_]", re.sub(r"\\p\{\w+\}|\\u\w{4}|\\[a-zA-Z]|\{[\d,]+\}", "", pattern) + replacement):
            message = f"the tokenizer's {stage} turns {quoted(pattern)} into {quoted(replacement)}"
            yield RULE.finding("high", message, stage, pattern, replacement, text=replacement)
