"""The ways of naming a model, and when two names mean the same one."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

HUB_ADDRESS = re.compile(r"hf://(?:models/)?([\w.-]+/[\w.-]+)(?:@(refs/(?:pr|convert)/[\w.-]+|[^/]+))?(?:/(.*?))?/?")
OLLAMA_DEFAULTS = ("registry.ollama.ai", "library")
_HUB_CACHE = r"(?:^|/)models--([\w.-]+?)--([\w.-]+)/snapshots/[0-9a-f]{40}(/.+)?$"


def is_server(address: str) -> bool:
    return address.startswith(("http://", "https://"))


def is_local(address: str) -> bool:
    return not is_server(address) and not address.startswith(("hf://", "ollama:"))


def canonical(address: str) -> str:
    """One spelling for each model. A Hub revision is left out, so that an update finds the lock of the last review."""
    if hub := HUB_ADDRESS.fullmatch(address):
        return f"hf://{hub[1].lower()}/{hub[3] or ''}".removesuffix("/")
    if address.startswith("ollama:"):
        return "ollama:" + _ollama_name(address.removeprefix("ollama:"))
    if is_server(address):
        url, _, model = address.partition("#")
        root = url.rstrip("/").removesuffix("/v1")
        return f"{root}#{unquote(model).removesuffix(':latest')}" if model else root
    # The last part stays as it is. A link such as `current` must keep its lock when it is pointed elsewhere.
    folder, name = os.path.split(os.path.abspath(address))
    return os.path.join(os.path.realpath(folder), name)


def other_names(address: str) -> Iterator[str]:
    """The canonical names under which this model may have been locked, with the closest first."""
    yield canonical(address)
    if is_server(address) and (model := address.partition("#")[2]):
        yield canonical(f"ollama:{unquote(model)}")
    if not is_local(address):
        return
    yield os.path.realpath(address)
    if cached := in_hub_cache(address):
        yield canonical(cached)
    elif not os.path.lexists(address):
        yield canonical(f"hf://{address}")  # Transformers and vLLM name a repository as OWNER/REPO.


def in_hub_cache(path: str) -> str | None:
    """The Hub address of what lies at `path`, if that is in huggingface_hub's cache."""
    cached = re.search(_HUB_CACHE, os.path.abspath(path).replace(os.sep, "/"))
    return f"hf://{cached[1]}/{cached[2]}{cached[3] or ''}" if cached else None


def folders_above(address: str) -> Iterator[str]:
    """The canonical name of a local or Hub address, and then of each folder that holds it, with the nearest first."""
    yield (name := canonical(address))
    if is_local(address):
        for parent in Path(os.path.abspath(address)).parents:
            yield canonical(str(parent))
    while name.startswith("hf://") and name.count("/") > 3:
        yield (name := name.rpartition("/")[0])


def relative(address: str, folder: str) -> str:
    """The path from `folder` to `address`. It is `.` for the folder itself, and for a source that has no folders."""
    if address.startswith("hf://"):
        return canonical(address).removeprefix(canonical(folder)).removeprefix("/") or "."
    return Path(os.path.relpath(address, folder)).as_posix() if is_local(address) else "."


def _ollama_name(name: str) -> str:
    """Ollama ignores letter case in names, and has a default host, namespace and tag."""
    name = name.lower().removesuffix(":latest")
    for default in OLLAMA_DEFAULTS:
        name = name.removeprefix(default + "/")
    return name
