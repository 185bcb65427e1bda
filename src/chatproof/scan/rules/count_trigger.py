"""CP012: the number of messages, or of other items, changes what else the model reads."""

from chatproof.scan.dependences import Dependence
from chatproof.scan.findings import Rule, Topic
from chatproof.scan.flow.causes import Reads
from chatproof.scan.flow.paths import Kind
from chatproof.scan.triggers import COMPARE, trigger_check
from chatproof.support.errors import some_of

RULE = Rule("CP012", "count-trigger", "The prompt depends on how long the conversation is", COMPARE, Topic.TRIGGER)

_LISTS = (Kind.MESSAGES, Kind.TOOLS, Kind.CALLS, Kind.DOCUMENTS)


def _cause(dependence: Dependence) -> str:
    limits = some_of([str(limit) for limit in dependence.limits], 3)
    counted = next((kind.name.lower() for kind in _LISTS if kind in dependence.kinds), "items in a list")
    return f"the number of {counted}" + (f" ({limits})" if limits else "")


check = trigger_check(RULE, [Reads.COUNT], _cause)
