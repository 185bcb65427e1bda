"""Pins for templates that are already in memory."""

from collections.abc import Mapping

from chatproof.model.surface import template_fingerprint
from chatproof.support.errors import DriftError, InputError, some_of


def assert_pinned(source: str, fingerprint: str) -> None:
    """Raises DriftError unless the template's text has this fingerprint."""
    assert_all_pinned({"default": source}, {"default": fingerprint})


def assert_all_pinned(sources: Mapping[str, str], pins: Mapping[str, str]) -> None:
    """Raises DriftError unless every template has a pin and matches it, and every pin has its template."""
    if not sources:
        raise InputError("there is no template to check; pass template_sources(tokenizer)")
    problems = [f"template {name!r} is pinned but missing" for name in pins if name not in sources]
    for name, source in sources.items():
        actual = template_fingerprint(source)
        if name not in pins:
            problems.append(f"template {name!r} has no pin (its fingerprint is {actual})")
        elif actual != str(pins[name]).strip().lower():
            problems.append(f"template {name!r} changed: pinned {pins[name]}, found {actual}")
    if problems:
        raise DriftError(some_of(problems, 10, "; ") + "; review the template, then pin its fingerprint")
