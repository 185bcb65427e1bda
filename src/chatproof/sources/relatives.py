"""Where else a model's template may come from: a folder of templates, a repository's history, or a base model."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from chatproof.model.surface import Surface
from chatproof.sources import read_all, read_models
from chatproof.sources.addresses import HUB_ADDRESS
from chatproof.sources.errors import Model, NoTemplate
from chatproof.sources.folder_templates import PROCESSOR_CONFIGS, TEMPLATE_SUFFIXES, TOKENIZER_CONFIG, folder_templates
from chatproof.sources.store import Files, LocalFolder
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import decode, parse_object

_MOST_REVISIONS = 50
_REPOSITORY = re.compile(r"(?:https://(?:huggingface|hf)\.co/)?(\w[\w.-]*/\w[\w.-]*)/?", re.ASCII)


def likenesses(model: Surface, others: Sequence[Surface]) -> list[float]:
    """From 0 to 1: the share of neighbouring words and signs that the templates have in common. 1 is the same text."""
    pairs, texts = _pairs(model), {template.text for template in model.templates}

    def likeness(other: Surface) -> float:
        theirs = _pairs(other)
        shared = len(pairs & theirs) / max(1, len(pairs | theirs))
        return shared if texts == {template.text for template in other.templates} else shared * 0.999

    return list(map(likeness, others))


def _pairs(model: Surface) -> set[tuple[str, str]]:
    return set(pairwise(re.findall(r"\w+|[^\w\s]+", " ".join(template.text for template in model.templates))))


def template_collection(folder: str, models: Sequence[Model]) -> list[Surface]:
    """The template files in a local folder, at any depth. There are none if a search of it found a whole model."""
    if not os.path.isdir(folder) or not all(map(_is_no_model, models)):
        return []
    listings = LocalFolder(Path(folder)).walk()
    files = sorted(os.path.join(folder, listing.folder, name) for listing in listings for name in listing.files)
    found = (model for file in files if file.lower().endswith(TEMPLATE_SUFFIXES) for model in read_models(file))
    templates = [model for model in found if isinstance(model, Surface)]  # One that cannot be read is nobody's.
    return templates if templates[1:] or not any(isinstance(model, Surface) for model in models) else []


def _is_no_model(found: Model) -> bool:
    """A folder with nothing but a chat_template.jinja is one more template of the collection."""
    if not isinstance(found, Surface):
        return isinstance(found, NoTemplate)
    has_more = found.variables or found.settings or found.digests or found.engine_files or found.templates[1:]
    return found.kind == "folder" and not has_more


def published_as(model: Surface, address: str) -> tuple[str, str] | None:
    """The address and the day of the earlier commit that brought in this model's templates, if there is one."""
    found = None
    for earlier, day, texts in _revisions(address):
        if all(template.text in texts for template in model.templates):
            found = earlier, day
        elif found:
            break
    return found


def _revisions(address: str) -> Iterator[tuple[str, str, set[str]]]:
    """For the commits before a Hub address, newest first: the address there, the day, and its templates' texts."""
    from chatproof.sources.hub import open_address

    latest, path = open_address(address)
    for commit, day in latest.history()[1 : _MOST_REVISIONS + 1]:
        earlier = f"hf://{latest.repo}@{commit}/{path}".removesuffix("/")
        store = open_address(earlier)[0]
        if store.has_file(path):
            templates = read_all(earlier)[0].templates
        else:  # Only the small files that hold templates are fetched.
            store = store.inside(path + "/") if path else store
            names = {TOKENIZER_CONFIG, *PROCESSOR_CONFIGS}.intersection(store.names)
            configs = {name: parse_object(store.read(name, limits.CONFIG_BYTES), store.label(name)) for name in names}
            templates = folder_templates(store, configs)
        yield earlier, day, {template.text for template in templates}


def base_models(model: Surface) -> list[str]:
    """The Hub addresses that a GGUF or a model card gives for its base. They are claims, and are never followed."""
    import yaml

    claims: list[object] = list(model.hints.values())
    with suppress(InputError, yaml.YAMLError, RecursionError):  # A card is optional, and often malformed.
        header = re.match(r"---\s*\n(.*?)\n---", _card(model.home) if model.home else "", re.DOTALL)
        card = yaml.load(header[1], yaml.BaseLoader) if header else None
        named = card.get("base_model") if isinstance(card, dict) else None
        claims += named if isinstance(named, list) else [named]
    matches = (_REPOSITORY.fullmatch(claim) for claim in claims if isinstance(claim, str))
    return list(dict.fromkeys(f"hf://{match[1]}" for match in matches if match))[:3]


def _card(home: str) -> str:
    store: Files = LocalFolder(Path(home))
    if HUB_ADDRESS.fullmatch(home):
        from chatproof.sources.hub import open_address

        store = open_address(home)[0]
    return decode(store.read("README.md", limits.MIB), home)
