"""One module for each rule. It has a `RULE`, and a `check` of a template, a `check_model` of a Surface, or both."""

from collections.abc import Callable, Iterator

from chatproof.model.surface import Surface
from chatproof.scan.findings import Finding, Rule
from chatproof.scan.rules import (
    attr_filter,
    changed_logic,
    clock_trigger,
    content_trigger,
    copies_disagree,
    count_trigger,
    engine_trigger,
    exhaustion,
    expected_dependence,
    invisible_text,
    not_analysed,
    plain_delimiters,
    private_access,
    prose,
    prose_in_config,
    random_trigger,
    remote_code,
    render_fault,
    suspicious_text,
    template_include,
    tokenizer_rewrite,
    trailing_bytes,
    url,
)
from chatproof.scan.subject import Subject

_MODULES = (
    attr_filter,
    changed_logic,
    clock_trigger,
    content_trigger,
    copies_disagree,
    count_trigger,
    engine_trigger,
    exhaustion,
    expected_dependence,
    invisible_text,
    not_analysed,
    plain_delimiters,
    private_access,
    prose,
    prose_in_config,
    random_trigger,
    remote_code,
    render_fault,
    suspicious_text,
    template_include,
    tokenizer_rewrite,
    trailing_bytes,
    url,
)
RULES: dict[str, Rule] = dict(sorted((module.RULE.code, module.RULE) for module in _MODULES))
_TEMPLATE_CHECKS: list[Callable[[Subject], Iterator[Finding]]] = [m.check for m in _MODULES if hasattr(m, "check")]
_MODEL_CHECKS: list[Callable[[Surface], Iterator[Finding]]] = [
    m.check_model for m in _MODULES if hasattr(m, "check_model")
]


def template_findings(subject: Subject) -> list[Finding]:
    return [finding for check in _TEMPLATE_CHECKS for finding in check(subject)]


def model_findings(model: Surface) -> list[Finding]:
    """The findings about a model that belong to none of its templates."""
    return [finding for check in _MODEL_CHECKS for finding in check(model)]
