"""Which of a folder's Python files a remote tokenizer or processor would run. They are read as text alone."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from chatproof.model.surface import with_unix_newlines
from chatproof.sources.store import Files
from chatproof.support import limits

# The module, and then the members: either in parentheses, with any comments, or the rest of the statement.
_RELATIVE_IMPORT = re.compile(r"\bfrom\s*(\.[\w.\s]{0,200}?)\bimport\b[ \t]*(\((?:#.*|[^)#]+)*|[\w, \t]*)")


def code_files(store: Files, classes: Iterable[str]) -> list[str]:
    """The modules that define `classes`, and every module in the folder that they import."""
    found: list[str] = []
    modules = [name.rpartition("--")[2].rpartition(".")[0].replace(".", "/") for name in classes]
    while modules:
        module = modules.pop()
        for file in (f"{module}.py", f"{module}/__init__.py"):
            if file in store.names and file not in found:
                found.append(file)
                modules += _imported(file, store.read(file, limits.CONFIG_BYTES).decode(errors="replace"))
    return found


def _imported(file: str, code: str) -> Iterator[str]:
    """The path of each module that a relative import could mean. A member may be a module too."""
    for dotted, members in _RELATIVE_IMPORT.findall(with_unix_newlines(code).replace("\\\n", " ")):
        dotted = "".join(dotted.split())
        inner = dotted.lstrip(".")
        path = posixpath.join(file, *[".."] * (len(dotted) - len(inner)))
        for step in inner.split("."):
            yield (path := posixpath.normpath(posixpath.join(path, step)))
        yield from (posixpath.normpath(f"{path}/{member}") for member in re.findall(r"\w+", members))
