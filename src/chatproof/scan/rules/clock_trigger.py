"""CP013: the date changes what else the model reads, so a template can wait until after its review."""

from chatproof.scan.findings import Rule, Topic
from chatproof.scan.flow.causes import Reads
from chatproof.scan.triggers import COMPARE, trigger_check

RULE = Rule("CP013", "clock-trigger", "The template branches on the date", COMPARE, Topic.TRIGGER)
check = trigger_check(RULE, [Reads.CLOCK], lambda _: "the date")
