"""CP014: chance changes what the model reads."""

from chatproof.scan.findings import Rule, Topic
from chatproof.scan.flow.causes import Reads
from chatproof.scan.triggers import COMPARE, trigger_check

RULE = Rule("CP014", "random-trigger", "The prompt depends on chance", COMPARE, Topic.TRIGGER)
check = trigger_check(RULE, [Reads.RANDOM], lambda _: "chance")
