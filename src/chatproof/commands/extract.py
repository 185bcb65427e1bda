"""Writes a model's or a lock's template to a file, byte for byte."""

from chatproof.model.surface import Surface, Template
from chatproof.pin.lockfile import default_path
from chatproof.pin.locks import Locks
from chatproof.pin.verify import read_one
from chatproof.support.errors import InputError, some_of
from chatproof.support.files import StrPath, guarding_inputs, write_bytes


@guarding_inputs()
def extract_template(
    source: StrPath, output: StrPath, *, template: str | None = None, copy: str | None = None, force: bool = False
) -> Template:
    """Writes the exact bytes of one of a model's templates."""
    return save_template(read_one(source), output, template, copy, force)


@guarding_inputs()
def export_template(
    lock: StrPath | None, output: StrPath, *, template: str | None = None, copy: str | None = None, force: bool = False
) -> Template:
    """Writes the exact bytes of a pinned template, for an engine's override flag."""
    first, *others = Locks(lock or default_path())
    if others:
        paths = some_of([pinned.path for pinned in (first, *others)])
        raise InputError(f"{lock or default_path()}: holds several locks; pass --lock with one of: {paths}")
    return save_template(first.lock.surface, output, template, copy, force)


def save_template(model: Surface, output: StrPath, name: str | None, copy: str | None, force: bool) -> Template:
    template = model.choose(name, copy)
    write_bytes(output, template.text.encode(), force=force)
    return template
