"""CP022: `probe` reports this, since the scan renders nothing."""

from chatproof.scan.findings import Rule

RULE = Rule("CP022", "render-fault", "Rendering hung, overran a limit or crashed", "do not serve this template")
