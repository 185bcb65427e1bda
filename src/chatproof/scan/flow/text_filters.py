"""Models of the filters and methods that work on text."""

from chatproof.scan.flow import access
from chatproof.scan.flow.calls import Call, models, note_widths
from chatproof.scan.flow.counts import PIECES, UNCOUNTED
from chatproof.scan.flow.decisions import EITHER, NEVER, caused_by
from chatproof.scan.flow.ledger import active
from chatproof.scan.flow.operators import formatted
from chatproof.scan.flow.paths import NAMES, SPEECH, STRUCTURE, Kind
from chatproof.scan.flow.text import edited, has_own_letters, text_of
from chatproof.scan.flow.values import (
    BLANK,
    COMPUTED_OPTION,
    NOTHING,
    Case,
    Causes,
    Const,
    Count,
    Field,
    List,
    Reads,
    Text,
    Unknown,
    Value,
    causes_in,
    constant,
    is_given_option,
    is_option,
    is_string,
    join,
    of,
    under,
)


def _as_text(call: Call, case: Case) -> Value:
    return text_of(call.ledger, [of(case.shape)], call.node)


def _given(*arguments: Value | None) -> Value:
    return join(*filter(None, arguments))


def _is_plain(call: Call, value: Value) -> bool:
    """The arguments are constants or the caller's options, so that they read nothing in the request."""
    return all(type(shape) in (Const, List) or is_given_option(shape) for shape, _, _ in call.ledger.walk(value))


def _is_structure(case: Case) -> bool:
    return type(case.shape) is Field and case.shape.kind in STRUCTURE and case.shape.kind is not Kind.OPTION


@models("string")
def _string(call: Call, case: Case) -> Value:
    return _as_text(call, case)


@models("safe", whole=True)
def _safe(call: Call) -> Value:
    """In Python alone, safe text escapes whatever is added to it. That changes punctuation, and no words."""
    return of(Text([call.subject], False, frozenset([call.ledger.latent(Reads.ENGINE, call.node, "safe")])))


@models("tojson", "ensure_ascii indent separators sort_keys")
@models("indent", "width first blank")
def _serialized(call: Call, case: Case, *options: Value | None) -> Value:
    note_widths(call)
    shape, given = case.shape, _given(*options)
    if not _is_plain(call, given):
        return call.opaque((case,))
    written = tuple([c for c in call.ledger.walk(given) if type(c.shape) is Const and type(c.shape.value) is str])
    if any(c.shape.value.strip(" \t\n" if call.name == "indent" else " \t\n,:") for c in written):
        return call.opaque((case,))  # It would be written once for each line or item.
    causes = causes_in(given) | (_picked_characters(call, (case,)) if call.name == "indent" else NOTHING)
    if type(shape) is Field and shape.kind not in STRUCTURE | NAMES and not written:
        place = shape.place and (shape.place, call.node if given else call.name)
        return of(shape._replace(place=place, is_text=True), causes)
    # Its layout is not followed, so any test on this text other than for emptiness has a cause.
    return of(Text([of(shape), written], True, getattr(shape, "doubts", NOTHING)), causes)


@models("trim .strip .lstrip .rstrip", "chars")
def _strip(call: Call, case: Case, characters: Value | None) -> Value:
    # Stripping one kind of whitespace after another would tell many blank texts apart.
    if not all(type(s) is Const and not str(s.value or "").strip("\n") for s, _, _ in characters or ()):
        return _cut(call, case, characters)
    text = _as_text(call, case)
    if type(text[0].shape) is Const and text[0].shape.value:
        # Engines differ on what counts as whitespace outside ASCII.
        text = of(Text([text], False, frozenset([call.ledger.latent(Reads.ENGINE, call.node, "trims")])))
    return under(text, NOTHING, causes_in(characters or ()) | _picked_characters(call, text))


def _picked_characters(call: Call, text: Value) -> Causes:
    """Whether one character is whitespace is a matter of wording."""
    fields = [shape for shape, _, _ in call.ledger.walk(text) if type(shape) is Field]
    return active([field.edit for field in fields if field.kind is Kind.CHARACTER and field.edit])


def _may_cut_own_words(call: Call, case: Case, sought: Value) -> bool:
    if type(case.shape) is Const and case.shape.value:
        return True
    if not all(type(shape) is Const or is_given_option(shape) for shape, _, _ in sought):
        return has_own_letters(call.ledger, (case,))
    words = [shape.value for shape, _, _ in sought if type(shape) is Const and type(shape.value) is str]
    takes_characters = call.operation in ("trim", "strip", "lstrip", "rstrip")
    edges = "".join(word if takes_characters else word[:1] + word[-1:] for word in words)
    return ("" in words or any(map(str.isalpha, edges))) and has_own_letters(call.ledger, (case,))


@models(".removeprefix .removesuffix", "affix")
def _cut(call: Call, case: Case, *sought: Value | None) -> Value:
    if case.shape is BLANK[0].shape and _is_plain(call, _given(*sought)):
        return BLANK
    cause = call.ledger.reading(call.node, call.operation, (case,), _given(*sought))
    if cause.reads in (Reads.ENGINE, Reads.COUNT) or _may_cut_own_words(call, case, _given(*sought)):
        # Cutting up the template's own text could spell anything. What is sought is not part of the result.
        [result] = call.opaque((case,))
        return of(Unknown([(case,)], result.shape.cause), result.causes)
    causes = active([cause]) | causes_in((case,), _given(*sought))
    return under(edited(call.ledger, of(case.shape), cause, call.node), NOTHING, causes)


@models("e escape lower upper title capitalize .lower .upper .title .capitalize .casefold")
def _recoded(call: Call, case: Case) -> Value:
    """A test that ignores case is still one test, so the change counts only if its result is printed."""
    shape = case.shape
    if type(shape) is Field and shape.kind in STRUCTURE:
        # What a test on the changed role shows does not hold of the message, unless the change is to lower case.
        kind = Kind.CHOICE if shape.kind is Kind.ROLE and call.operation != "lower" else shape.kind
        return of(shape._replace(kind=kind, place=None, is_text=True))
    cause = call.ledger.reading(call.node, call.operation, (case,))
    if cause.reads in (Reads.ENGINE, Reads.COUNT):
        return of(Text([of(shape)], False, frozenset([cause])))
    return edited(call.ledger, of(shape), cause, call.node)


@models("replace .replace", "old new count")
def _replace(call: Call, case: Case, old: Value | None, new: Value | None, count: Value | None) -> Value:
    is_a_type = getattr(case.shape, "kind", None) is Kind.CHOICE
    if is_a_type and "_" in str(constant(old or ())) and constant(new or ()) == "" and not count:
        return of(case.shape._replace(place=None, is_text=True))  # As in `image_url` without `_url`.
    if any(type(shape) is Field and shape.kind not in STRUCTURE for shape, _, _ in call.ledger.walk(_given(old, new))):
        call.ledger.gaps[call.node] = "a replacement of one part of the request by another"
    if any(type(shape) is List for shape, _, _ in _given(old, new)):
        return call.opaque((case,))
    text = _cut(call, case, old, count)
    return text_of(call.ledger, [text, under(new or (), NOTHING, text[0].causes)], call.node)


@models(".split .rsplit", "sep maxsplit")
@models(".splitlines", "keepends")
@models(".partition .rpartition", "sep")
def _split(call: Call, case: Case, separator: Value | None, most: Value | None = None) -> Value:
    if most and not _is_plain(call, most):
        return call.opaque((case,))
    if (pieces := _cut(call, case, separator)) is BLANK:
        return BLANK
    causes = pieces[0].causes | causes_in(most or ())
    pieces = join(pieces, separator or ()) if "partition" in call.name else pieces
    has_separator = call.name != ".splitlines" and separator and all(is_string(each.shape) for each in separator)
    return of(List([pieces], skipped=PIECES if has_separator else UNCOUNTED), causes)


@models(".startswith .endswith", "affix")
def _affix(call: Call, case: Case, affix: Value | None) -> Value:
    sought = _given(affix)
    if (case.shape is BLANK[0].shape or _is_structure(case)) and _is_plain(call, sought):
        return under(EITHER.as_value(), NOTHING, causes_in(sought))
    if (
        getattr(case.shape, "kind", None) is Kind.CHARACTER
        and not case.shape.is_text
        and all(type(shape) is Const and len(str(shape.value)) > 1 for shape, _, _ in sought)
    ):
        return NEVER.as_value()
    return caused_by(call.ledger.read(call.node, call.operation, (case,), sought)).as_value()


@models(".find .rfind .index .rindex .count", "sought")
@models("int float wordcount abs round")
def _number(call: Call, case: Case, sought: Value | None = None) -> Value:
    shape = case.shape
    if type(shape) is Count and call.name == "int":
        return of(shape)
    if is_option(shape) and not sought:
        return COMPUTED_OPTION
    cause = call.ledger.reading(call.node, call.operation, (case,), _given(sought))
    return call.ledger.number(causes_in((case,), _given(sought)), cause)


@models("length count")
def _length(call: Call, case: Case) -> Value:
    return access.length(call.ledger, case, call.node)


@models("format .format", None)
def _format(call: Call, case: Case) -> Value:
    return formatted(call.ledger, case, [*call.args, *call.keywords.values()], call.node)


@models("from_json fromjson")
def _parsed(call: Call, case: Case) -> Value:
    """Some servers add this filter. Whatever the text holds is as much wording as the text was."""
    if type(shape := case.shape) is not Field or shape.kind in STRUCTURE or shape.edit:
        return call.opaque((case,))
    kind = Kind.EXTRA if shape.kind in SPEECH else Kind.ARGUMENTS if shape.kind is Kind.ARGUMENTS else Kind.DATA
    # Arguments are known to spell a mapping. What type any other text spells is a matter of its wording.
    causes = NOTHING if kind is Kind.ARGUMENTS else call.ledger.read(call.node, "parses", (case,))
    return of(Field(kind, None, shape.message, shape.roles), causes)


@models(".strftime", "format")
def _formatted_time(call: Call, case: Case, form: Value | None) -> Value:
    if type(case.shape) is not Field or not _is_plain(call, _given(form)):
        return call.opaque((case,))
    return text_of(call.ledger, [of(case.shape), _given(form)], call.node)
