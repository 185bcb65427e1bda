"""Whether each model matches, for a terminal."""

from collections.abc import Iterator, Sequence

from chatproof.commands.check import Checked
from chatproof.pin.compare import Comparison
from chatproof.report.console import paint, plural
from chatproof.sources.errors import Missing, Unreadable
from chatproof.support.invisible import escaped


def outcome_lines(comparison: Comparison, against: str, matches: bool) -> Iterator[str]:
    yield from (f"not compared: {escaped(what)}" for what in comparison.not_compared)
    source, against = escaped(comparison.actual.source), escaped(against)
    if matches:
        what = plural(len(comparison.pairs), "template") if comparison.pairs else "its settings; no template to compare"
        yield f"{paint('match', 'good')}: {source} matches {against} ({what})"
    else:
        count = f" ({plural(len(comparison.changes), 'change')})" if comparison.changes else ""
        yield f"{paint('drift', 'high')}: {source} differs from {against}{count}"


def check_lines(checked: Checked) -> Iterator[str]:
    if checked.impact:
        from chatproof.report.impact import impact_lines  # A check that matches loads no Jinja.

        yield from impact_lines(checked.impact)
        yield from (f"not scanned: {escaped(str(error))}" for error in checked.impact.errors)
    if checked.replayed:
        yield from (f"case {found.case}: {escaped(found.message)}" for found in checked.mismatches)
        same = checked.replayed - len(checked.mismatches)
        yield f"{same} of {plural(checked.replayed, 'case')} replayed the same"
    yield from outcome_lines(checked.comparison, checked.lock, checked.matches)


def fleet_lines(checked: Sequence[Checked], errors: Sequence[Unreadable]) -> Iterator[str]:
    """Names every model that needs attention, after the details have scrolled past."""
    groups = {
        "drifted": [result.comparison.actual.source for result in checked if not result.matches],
        "missing": [error.source for error in errors if isinstance(error, Missing)],
        "not checked": [error.source for error in errors if not isinstance(error, Missing)],
    }
    for title, sources in groups.items():
        yield from (f"{paint(title, 'high')}: {escaped(source)}" for source in sources)
    matching = len(checked) - len(groups["drifted"])
    yield f"{matching} of {plural(len(checked) + len(errors), 'model')} matched."
