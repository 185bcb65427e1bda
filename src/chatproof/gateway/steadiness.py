"""A server renders again when it generates, so a seal holds only for a template that then writes the same."""

import re

from jinja2 import nodes

from chatproof.model.surface import Template
from chatproof.template.jinja.syntax import Parsed

_CLOCK = "strftime_now"
_NO_FINER_THAN_A_DAY = re.compile(r"(?:[^%]|%-?[aAbBCdDeFgGhjmuUVwWxyY%])*")


def unsteadiness(template: Template) -> str | None:
    """Why two renders of one request could differ. A Go template has no chance, and only dates."""
    found = Parsed(template.text).all_nodes if template.language == "jinja" else []
    only_tested = {id(node.node) for node in found if _is_test_of_presence(node)}  # type: ignore[attr-defined]
    only_tested |= {id(node.test) for node in found if isinstance(node, nodes.If | nodes.CondExpr)}
    harmless = only_tested | {id(node.node) for node in found if _is_date(node)}  # type: ignore[attr-defined]
    for node in found:
        name = node.name if isinstance(node, nodes.Name) else None
        if (name == "lipsum" and id(node) not in only_tested) or _may_choose_at_random(node):
            return "it can choose at random"
        if name == _CLOCK and id(node) not in harmless:
            return "it can read the time of day"
    return None


def _is_date(node: nodes.Node) -> bool:
    if not isinstance(node, nodes.Call) or len(node.args) != 1 or node.kwargs or node.dyn_args or node.dyn_kwargs:
        return False
    form = node.args[0]
    return isinstance(form, nodes.Const) and bool(_NO_FINER_THAN_A_DAY.fullmatch(str(form.value)))


def _is_test_of_presence(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Test) and node.name in ("defined", "undefined", "callable", "none")


def _may_choose_at_random(node: nodes.Node) -> bool:
    """`map` takes the name of a filter, which a template could work out as it runs."""
    if not isinstance(node, nodes.Filter):
        return False
    applied = [getattr(name, "value", "random") for name in node.args[:1]] + ["random"] * bool(node.dyn_args)
    return node.name == "random" or (node.name == "map" and "random" in applied)
