"""CP024: `review` and `lock` report this, from the samples that a seal is made of."""

from chatproof.scan.findings import Finding, Rule

RULE = Rule(
    "CP024",
    "unsteady-message",
    "A system or user message is only sometimes dropped, or given another role",
    "the seal refuses such prompts; to approve them, lock with such a request in --cases",
)


def finding_for(what: str) -> Finding:
    return RULE.finding("review", f"on only some requests, the template {what}", what)
