"""CP008: a template can print any config key that ends in `_token`."""

import re
from collections.abc import Iterator

from chatproof.model.surface import Surface
from chatproof.scan.findings import Finding, Rule, quoted
from chatproof.scan.vocabulary import is_prose

RULE = Rule("CP008", "prose-in-config", "A config variable holds prose", "compare with the publisher's config")


def check_model(model: Surface) -> Iterator[Finding]:
    for name, value in sorted(model.variables.items()):
        # A marker can have any spelling but has no sentence in it.
        if is_prose(value) and (re.search(r"\w[^\w\s]?\s+\w", value) or not re.search(r"[<\[◁_]|^\W*$", value)):
            message = f"the config variable {name} holds prose, which a template can print: {quoted(value, 100)}"
            yield RULE.finding("review", message, name, value, text=value)
