"""CP022: `probe` reports this, since the scan renders nothing."""

from chatproof.scan.findings import Finding, Rule, identity

RULE = Rule("CP022", "render-fault", "Rendering hung, overran a limit or crashed", "do not serve this template")


def fault_finding(what: str) -> Finding:
    return Finding(RULE.code, "high", f"rendering {what}", identity(RULE.code, what), 1)
