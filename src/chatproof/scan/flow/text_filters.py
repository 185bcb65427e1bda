"""Models of the filters and methods that work on text."""

from chatproof.scan.flow import access
from chatproof.scan.flow.calls import Call, models, note_widths
from chatproof.scan.flow.causes import NOTHING, Edit, causes_of
from chatproof.scan.flow.decisions import NEVER, search
from chatproof.scan.flow.ledger import number
from chatproof.scan.flow.operators import formatted
from chatproof.scan.flow.paths import SPEECH, Kind
from chatproof.scan.flow.predicates import is_absent, is_constant_integer, is_string, is_structure
from chatproof.scan.flow.shapes import Case, Const, Count, Field, List, Size, Text, Value, causes_in
from chatproof.scan.flow.text import edited, text_of
from chatproof.scan.flow.values import EMPTY, NONE, constant, join, of, under


def _given(*arguments: Value | None) -> Value:
    return join(*filter(None, arguments))


@models("string safe e escape")
@models("tojson", "ensure_ascii indent separators sort_keys")
@models("indent", "width first blank")
@models(".strftime", "format")
def _as_text(call: Call, case: Case, *options: Value | None) -> Value:
    """These change how a text is laid out or quoted, and none of its words."""
    note_widths(call)
    strings = tuple([each for each in call.ledger.walk(_given(*options)) if is_string(each.shape)])
    text = text_of(call.ledger, [of(case.shape), strings] if strings else [of(case.shape)])
    return under(text, NOTHING, causes_in(_given(*options)))


@models("trim .strip .lstrip .rstrip", "chars")
@models(".removeprefix .removesuffix", "affix")
def _strip(call: Call, case: Case, sought: Value | None) -> Value:
    if all(type(shape) is Const and not str(shape.value or "").strip() for shape, _, _ in sought or ()):
        return _as_text(call, case)
    return _changed(call, case, _given(sought), Edit.REPLACES)


@models("html")
def _escaped(call: Call, case: Case) -> Value:
    return _changed(call, case, of(Const("<")), Edit.REPLACES)


def _changed(call: Call, case: Case, sought: Value, edit: Edit) -> Value:
    if type(case.shape) is Const:  # The template's own text is searched for something else.
        return call.opaque((case,))
    cause = call.ledger.reading(call.node, (case,), sought)
    causes = causes_of(cause) | causes_in(sought)
    return under(edited(call.ledger, of(case.shape), cause, edit), NOTHING, causes)


@models("lower upper title capitalize .lower .upper .title .capitalize .casefold")
def _recoded(call: Call, case: Case) -> Value:
    """A test that ignores case is still one test, so the change counts only if its result is printed."""
    if getattr(case.shape, "kind", None) is Kind.ROLE and call.name.endswith("lower"):
        return of(case.shape._replace(place=None, is_text=True))
    return edited(call.ledger, of(case.shape), call.ledger.reading(call.node, (case,)), Edit.RECODES)


@models("replace .replace", "old new count")
def _replace(call: Call, case: Case, old: Value | None, new: Value | None, count: Value | None) -> Value:
    if constant(of(case.shape)) == "" or is_absent(case.shape):
        return EMPTY
    if type(case.shape) is Const and not causes_in(old or ()) and all(type(c.shape) is Const for c in old or ()):
        return text_of(call.ledger, [of(case.shape), _given(new)], repeats=True)  # It fills in a blank of its own.
    cause = call.ledger.reading(call.node, (case,), _given(old))
    put_in = under(_given(new), frozenset([(cause, True)]), causes_of(cause) | causes_in(_given(old, count)))
    return text_of(call.ledger, [_changed(call, case, _given(old), Edit.REPLACES), put_in])


@models(".split .rsplit", "sep maxsplit")
@models(".splitlines", "keepends")
@models(".partition .rpartition", "sep")
def _split(call: Call, case: Case, separator: Value | None, most: Value | None = None) -> Value:
    """The pieces hold all of the text but the separator. It becomes a cut when the template picks among them."""
    if call.name == ".splitlines" or separator in (None, NONE):
        separator = of(Const("\n" if call.name == ".splitlines" else " "))
    cause = call.ledger.reading(call.node, (case,), _given(separator))
    pieces = _changed(call, case, _given(separator), Edit.REPLACES)
    return of(List([pieces], split_by=cause), causes_of(cause) | causes_in(_given(separator, most)))


@models(".startswith .endswith", "affix")
def _affix(call: Call, case: Case, affix: Value | None) -> Value:
    sought = _given(affix)
    if getattr(case.shape, "kind", None) is Kind.CHARACTER and len(str(constant(sought) or "")) > 1:
        return NEVER.as_value()
    subject, sought = (sought, (case,)) if type(case.shape) is Const else ((case,), sought)
    return search(call.ledger.reading(call.node, subject, sought), causes_in(subject, sought)).as_value()


@models(".find .rfind .index .rindex .count", "sought")
@models("int float round", "default")
@models("wordcount abs sum .isdigit .isnumeric .isalpha .isalnum .isupper .islower .isspace .isascii")
def _number(call: Call, case: Case, sought: Value | None = None) -> Value:
    if type(case.shape) in (Count, Size) and call.name == "int":
        return of(case.shape)
    if type(case.shape) is Text and call.name == "int" and not case.shape.repeats:
        # A macro can return a number only by printing it.
        parts = [part for part in case.shape.parts if not str(constant(part)).isspace()]
        if len(parts) == 1 and all(type(each.shape) is Count or is_constant_integer(each.shape) for each in parts[0]):
            return parts[0]
    cause = call.ledger.reading(call.node, (case,), _given(sought))
    if_missing = {".find": -1, ".rfind": -1, ".count": 0}.get(call.name)
    return number(cause, causes_in((case,), _given(sought)), if_missing)


@models("length count")
def _length(call: Call, case: Case) -> Value:
    return access.length(call.ledger, case, call.node)


@models("format .format", None)
def _format(call: Call, case: Case) -> Value:
    return formatted(call.ledger, case, [*call.args, *call.keywords.values()], call.node)


@models("from_json fromjson")
def _parsed(call: Call, case: Case) -> Value:
    """Some servers add this filter. Whatever the text holds is as much wording as the text was."""
    if type(shape := case.shape) is not Field or is_structure(shape):
        return call.opaque((case,))
    kind = Kind.EXTRA if shape.kind in SPEECH else Kind.ARGUMENTS if shape.kind is Kind.ARGUMENTS else Kind.DATA
    # Arguments are known to spell a mapping. What type any other text spells is a matter of its wording.
    causes = NOTHING if kind is Kind.ARGUMENTS else call.ledger.read(call.node, (case,))
    return of(Field(kind, None, shape.message, shape.roles), causes)
