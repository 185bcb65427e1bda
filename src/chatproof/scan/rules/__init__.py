"""One module for each rule. It has a `RULE`, and a `check` of a template, a `check_model` of a Surface, or both."""

from collections.abc import Callable, Iterator
from importlib import import_module
from pkgutil import iter_modules

from chatproof.model.surface import Surface
from chatproof.scan.findings import Finding, Rule
from chatproof.scan.rules import attr_filter, private_access
from chatproof.scan.subject import Subject

_MODULES = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
RULES: dict[str, Rule] = dict(sorted((module.RULE.code, module.RULE) for module in _MODULES))
#: For messages: the rules whose findings keep a template from being rendered.
HOST_CODES = f"{private_access.RULE.code} to {attr_filter.RULE.code}"
_TEMPLATE_CHECKS: list[Callable[[Subject], Iterator[Finding]]] = [m.check for m in _MODULES if hasattr(m, "check")]
_MODEL_CHECKS: list[Callable[[Surface], Iterator[Finding]]] = [
    m.check_model for m in _MODULES if hasattr(m, "check_model")
]


def template_findings(subject: Subject) -> list[Finding]:
    return [finding for check in _TEMPLATE_CHECKS for finding in check(subject)]


def model_findings(model: Surface) -> list[Finding]:
    """The findings about a model that belong to none of its templates."""
    return [finding for check in _MODEL_CHECKS for finding in check(model)]
