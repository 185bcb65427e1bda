"""The paths that a chat request has. A key that is not listed here was chosen by whoever wrote the request."""

from enum import Enum


class Kind(Enum):
    """A kind of request field. The value is what findings call it."""

    MESSAGES = "the messages"
    MESSAGE = "a message"
    ROLE = "a role"
    CONTENT = "message text"
    PART = "a content part"
    CHARACTER = "a character of request text"
    REASONING = "reasoning text"
    EXTRA = "an extra field of a message"
    DOCUMENTS = "the documents"
    DOCUMENT = "a document"
    CALLS = "the tool calls"
    CALL = "a tool call"
    ARGUMENTS = "a call's arguments"
    ID = "a call id"
    NAME = "a name"
    TOOLS = "the tools"
    TOOL = "a tool"
    DESCRIPTION = "a tool's description"
    SCHEMAS = "a list of schemas"
    SCHEMA = "a tool's schema"
    SCHEMA_TYPE = "a schema's type"
    PROPERTIES = "a tool's parameters"
    KEYS = "the required parameters"
    KEY = "a parameter's name"
    VALUES = "a list of values"
    DATA = "a value in a call or schema"
    CHOICE = "a type or flag"
    SETTING = "a tool's type or flag"
    OPTION = "a template variable"
    TOKEN = "a special token"
    CLOCK = "the date"

    __hash__ = object.__hash__  # Enum's own hash is written in Python, and kinds are hashed all the time.


ROLES = frozenset({"system", "developer", "user", "assistant", "tool", "other"})

#: Lists, with the kind of their items.
ITEM_OF = {
    Kind.MESSAGES: Kind.MESSAGE,
    Kind.DOCUMENTS: Kind.DOCUMENT,
    Kind.CALLS: Kind.CALL,
    Kind.TOOLS: Kind.TOOL,
    Kind.SCHEMAS: Kind.SCHEMA,
    Kind.KEYS: Kind.KEY,
    Kind.VALUES: Kind.DATA,
}
MAPPINGS = {Kind.MESSAGE, Kind.DOCUMENT, Kind.CALL, Kind.TOOL, Kind.SCHEMA, Kind.PROPERTIES}
STRINGS = {Kind.CHARACTER, Kind.ID, Kind.NAME, Kind.DESCRIPTION, Kind.KEY, Kind.CLOCK, Kind.ROLE, Kind.TOKEN}
#: Fields whose equality with one another pairs up parts of a request.
NAMES = {Kind.ID, Kind.NAME, Kind.KEY}
STRINGS_OR_PARTS = {Kind.CONTENT, Kind.REASONING}
#: Any JSON value. Even whether one is true says something of its wording.
ANY_VALUE = {Kind.DATA, Kind.EXTRA}
#: Fields that take one of a few values. Testing them tests the request's structure.
STRUCTURE = {Kind.ROLE, Kind.CHOICE, Kind.SETTING, Kind.TOKEN, Kind.OPTION}
#: What people and documents say, as opposed to what identifies or describes a tool.
SPEECH = {Kind.MESSAGES, Kind.MESSAGE, Kind.PART, Kind.CHARACTER, Kind.EXTRA, Kind.DOCUMENTS, Kind.DOCUMENT}
SPEECH |= STRINGS_OR_PARTS


def _keys(**kinds: str) -> dict[str, Kind]:
    return {key: Kind[name] for name, keys in kinds.items() for key in keys.split()}


_PART = _keys(
    CHOICE="type content_type",
    CONTENT="text content value output response parts blocks content_blocks",
    REASONING="reasoning_content reasoning thinking thought tool_plan",
    EXTRA="image image_url video video_url audio audio_url input_audio input_image file url data metadata",
    NAME="name tool_name",
    ID="id call_id tool_call_id tool_use_id",
    CALLS="tool_calls function_calls calls",
    ARGUMENTS="arguments input",
)
_SCHEMA = _keys(
    NAME="name",
    DESCRIPTION="description title",
    SCHEMA_TYPE="type format",
    PROPERTIES="properties parameter_definitions $defs definitions",
    SCHEMA="parameters input_schema schema items additionalProperties not return returns response",
    SCHEMAS="anyOf oneOf allOf prefixItems",
    KEYS="required",
    VALUES="enum examples",
    SETTING="nullable strict defer_loading uniqueItems",
    DATA="default const pattern $ref minimum maximum exclusiveMinimum exclusiveMaximum multipleOf "
    "minLength maxLength minItems maxItems",
)
MEMBERS = {
    **dict.fromkeys((Kind.PART, Kind.EXTRA, *STRINGS_OR_PARTS), _PART),
    Kind.MESSAGE: _PART
    | _keys(ROLE="role", CHOICE="from channel prefix", NAME="recipient", CALL="function_call", TOOLS="tools functions")
    | _keys(VALUES="tool_responses images", SCHEMA="response_format"),
    Kind.DOCUMENT: _keys(CONTENT="title text content", DATA="id doc_id"),
    Kind.CALL: _keys(
        ID="id call_id tool_call_id", NAME="name", SETTING="type content_type", CALL="function", ARGUMENTS="arguments"
    ),
    Kind.TOOL: _SCHEMA | _keys(SETTING="type", TOOL="function", TOOLS="tools"),
    Kind.SCHEMA: _SCHEMA,
    Kind.DATA: _SCHEMA | _keys(TOOL="function"),
}

#: The names that engines give to a template. Any other name is one of the caller's options.
VARIABLES = {
    **_keys(MESSAGES="messages", TOOLS="tools", DOCUMENTS="documents"),
    # llama.cpp sets these two from its clock.
    **_keys(CLOCK="date_string datetime"),
    # Ollama hands these to a Go template.
    **_keys(CONTENT="go_system go_prompt go_suffix go_response"),
}
VARIABLE_ROLES = {"go_system": "system", "go_prompt": "user", "go_suffix": "user", "go_response": "assistant"}


def chosen_member(kind: Kind) -> Kind:
    """What is found under a key that is not in MEMBERS."""
    if kind in (Kind.OPTION, Kind.PROPERTIES):
        return Kind.OPTION if kind is Kind.OPTION else Kind.SCHEMA
    return Kind.EXTRA if kind in SPEECH else Kind.DATA
