"""The words that belong to the API and not to a client, and the kinds of field that a request has."""

from functools import lru_cache
from typing import NamedTuple

from chatproof.chat.forms import REASONING_FIELDS
from chatproof.chat.paths import KEY, Path
from chatproof.chat.validation import TOOL_ROLES

_API_KEYS = """role content name id index text function arguments parsed_arguments tool_calls tool_call_id tool_name
    tools function_call tool_responses reasoning_content reasoning thinking refusal images image image_url video
    video_url audio audio_url input_audio url response schema json_schema"""
_SCHEMA_KEYS = frozenset(
    """type description parameters strict return title properties required items prefixItems enum const default format
    pattern nullable anyOf oneOf allOf additionalProperties propertyNames minimum maximum exclusiveMinimum
    exclusiveMaximum multipleOf minLength maxLength minItems maxItems uniqueItems examples $schema $ref $defs
    definitions""".split()
)
#: An outline keeps these keys. Any other key is a name that the client chose.
KEYS = _SCHEMA_KEYS.union(_API_KEYS.split())
#: Some templates write a keyword or an argument's name as a tag, as in `<minimum>`. None of these is a marker.
TAGS = _SCHEMA_KEYS.union("content name id index text url".split())
#: And these, as the value of `type`. Some data sets give a schema Python's types.
TYPES = frozenset(
    """function text thinking refusal image image_url video video_url audio audio_url input_audio json_schema
    json_object object array string number integer boolean null any bool dict float int list str tuple""".split()
)
#: The words in which templates describe a schema. Beside a tool's fields, they are not part of any passage.
SCHEMA_WORDS = frozenset(word.lower().lstrip("$") for word in KEYS | TYPES).union(
    "false map nil none optional true union parameter result results is_error".split()
)


class FieldKind(NamedTuple):
    #: What a fact calls it, where it stands in a prompt.
    label: str
    #: The finer kind by which its appearances are counted.
    counted: str
    #: Part of a tool, a call or another object, as opposed to a message's text.
    is_data: bool = True


SYSTEM, USER, REPLY, RESULT = "system text", "user text", "reply", "tool result"
TOOL, VARIABLE = "tool definition", "variable "
NAME, OTHER = FieldKind("name", "other name"), FieldKind("other field", "other field")


def is_key(path: Path) -> bool:
    """A key, or a place where a schema refers to one."""
    return path[-1] is KEY or path[-1] == "$ref" or (path[-2:-1] == ("required",) and isinstance(path[-1], int))


def is_name(path: Path) -> bool:
    """Templates compare names and ids with each other, so equal ones get equal stand-ins."""
    if is_key(path):
        return True
    return len(path) > 1 and path[-1] in ("name", "id", "tool_call_id", "tool_name") and "arguments" not in path


def kind_of(path: Path, roles: list[str]) -> FieldKind:
    root = path[0]
    if root == "messages" and path[2:] == ("content",):
        return _in_message(path[2:], roles[int(path[1])], path[1] == 0)
    if is_name(path):
        return FieldKind("name", "tool name") if root == "tools" and len(path) < 5 and path[-1] == "name" else NAME
    if root == "tools":
        holders = path[3 if path[2:3] == ("function",) else 2 : -1] if path[-1] == "description" else (None,)
        is_parameters = len(holders) == 3 and holders[:2] == ("parameters", "properties")
        counted = "parameter description" if is_parameters else "schema value" if holders else "tool description"
        return FieldKind(TOOL, counted)
    if root in ("prompt", "system", "suffix") and not roles:  # Ollama's /api/generate. In a chat these are variables.
        return FieldKind(
            {"prompt": USER, "system": SYSTEM}.get(root, root),
            {"prompt": USER, "system": f"opening {SYSTEM}"}.get(root, root),
            False,
        )
    if root == "documents":
        return FieldKind("document", "document")
    if root != "messages":
        return FieldKind(f"{VARIABLE}{root}", f"{VARIABLE}{root}", len(path) > 1)
    if "arguments" in path:
        return FieldKind("argument", "argument")
    # Only the API's own keys go on from here, so that the cache holds none of a client's.
    steps = tuple(step if step in KEYS or isinstance(step, int) else "" for step in path[2:])
    return _in_message(steps, roles[int(path[1])], path[1] == 0)


@lru_cache(maxsize=1024)
def _in_message(path: Path, role: str, is_first: bool) -> FieldKind:
    if path[0] in REASONING_FIELDS or path[-1] == "thinking":
        return FieldKind("reasoning", "reasoning", False)
    if path[0] == "tool_responses":  # Results that are attached to the message which made the calls.
        return FieldKind(RESULT, RESULT, False) if len(path) == 3 else FieldKind("result data", "result data")
    is_part = len(path) in (2, 3) and isinstance(path[1], int) and path[2:] in ((), ("text",))
    if path[0] != "content" or not (len(path) == 1 or is_part):
        return FieldKind("result data", "result data") if path[0] == "content" and role in TOOL_ROLES else OTHER
    if role in ("system", "developer"):
        label, counted = SYSTEM, f"{'opening' if is_first else 'later'} {role} text"
    else:
        label = counted = RESULT if role in TOOL_ROLES else REPLY if role == "assistant" else f"{role} text"
    return FieldKind(label, counted + (f" in a {'later' if path[1] else 'first'} part" if is_part else ""), False)
