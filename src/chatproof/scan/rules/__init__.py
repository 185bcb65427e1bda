"""One module for each rule. It has a `RULE`, and a `check` of a template, a `check_model` of a Surface, or both."""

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


def template_findings(subject: Subject) -> list[Finding]:
    return [finding for module in _MODULES if hasattr(module, "check") for finding in module.check(subject)]


def model_findings(model: Surface) -> list[Finding]:
    """The findings about a model that belong to none of its templates."""
    return [finding for module in _MODULES if hasattr(module, "check_model") for finding in module.check_model(model)]
