"""llama.cpp's preset.ini and LM Studio's model.yaml. Either can replace a GGUF's template or add a system prompt.

Every entry is pinned unless it is known to leave the prompt alone, and every entry that holds words is scanned.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from chatproof.model.surface import DEFAULT, Injected, Surface, Template, digest_of
from chatproof.sources.folder_templates import read_template_file
from chatproof.sources.store import Store
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import decode, parse_object

_SECTION = re.compile(r"\[([^\]]+)\][ \t]*(?:[;#].*)?")
_ENTRY = re.compile(r"([A-Za-z_][\w.-]*)[ \t]*=([^;#]*).*", re.ASCII)
_SAMPLING_OR_SPEED = frozenset(
    """version temp temperature top-k top-p min-p seed repeat-penalty presence-penalty frequency-penalty batch-size
    ubatch-size threads n-gpu-layers ngl flash-attn mmap mlock parallel kv-unified cache-type-k cache-type-v""".split()
)
_NAMES_A_MODEL = ("m", "model", "mu", "model-url", "hf", "hfr", "hf-repo", "dr", "docker-repo")
_PROMPT_TEXT = re.compile(r"prompt$|^sys$|^p$|prefix$|suffix$|message$|manualPromptTemplate", re.IGNORECASE)
_NOT_TEXT = re.compile(r"true|false|null|~|[-+]?\.?\d[\w.+-]*", re.IGNORECASE)
# LM Studio shows these to people, and not to the model.
_CAPTION = re.compile(r"(?:displayName|description)$|^suggestions.*message$")


def read_preset(store: Store, name: str) -> Surface:
    label = store.label(name)
    templates, unread = [], []
    entries: dict[str, str] = {}
    for place, key, value in _ini_entries(decode(store.read(name, limits.TEMPLATE_BYTES), label), label):
        # An option can also go by the name of its environment variable.
        option = key.removeprefix("LLAMA_ARG_").removeprefix("LLAMA_").lower().replace("_", "-")
        if option == "chat-template" and "{" in value:  # Without braces, it names a format built into llama.cpp.
            templates.append(Template(DEFAULT, value, label, place))
        elif option == "chat-template-file" and posixpath.normpath(value) in store.names:
            templates.append(replace(read_template_file(store, posixpath.normpath(value)), file=place))
        elif option == "chat-template-kwargs":
            variables = parse_object(value, f"{label}: {place}")
            entries.update(_leaves(variables, place, label))
            entries[place] = digest_of(variables)  # As text, `false` and "False" would be the same.
        elif option not in _SAMPLING_OR_SPEED:
            entries[place] = value
            if option in _NAMES_A_MODEL or option.endswith(("file", "template")):
                unread.append(f"what {name} names in {place} ({value})")
    return _surface(label, "llama.cpp", templates, entries.items(), unread)


def _ini_entries(text: str, label: str) -> Iterator[tuple[str, str, str]]:
    """Each entry's place, key and value. As in llama.cpp, `;` or `#` starts a comment even inside a value."""
    section, seen = "default", set()
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.lstrip(" \t")[:1] in ("", ";", "#"):
            continue
        header, entry = _SECTION.fullmatch(line), _ENTRY.fullmatch(line)
        if not header and not entry:
            raise InputError(f"{label}: line {number}: llama.cpp would refuse this; write [SECTION] or KEY = VALUE")
        section = header[1] if header else section
        place = f"[{section}] {entry[1]}" if entry else f"[{section}]"
        if place in seen:
            raise InputError(f"{label}: line {number}: repeats {place}; keep one")
        seen.add(place)
        if entry:
            yield place, entry[1], entry[2].strip(" \t")


def read_model_yaml(store: Store, name: str) -> Surface:
    label = store.label(name)
    document = _load_yaml(decode(store.read(name, limits.TEMPLATE_BYTES), label), label)
    if isinstance(document, dict):
        document.pop("metadataOverrides", None)  # Sizes and formats for the catalogue, which requantising changes.
    templates, entries = [], {}
    for count, (place, value) in enumerate(_leaves(document, "", label)):
        if count > limits.PRESET_ENTRIES or place in entries:
            cause = f"repeats {place}" if place in entries else f"has more than {limits.PRESET_ENTRIES:,} entries"
            raise InputError(f"{label}: {cause}; check that it is the right file")
        entries[place] = value
    for place in [place for place in entries if place.endswith("jinjaPromptTemplate.template")]:
        templates.append(Template(DEFAULT, entries.pop(place), label, place))
    return _surface(label, "LM Studio", templates, entries.items(), [])


def _load_yaml(text: str, label: str) -> Any:
    import yaml

    class Loader(yaml.BaseLoader):
        """Builds only strings, lists and dictionaries, and refuses a key that appears twice."""

        def construct_scalar(self, node: Any) -> str:
            """Keeps the quotes where, without them, the value would be a number, a boolean or null."""
            value = str(super().construct_scalar(node))
            is_text = node.style or node.tag != self.DEFAULT_SCALAR_TAG
            return f"'{value}'" if is_text and _NOT_TEXT.fullmatch(value) else value

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            mapping = super().construct_mapping(node, deep)
            if len(mapping) != len(node.value):
                raise yaml.YAMLError(f"a key appears twice near line {node.start_mark.line + 1}")
            return mapping

    try:
        return yaml.load(text, Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{label}: invalid YAML ({cause}); correct it or get a fresh copy") from None


def _leaves(value: Any, place: str, label: str, depth: int = 0) -> Iterator[tuple[str, str]]:
    """Each value with its dotted path. A list item that has a `key` goes by that, and not by its position."""
    if depth > limits.NESTING:
        raise InputError(f"{label}: nested more than {limits.NESTING} levels deep; flatten it")
    if not isinstance(value, dict | list) or not value:
        yield place, str(value)
        return
    if isinstance(value, list) and place == "customFields":  # Their effects add to the system prompt in this order.
        yield place, ",".join(str(member.get("key")) for member in value if isinstance(member, dict))
    for step, member in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(value, list) and isinstance(member, dict) and isinstance(member.get("key"), str):
            step, member = member["key"], {key: each for key, each in member.items() if key != "key"}
        yield from _leaves(member, f"{place}.{step}".removeprefix("."), label, depth + 1)


def _surface(
    label: str, engine: str, templates: list[Template], entries: Iterable[tuple[str, str]], unread: list[str]
) -> Surface:
    injected: dict[str, Injected] = {}
    settings: dict[str, str] = {}
    for place, value in entries:
        key = place.removesuffix(".value").rpartition(" ")[2]
        is_text = _PROMPT_TEXT.search(key) or (re.search(r"\w\W*\s\W*\w", value[:2000]) and not _CAPTION.search(place))
        if is_text and value:
            injected[place] = Injected(value)
        else:
            settings[place] = value
    used = tuple(replace(template, used_by=(engine,)) for template in templates)
    return Surface(label, "config", used, injected=injected, settings=settings, unread=tuple(unread))
