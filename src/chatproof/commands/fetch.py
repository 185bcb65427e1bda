"""Downloads one template file from the Hub."""

import re

from chatproof.model.surface import Surface
from chatproof.sources.config import templates_in
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import StrPath, decode, parse_object, write_bytes


def fetch_template(
    repo: str, output: StrPath, *, revision: str, filename: str = "chat_template.jinja", force: bool = False
) -> Surface:
    """Saves one template file from a Hub repository at a full commit. The result's `templates` are those in it."""
    if not re.fullmatch(r"[0-9a-fA-F]{40}", revision):
        raise InputError(f"{revision}: a branch, tag or short hash can move; pass the full 40-character commit")
    if filename not in ("chat_template.jinja", "tokenizer_config.json"):
        raise InputError(f"{filename}: fetch takes chat_template.jinja or tokenizer_config.json; name one")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo := repo.removeprefix("hf://models/").removeprefix("hf://")):
        raise InputError(f"{repo}: not a Hub repository; write OWNER/REPO")
    from chatproof.sources.hub import HubRepository

    repository = HubRepository(repo, revision.lower())
    label, is_config = repository.label(filename), filename.endswith(".json")
    data = repository.read(filename, limits.CONFIG_BYTES if is_config else limits.TEMPLATE_BYTES)
    entry = parse_object(data, label).get("chat_template") if is_config else decode(data, label, "utf-8")
    if not (templates := templates_in(entry, label)):
        raise InputError(f"{label}: holds no chat template; try --filename chat_template.jinja")
    write_bytes(output, data, force=force)
    return Surface(label, "config" if is_config else "template", tuple(templates), revision=repository.commit)
