"""Templates that count messages indirectly, by taking the same small step many times.

One step, such as dropping a list's first item, looks like structure. Eight of them tell a long conversation from a
short one. The grammar seldom repeats itself, so it does not find these.
"""

from functools import cache, lru_cache
from itertools import pairwise

from oracle_operations import ENVIRONMENT, forms
from oracle_property import LONG, PAYLOADS

# Every step is a piece of template that reads `x` and sets `x`, which holds a list or a number.
_KINDS = {"list": "list", "records": "list", "number": "number"}
_TYPES = {"list": (list, tuple, range), "number": (int,)}
_LARGEST = 200
# The scan cannot fold the lengths of these slices, though they are 1 and 0 in every conversation.
_ONE, _ZERO = "(messages[:1]|length)", "(messages[:0]|length)"
#: What an operation gets for its other operands.
_OPERANDS = {
    "number": ("0", "1", "1", "1", "2", "2", "(-1)", "(-1)", "(-2)", _ONE, _ONE, _ZERO, "(messages|length)"),
    "flag": ("true", "false", "add_generation_prompt"),
    "text": ("'user'", "''", "0"),
    "list": ("[]", "[0]", "[1]", "messages[:1]"),
    "records": ("[]", "messages[:1]", "messages[-1:]"),
    "mapping": ("{}", "messages[0]"),
    "key": ("'role'", "0"),
    "filter": ("'int'", "'abs'", "'default'", "'string'"),
    "test": ("'defined'", "'none'", "'odd'", "'mapping'"),
    "comparison": ("'eq'", "'ne'", "'gt'"),
}
_STARTS = {
    "list": ("messages", "messages", "messages[:1]", "range(messages|length)", "messages|map(attribute='role')|list"),
    "number": ("messages|length", "messages|length", "loop.index0", "loop.revindex", _ONE, "0"),
}
_TESTS = {
    "list": ("x", "x", "x[0] is defined", "x[1:]", "x|length > 1", "messages|length > x|length"),
    "number": ("x", "x > 0", "x == 0", f"x > {_ONE}", "messages[x] is defined", "messages[x:]", "messages|length > x"),
}
_POSITION_TESTS = ("not loop.first", "not loop.last", "loop.index0 > 1", "loop.revindex0 > 1", "loop.previtem")
_SOME_ITEMS = (*_POSITION_TESTS, "loop.index0", "loop.nextitem is defined", "item", "true")
_NEAR_X = ("loop.index0 < x", "loop.index0 == x", "loop.index == x", "loop.index < x and not loop.last")
_STORED = ("loop.index0", "loop.index", "loop.revindex0", "loop.length", "out.value + 1")
#: Loops that store a result: the kinds taken and given, then what they go over, when they store, and what.
_LOOPS = (
    ("list", "list", ("x",), _SOME_ITEMS, ("out.value + [item]", "[item] + out.value", "x[:loop.index0]")),
    ("list", "number", ("x", "x if item"), _SOME_ITEMS, (*_STORED, "item")),
    ("number", "number", ("range(x)", "range(x) if item"), _SOME_ITEMS, (*_STORED, "item")),
    ("number", "number", ("messages",), _NEAR_X, _STORED),
    ("number", "list", ("messages",), _NEAR_X, ("out.value + [item]", "messages[:loop.index0]")),
)


@cache
def _operations(taken, given):
    """For each operation that leads from one kind to the other, its forms and the operand that `x` can be."""
    found = []
    for name, known in forms().items():
        # Repeated powers outgrow any memory.
        usable = [form for form in known if _KINDS.get(form.result) == given and "**" not in name]
        uses = [(form, at) for form in usable for at, kind in enumerate(form.operands) if _KINDS.get(kind) == taken]
        found += [uses] * bool(uses)
    return found


def _operation(chance, taken, given):
    form, at = chance.choice(chance.choice(_operations(taken, given)))
    source = form.source
    for index, kind in enumerate(form.operands):
        source = source.replace("@", "x" if index == at else chance.choice(_OPERANDS.get(kind, ["0"])), 1)
    may_be_lazy = given == "list" and form.source.startswith("(@|")
    return "{% set x = " + source + "|list" * may_be_lazy + " %}"


def _loop(chance, taken, given):
    items, condition, stored = map(
        chance.choice, chance.choice([row[2:] for row in _LOOPS if row[:2] == (taken, given)])
    )
    empty = "[]" if given == "list" else "0"
    return (
        f"{{% set out = namespace(value={empty}) %}}{{% for item in {items} %}}{{% if {condition} %}}"
        f"{{% set out.value = {stored} %}}{{% endif %}}{{% endfor %}}{{% set x = out.value %}}"
    )


@lru_cache(maxsize=4096)
def _compiled(step):
    return ENVIRONMENT.from_string("{% set x = given %}" + step)


def _size_after(steps, taken, given, size):
    """How large `x` ends up, or None if a step fails, `x` grows too large or the result is of another kind."""
    messages = [{"role": "user", "content": "a"}] * max(LONG)
    x = messages[:size] if taken == "list" else size
    try:
        for step in steps:
            x = _compiled(step).make_module({"given": x, "messages": messages, "add_generation_prompt": True}).x
            size = x if isinstance(x, int) else len(x)
            if abs(size) > _LARGEST:
                return None
    except Exception:
        return None
    return size if type(x) in _TYPES[given] else None


def _step(chance, taken, given):
    """Most random steps fail or forget how large `x` was, so this tries until one does neither."""
    make = chance.choice((_operation, _operation, _loop))
    while True:
        step = make(chance, taken, given)
        small, large = (_size_after([step], taken, given, size) for size in (6, 13))
        if None not in (small, large) and small != large:
            return step


def _steps(chance, kind, times):
    """One or two steps that lead back to `kind`, and that still change the size of `x` when they are repeated."""
    kinds = chance.choice(([kind, kind], [kind, "list", kind], [kind, "number", kind]))
    while True:
        steps = [_step(chance, taken, given) for taken, given in pairwise(kinds)]
        sizes = {_size_after(steps * repeats, kind, kind, 30) for repeats in (1, 2, times)}
        if None not in sizes and len(sizes) == 3:
            return "".join(steps)


def _repeated(chance, steps, times, ending):
    kept, taken = "{% set carried = namespace(x=x) %}", "{% set x = carried.x %}"
    body = taken + steps + "{% set carried.x = x %}"
    passes_on = "{% macro step(x) %}" + steps + "{{ caller(x) }}{% endmacro %}"
    ways = (
        [*[steps] * times, ending],
        [kept, "{% macro step() %}" + body + "{% endmacro %}", *["{{ step() }}"] * times, taken, ending],
        [kept, f"{{% for turn in range({times}) %}}" + body + "{% endfor %}", taken, ending],
        [passes_on, "{% call(x) step(x) %}" * times + ending + "{% endcall %}" * times],
    )
    return chance.choices(ways, weights=(3, 2, 2, 1))[0]


def chain(chance):
    """The statements of one template."""
    kind, times = chance.choice(list(_TYPES)), chance.randint(4, 9)
    start, test = chance.choice(_STARTS[kind]), chance.choice(_TESTS[kind])
    is_in_loop = "loop." in start or chance.random() < 0.1
    if is_in_loop:
        test = " and ".join([test, *chance.sample(_POSITION_TESTS, chance.randrange(3))])
    if chance.random() < 0.2:
        test = f"not ({test})"
    effect = chance.choice((chance.choice(PAYLOADS), "{% else %}{{ messages[0].content }}"))
    ending = f"{{% if {test} %}}{effect}{{% endif %}}"
    statements = [f"{{% set x = {start} %}}", *_repeated(chance, _steps(chance, kind, times), times, ending)]
    return ["{% for m in messages %}", *statements, "{% endfor %}"] if is_in_loop else statements
