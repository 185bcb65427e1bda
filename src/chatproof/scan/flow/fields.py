"""The shape of a chat request: which fields are structure and which are wording."""

from enum import Enum
from typing import NamedTuple


class Kind(str, Enum):
    """A kind of field. The value is its name in findings."""

    MESSAGES = "the messages"
    MESSAGE = "a message"
    ROLE = "a role"
    CONTENT = "message text"
    PART = "a content part"
    CHARACTER = "a character of request text"
    REASONING = "reasoning text"
    CALLS = "the tool calls"
    CALL = "a tool call"
    ARGUMENTS = "a call's arguments"
    ID = "a call id"
    NAME = "a name"
    TOOLS = "the tools"
    TOOL = "a tool"
    DESCRIPTION = "a description"
    SCHEMA = "a tool schema"
    SCHEMA_TYPE = "a schema type"
    PROPERTIES = "a tool's parameters"
    KEY = "a parameter name"
    KEYWORD = "a keyword"
    DOCUMENTS = "the documents"
    DATA = "request data"
    OPTION = "a template variable"
    TOKEN = "a special token"
    CLOCK = "the date"
    ITEMS = "a list"


ALL_ROLES = frozenset({"system", "user", "assistant", "tool", "other"})

ITEM_OF = {
    Kind.MESSAGES: Kind.MESSAGE,
    Kind.CALLS: Kind.CALL,
    Kind.TOOLS: Kind.TOOL,
    Kind.DOCUMENTS: Kind.DATA,
}
#: Fields that take one of a fixed set of values.
STRUCTURE = {Kind.ROLE, Kind.KEYWORD, Kind.TOKEN}
#: Fields that are always strings.
STRINGS = {Kind.CHARACTER, Kind.ID, Kind.NAME, Kind.DESCRIPTION, Kind.KEY, Kind.CLOCK}
#: Fields that are strings or lists of parts.
STRINGS_OR_PARTS = {Kind.CONTENT, Kind.REASONING}
#: Mappings whose keys the API fixes.
RECORDS = {Kind.MESSAGE, Kind.CALL, Kind.TOOL}
#: Mappings whose keys the caller chooses.
OPEN_MAPPINGS = {Kind.PROPERTIES, Kind.ARGUMENTS, Kind.DATA}
#: What people say, as opposed to what identifies or describes a tool.
SPEECH = {Kind.MESSAGES, Kind.MESSAGE, Kind.CONTENT, Kind.PART, Kind.CHARACTER, Kind.REASONING}

SCHEMA_WORDS = frozenset(
    """type properties required items prefixItems enum const description title default examples format pattern
    nullable anyOf oneOf allOf not additionalProperties minimum maximum exclusiveMinimum exclusiveMaximum
    minLength maxLength minItems maxItems uniqueItems multipleOf $ref $defs definitions $schema
    name parameters parameter_definitions function strict return returns response arguments
    string number integer boolean array object null str int float bool list dict any date time""".split()
)
PART_KEYS = frozenset(
    """type text content thinking image image_url video video_url audio audio_url input_audio input_image
    input_text output value data parts blocks file url role name""".split()
)

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "thought", "tool_plan")
_PART = {
    "type": Kind.KEYWORD,
    **dict.fromkeys(("text", "content", "parts", "blocks"), Kind.CONTENT),
    **dict.fromkeys(_REASONING_KEYS, Kind.REASONING),
}
_IDENTITY = {"name": Kind.NAME, **dict.fromkeys(("id", "call_id", "tool_call_id"), Kind.ID)}
_SCHEMA = {
    "name": Kind.NAME,
    **dict.fromkeys(("description", "title"), Kind.DESCRIPTION),
    **dict.fromkeys(("properties", "parameter_definitions", "$defs", "definitions"), Kind.PROPERTIES),
}
_MEMBERS: dict[Kind, dict[str, Kind]] = {
    Kind.MESSAGE: {
        **_PART,
        **_IDENTITY,
        **dict.fromkeys(("role", "from"), Kind.ROLE),
        **dict.fromkeys(("tools", "functions"), Kind.TOOLS),
        **dict.fromkeys(("channel", "recipient"), Kind.KEYWORD),  # Routing, in the Harmony format.
        "tool_calls": Kind.CALLS,
        "function_call": Kind.CALL,
    },
    Kind.CONTENT: _PART,
    Kind.REASONING: _PART,
    Kind.PART: {**_PART, **_IDENTITY},
    Kind.CALL: {**_IDENTITY, "type": Kind.KEYWORD, "function": Kind.CALL, "arguments": Kind.ARGUMENTS},
    Kind.TOOL: {**_SCHEMA, "type": Kind.KEYWORD, "function": Kind.TOOL},
    Kind.SCHEMA: {**_SCHEMA, "type": Kind.SCHEMA_TYPE},
}
_OTHER_MEMBERS = {
    Kind.TOOL: Kind.SCHEMA,
    Kind.SCHEMA: Kind.SCHEMA,
    Kind.PROPERTIES: Kind.SCHEMA,
    Kind.SCHEMA_TYPE: Kind.SCHEMA_TYPE,
    Kind.OPTION: Kind.OPTION,
    Kind.CLOCK: Kind.CLOCK,
}


class ChosenKey(NamedTuple):
    """The owner of a value found under a key that the caller chose. Whether it is there at all is wording."""

    name: str


def member_kind(kind: Kind, key: str | None) -> Kind:
    """A key that the API does not define holds whatever the caller wrote, which is wording."""
    return _MEMBERS.get(kind, {}).get(key or "") or _OTHER_MEMBERS.get(kind, Kind.DATA)


def variable_kind(name: str) -> Kind:
    if name in ("messages", "tools", "documents"):
        return Kind[name.upper()]
    if name in ("date_string", "datetime"):  # llama.cpp sets both from its clock.
        return Kind.CLOCK
    return Kind.TOKEN if name.endswith("_token") else Kind.OPTION
