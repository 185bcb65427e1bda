"""CP007: you may review one copy of a template while the engine runs another."""

from collections.abc import Iterator

from chatproof.model.surface import Surface, with_unix_newlines
from chatproof.scan.findings import Finding, Rule

RULE = Rule("CP007", "copies-disagree", "Copies of one template differ", "review each copy, or delete the stale ones")


def check_model(model: Surface) -> Iterator[Finding]:
    for name in model.names:
        copies = model.copies(name)
        if len({copy.text for copy in copies}) > 1:
            # Jinja reads every kind of newline alike and drops the last one.
            differ = len({with_unix_newlines(copy.text).removesuffix("\n") for copy in copies}) > 1
            how = "differ" if differ else "differ in line endings only"
            users = "; ".join(f"{c.file} is used by {', '.join(c.used_by) or 'no engine'}" for c in copies)
            key = [(copy.file, copy.sha256) for copy in copies]
            yield RULE.finding(
                "review" if differ else "info", f"the copies of template {name!r} {how}: {users}", name, key
            )
