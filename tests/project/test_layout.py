"""The parts of the source, and what each may import."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from builders import ROOT

SOURCE = ROOT / "src/chatproof"


def imports_of(path):
    """Each module of the package that this file names in an import, at any depth."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("chatproof."):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))


def test_imports_run_one_way():
    rows = re.findall(
        r"^\| ((?:`[a-z]+`,? )+)\|", (ROOT / "docs/contributing/architecture.md").read_text().split("## ")[0], re.M
    )
    rank = {
        name: (row, place) for row, names in enumerate(rows) for place, name in enumerate(re.findall(r"\w+", names))
    }
    for path in SOURCE.rglob("*.py"):
        part = path.relative_to(SOURCE).with_suffix("").parts[0]
        for used in (module.split(".")[1] for module in imports_of(path)):
            assert part.startswith("__") or rank[used] <= rank[part], f"{path} imports {used}"


@pytest.mark.parametrize("part", ["chat", "guard", "masks", "probe", "gateway", "commands", "report"])
def test_a_parts_modules_import_each_other_in_no_circle(part):
    paths = [path for path in (SOURCE / part).rglob("*.py") if path.stem != "__init__"]
    graph = {".".join(path.relative_to(SOURCE.parent).with_suffix("").parts): set(imports_of(path)) for path in paths}
    assert set(TopologicalSorter(graph).static_order()) >= graph.keys()
