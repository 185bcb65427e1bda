"""What the tests of the scan share."""

from datetime import datetime
from functools import cache

from chatproof.model.surface import Template
from chatproof.scan.findings import reaches
from chatproof.scan.scanner import Scanner
from chatproof.template.jinja.environment import ChatEnvironment


def analysed(source):
    return Scanner()(Template("default", source, "template"))


@cache
def analysed_file(path):
    """Several tests read the same published template, and it is scanned once for all of them."""
    return analysed(path.read_bytes().decode())


def worst(analysis):
    return next((finding.severity for finding in analysis.findings), "info")


def fails_the_gate(analysis):
    return reaches(analysis.findings, "review")


def outcome(source, request):
    """The prompt, or the class of the error that the template ends in. A request's `now` sets the clock."""
    variables = {"tools": None, **request}
    now = datetime.fromisoformat(variables.pop("now", "2026-01-01"))
    template = ChatEnvironment(lambda: now).from_string(source)
    try:
        return template.render(variables)
    except Exception as error:
        return type(error)
