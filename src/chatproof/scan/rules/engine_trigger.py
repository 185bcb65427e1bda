"""CP015: engines may compute something differently, so a test on one says nothing of another."""

from chatproof.scan.findings import Rule, Topic
from chatproof.scan.flow.causes import Reads
from chatproof.scan.triggers import trigger_check

_ADVICE = "compare with the publisher's template"
RULE = Rule("CP015", "engine-trigger", "The prompt depends on which engine renders it", _ADVICE, Topic.TRIGGER)
check = trigger_check(RULE, [Reads.ENGINE], lambda _: "the choice of engine")
