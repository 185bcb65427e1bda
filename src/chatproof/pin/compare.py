"""What differs between two Surfaces, and what could not be compared."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from chatproof.model.surface import DEFAULT, TOKEN_FLAGS, Surface, Template, Token
from chatproof.pin.alignment import aligned, is_ollamas, ollama_settings
from chatproof.pin.nested import format_digest
from chatproof.sources.engines import as_shown_by, later_promotions
from chatproof.support.errors import DriftError, InputError, some_of

# Converters fill the rows between the tokenizer's size and the embedding's with these.
_PADDING = re.compile(r"\[PAD\d+\]|<dummy\d+>")
# Two words, or two letters of a script that may have no spaces.
_WORDS = re.compile(r"\w[^\w\s]*\s\W*\w|[^\W\x00-\x7f]{2}")
_STAGES = "the vocabulary, merges, normalizer, pre-tokenizer, post-processor and decoder"


@dataclass(frozen=True)
class Change:
    #: template, variable, injected text, setting, added token, control token, digest or trailing bytes.
    kind: str
    name: str
    #: None where the thing is absent. For a template, its SHA-256.
    expected: str | None
    actual: str | None
    templates: tuple[Template | None, Template | None] = (None, None)

    @property
    def verb(self) -> str:
        return "added" if self.expected is None else "removed" if self.actual is None else "changed"

    def __str__(self) -> str:
        return f"{self.kind} {self.name} {self.verb}"


@dataclass(frozen=True)
class Comparison:
    expected: Surface
    actual: Surface
    changes: tuple[Change, ...]
    not_compared: tuple[str, ...]
    #: Each template beside its counterpart, whether or not they differ.
    pairs: tuple[tuple[Template | None, Template | None], ...]

    @property
    def matches(self) -> bool:
        return not self.changes


Pairs = list[tuple[Template | None, Template | None]]


def compare(expected: Surface, actual: Surface, only: str | None = None, actual_name: str | None = None) -> Comparison:
    """With `only`, compares that template, known in `actual` as `actual_name`, and nothing else."""
    skipped = [*expected.unread, *actual.unread]
    changes: list[Change] = []
    if only is not None:
        name = actual_name or only
        found = [t for t in actual.templates if t.name == name or actual.kind == "template"]
        pairs = _by_text(expected.copies(only), found, expected, actual)
        if {expected.kind, actual.kind} != {"template"}:
            skipped.append(f"everything but template {name!r}")
    else:
        old, new, files, unseen = aligned(expected, actual)
        old, new = old.flattened(), new.flattened()
        skipped += unseen
        if old.kind == new.kind and _users(old) == _users(new):
            pairs = _by_place(old, new)
            changes += _same_kind(old, new)
        else:
            pairs = _across_kinds(old, new, skipped)
            changes += _shared_parts(old, new, [] if new.kind in old.other_formats.values() else skipped)
        changes += _other_formats(expected, actual)
        if files:
            pairs += _by_place(*files)
            changes += _same_kind(*files)
    if not pairs and not (expected.rendered_by and actual.rendered_by) and not changes and not is_ollamas(actual):
        raise InputError(f"{actual.source}: no template to compare with {expected.source}; pass --template")
    edited = [_template_change(*pair) for pair in pairs if not _is_same(*pair, expected, actual)]
    return Comparison(expected, actual, (*edited, *changes), tuple(dict.fromkeys(skipped)), tuple(pairs))


def raise_on_drift(comparison: Comparison) -> Comparison:
    if comparison.changes:
        changes = some_of([str(change) for change in comparison.changes], 5, "; ")
        raise DriftError(
            f"{comparison.actual.source} differs from {comparison.expected.source} ({changes}); "
            "see the change with `chatproof review`"
        )
    return comparison


def _users(surface: Surface) -> set[str]:
    """Servers of different makes show different things, so they compare as different kinds."""
    return {user for t in surface.templates for user in t.used_by} if surface.kind == "server" else set()


def _is_same(old: Template | None, new: Template | None, expected: Surface, actual: Surface) -> bool:
    if old is None or new is None:
        return False
    return new.text in as_shown_by(actual.engine, old.text) or old.text in as_shown_by(expected.engine, new.text)


def _template_change(old: Template | None, new: Template | None) -> Change:
    template = new or old
    assert template is not None
    name = repr(template.name) + (f" in {template.file}" if template.file else "")
    return Change("template", name, old.sha256 if old else None, new.sha256 if new else None, (old, new))


def _by_place(expected: Surface, actual: Surface) -> Pairs:
    old, new = ({(t.name, t.file): t for t in surface.templates} for surface in (expected, actual))
    return [(old.get(key), new.get(key)) for key in {**old, **new}]


def _by_text(olds: list[Template], news: list[Template], expected: Surface, actual: Surface) -> Pairs:
    """Every copy must be one of the reviewed copies."""
    pairs: Pairs = [
        (next((old for old in olds if _is_same(old, new, expected, actual)), olds[0] if olds else None), new)
        for new in news
    ]
    return pairs or [(olds[0], None)]


def _across_kinds(expected: Surface, actual: Surface, skipped: list[str]) -> Pairs:
    old, new = (
        {name: [t for t in surface.templates if t.name == name] for name in surface.names}
        for surface in (expected, actual)
    )
    # A bare file has no name: it stands for whichever template it is a copy of, or else the default.
    for lone, other in ((new, old), (old, new)):
        if (actual if lone is new else expected).kind == "template" and DEFAULT in lone:
            [template] = lone.pop(DEFAULT)
            same = [name for name, copies in other.items() if any(c.text == template.text for c in copies)]
            names = [name for name, copies in other.items() if copies[0].language == template.language]
            name = DEFAULT if DEFAULT in names else next(iter(same + names), DEFAULT)
            lone[name] = [replace(template, name=name)]
    pairs: Pairs = []
    for name in {**old, **new}:
        # A single file or a server shows only some of a model's templates.
        if name not in new and (actual.kind in ("template", "server") or _is_unloaded(old[name], actual)):
            skipped.append(f"template {name!r}, which {actual.source} does not show")
        else:
            pairs += _by_text(old.get(name, []), new.get(name, []), expected, actual)
    return pairs


def _is_unloaded(copies: list[Template], actual: Surface) -> bool:
    """No engine takes these copies from the folder, so a conversion or a loaded tokenizer lacks them."""
    return all(copy.file and not copy.used_by for copy in copies) and actual.kind != "folder"


def _differences(kind: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Change]:
    def shown(values: Mapping[str, Any], key: str) -> str | None:
        return json.dumps(values[key], sort_keys=True, ensure_ascii=False) if key in values else None

    for key in {**old, **new}:
        if (before := shown(old, key)) != (after := shown(new, key)):
            yield Change(kind, key, before, after)


def _described(token: Token) -> str:
    return " ".join([token.content, *(f"({flag})" for flag in TOKEN_FLAGS if getattr(token, flag))])


def _same_kind(expected: Surface, actual: Surface) -> Iterator[Change]:
    yield from _differences("variable", expected.variables, actual.variables)
    yield from _differences("injected text", expected.injected_texts, actual.injected_texts)
    yield from _differences("setting", expected.settings, actual.settings)
    if expected.tokens != actual.tokens:
        old, new = ({str(t.id): _described(t) for t in surface.tokens or ()} for surface in (expected, actual))
        yield from _differences("added token", old, new)
    yield from _differences("digest", expected.digests, actual.digests)
    if actual.trailing_bytes not in (0, expected.trailing_bytes):
        yield Change(
            "trailing bytes", "after the last tensor", str(expected.trailing_bytes), str(actual.trailing_bytes)
        )


def _other_formats(expected: Surface, actual: Surface) -> Iterator[Change]:
    """Where both sides have the model in some format, its digest must be a reviewed one."""
    reviewed = {kind: digest for digest, kind in expected.other_formats.items()}
    own = {format_digest(actual): actual.kind} if actual.kind in reviewed else {}
    for digest, kind in {**own, **actual.other_formats}.items():
        if kind in reviewed and digest not in expected.other_formats:
            yield Change("digest", f"of the {kind}'s tokenizer and templates", reviewed[kind], digest)


def _shared_parts(expected: Surface, actual: Surface, skipped: list[str]) -> Iterator[Change]:
    both = (expected, actual)
    # A loaded tokenizer has every variable, so one that only it has is a change too.
    names = {"bos_token", "eos_token"} & expected.variables.keys() & actual.variables.keys()
    if {expected.kind, actual.kind} <= {"folder", "config", "loaded"}:
        defaults = {"bos_token", "eos_token", "unk_token", "pad_token", "mask_token"}
        names |= expected.variables.keys() & actual.variables.keys() | (actual.variables.keys() - defaults)
    names |= set(_printed_words(actual)) - expected.variables.keys()
    yield from _differences("variable", *({n: s.variables[n] for n in sorted(names) if n in s.variables} for s in both))
    if others := sorted((expected.variables.keys() | actual.variables.keys()) - names):
        skipped.append("the variables " + ", ".join(others))
    if is_ollamas(actual) or actual.engine_files or actual.injected:
        yield from _differences("injected text", expected.injected_texts, actual.injected_texts)
        old, new, unseen = ollama_settings(expected, actual)
        yield from _differences("setting", old, new)
        skipped += unseen
    elif expected.injected:
        skipped.append("the text that Ollama adds to every chat")
    if expected.tokens is not None and actual.tokens is not None:
        yield from _control_changes(expected, actual)
        skipped.append("the ids and flags of added tokens")
    elif any(surface.tokens is not None for surface in both):
        skipped.append("control tokens")
    if any(surface.digests or surface.settings for surface in both):
        skipped += ["tokenizer settings", _STAGES]


def _printed_words(model: Surface) -> Iterator[str]:
    """The variables that a template names and that hold words. Unlike a marker, no conversion brings those in."""
    for name, value in model.variables.items():
        if _WORDS.search(value[:2000]) and any(name in template.text for template in model.templates):
            yield name


def _is_added_in_conversion(spelling: str, surface: Surface) -> bool:
    return bool(_PADDING.fullmatch(spelling)) or spelling in later_promotions(surface)


def _control_changes(expected: Surface, actual: Surface) -> Iterator[Change]:
    """Formats flag tokens differently, so a control token on one side need only be listed on the other."""
    from chatproof.model.markers import control_tokens  # Its patterns take time to compile, and most checks skip this.

    old, new = ({token.content for token in surface.tokens or ()} for surface in (expected, actual))
    for surface, others in ((expected, new), (actual, old)):
        for token in control_tokens(surface.tokens or ()):
            if token.content not in others and not _is_added_in_conversion(token.content, surface):
                sides = (token.content, None) if surface is expected else (None, token.content)
                yield Change("control token", token.content, *sides)
