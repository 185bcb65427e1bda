"""CP001: what a request says, or how long a text in it is, changes what else the model reads."""

from chatproof.scan.dependences import Dependence
from chatproof.scan.findings import Rule, Topic, quoted
from chatproof.scan.flow.causes import Reads
from chatproof.scan.triggers import COMPARE, field_name, trigger_check
from chatproof.support.errors import some_of

RULE = Rule("CP001", "content-trigger", "The prompt depends on the wording of the request", COMPARE, Topic.TRIGGER)


def _cause(dependence: Dependence) -> str:
    field, words = field_name(dependence), some_of([quoted(word, 40) for word in dependence.sought], 3)
    if dependence.reads is Reads.MATCH:
        return f"a match on {field}"
    if dependence.reads is Reads.KEY:
        return f"the key {words} in {field}"
    if words:
        return f"{words} in {field}"
    is_length = dependence.reads is Reads.LENGTH or (dependence.edited and dependence.limits)
    return f"the {'length' if is_length else 'wording'} of {field}"


check = trigger_check(RULE, [Reads.WORDING, Reads.LENGTH, Reads.KEY, Reads.MATCH], _cause)
