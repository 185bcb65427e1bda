"""The Go types of what Ollama 0.24 hands to a template, and the name that each field has in the lowered tree."""

from typing import NamedTuple

#: The types that an expression may have. The empty set means that it never gives a value.
Types = frozenset[str]

STRING, BOOL, FLOAT, BYTE, INT, NIL = "string", "bool", "float64", "uint8", "int", "nil"
#: An int that is known not to be negative: a length, a position or a small constant.
COUNT = "count"
#: The map that a template starts with as `.` and `$`.
ROOT = "root"
#: In the tables below, any JSON value.
ANY = "any"
#: A pointer to a property's own properties. Its contents show only as JSON.
NESTED = "nested properties"


class Member(NamedTuple):
    go: str
    #: Its name in a request, and in the lowered tree.
    name: str
    type: str
    #: Left out of JSON when it is empty.
    optional: bool = False


STRUCTS = {
    "message": (
        Member("Role", "role", STRING),
        Member("Content", "content", STRING),
        Member("Thinking", "thinking", STRING),
        Member("Images", "images", "images"),
        Member("ToolCalls", "tool_calls", "calls"),
        Member("ToolName", "tool_name", STRING),
        Member("ToolCallID", "tool_call_id", STRING),
    ),
    "call": (Member("ID", "id", STRING), Member("Function", "function", "called function")),
    "called function": (
        Member("Index", "index", INT),
        Member("Name", "name", STRING),
        Member("Arguments", "arguments", "arguments"),
    ),
    "tool": (
        Member("Type", "type", STRING),
        Member("Items", "items", ANY, optional=True),
        Member("Function", "function", "function"),
    ),
    "function": (
        Member("Name", "name", STRING),
        Member("Description", "description", STRING),
        Member("Parameters", "parameters", "parameters"),
    ),
    "parameters": (
        Member("Type", "type", STRING),
        Member("Defs", "$defs", ANY, optional=True),
        Member("Items", "items", ANY, optional=True),
        Member("Required", "required", "strings", optional=True),
        Member("Properties", "properties", "properties"),
    ),
    "property": (
        Member("AnyOf", "anyOf", "alternatives", optional=True),
        Member("Type", "type", "type names", optional=True),
        Member("Items", "items", ANY, optional=True),
        Member("Description", "description", STRING, optional=True),
        Member("Enum", "enum", "array", optional=True),
        Member("Properties", "properties", NESTED, optional=True),
        Member("Required", "required", "strings", optional=True),
    ),
}
#: As JSON, these structs have Go's field names. The others have a request's.
GO_NAMES_IN_JSON = ("message", "call", "called function")
#: Each kind of list and map, with the type of what it holds.
LISTS = {
    "messages": "message",
    "calls": "call",
    "tools": "tool",
    "images": "image",
    "image": BYTE,
    "strings": STRING,
    "type names": STRING,
    "alternatives": "property",
    "array": ANY,
}
MAPS = {"arguments": ANY, "properties": "property", "object": ANY}
#: These print themselves, and so have a method called `String`.
SELF_PRINTING = frozenset({"tools", "arguments", "properties", "type names"})

JSON_TYPES = frozenset({NIL, BOOL, FLOAT, STRING, "array", "object"})
INTEGERS = frozenset({INT, COUNT})
EVERY_TYPE = frozenset({*JSON_TYPES, *INTEGERS, BYTE, ROOT, NESTED, *STRUCTS, *LISTS, *MAPS})


def of(*names: str) -> Types:
    return frozenset(each for name in names for each in (JSON_TYPES if name == ANY else (name,)))


#: Each key of the root map, with the variable that stands for it. Which keys are set depends on the kind of call.
VARIABLES = {
    "Messages": ("messages", of("messages", NIL)),
    "Tools": ("tools", of("tools", NIL)),
    "System": ("go_system", of(STRING, NIL)),
    "Prompt": ("go_prompt", of(STRING, NIL)),
    "Suffix": ("go_suffix", of(STRING, NIL)),
    "Response": ("go_response", of(STRING)),
    "Think": ("enable_thinking", of(BOOL)),
    "ThinkLevel": ("go_think_level", of(STRING)),
    "IsThinkSet": ("go_is_think_set", of(BOOL)),
}
#: Starts the name of the variable for any other key.
OTHER_KEY = "go_other_"
#: The variable that is true in the last turn of a template that Ollama calls once a turn.
LAST_TURN = "add_generation_prompt"
#: The lowered tree asks `strftime_now` for either day, so that both are seen to read the clock.
DATE_FORMATS = {"currentDate": "%Y-%m-%d", "yesterdayDate": "%F"}


def member(struct: str, go_name: str) -> Member | None:
    return next((each for each in STRUCTS.get(struct, ()) if each.go == go_name), None)


def held_by(types: Types) -> Types:
    """The types of what these lists and maps hold."""
    return of(*(LISTS.get(name) or MAPS[name] for name in types if name in LISTS or name in MAPS))
