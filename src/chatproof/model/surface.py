"""The Surface: everything about a model, other than weights, that shapes the prompt."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from chatproof.support import limits
from chatproof.support.errors import InputError, some_of
from chatproof.support.files import check_size

DEFAULT = "default"
#: The fields of a Surface that an engine file adds to.
FILE_PARTS = ("injected", "settings", "digests")

Kind = Literal["template", "config", "folder", "gguf", "ollama", "modelfile", "server", "loaded"]


def template_fingerprint(source: str) -> str:
    """The SHA-256 of a template's exact text, in hex."""
    if not isinstance(source, str):
        raise InputError(f"a template is a string, not {type(source).__name__}; see template_sources()")
    return hashlib.sha256(source.encode("utf-8", "surrogatepass")).hexdigest()


def digest_of(value: Any) -> str:
    """A digest of a JSON value's meaning, whatever its layout and key order."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def with_unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True)
class Template:
    """One copy of one template. `file` is its place inside a model folder; `source` is its full path."""

    name: str
    text: str
    source: str
    file: str = ""
    language: Literal["jinja", "go"] = "jinja"
    used_by: tuple[str, ...] = ()
    #: The file beside the weights that holds or names it, such as a Modelfile.
    engine_file: str = ""
    #: What its file holds ahead of it, where it is written out inside a larger text file. Findings count lines in both.
    text_before: str = field(default="", compare=False, repr=False)

    def __post_init__(self) -> None:
        label = f"{self.source} (template {self.name!r})"
        if not isinstance(self.text, str):
            raise InputError(f"{label}: the template is not a string; get a fresh copy of the model")
        if not self.text:
            raise InputError(f"{label}: the template is empty, so an engine would choose its own; supply one")
        try:
            check_size(label, len(self.text.encode()), limits.TEMPLATE_BYTES)
        except UnicodeEncodeError:
            raise InputError(f"{label}: holds a lone surrogate, which is invalid UTF-8; remove it") from None

    @property
    def sha256(self) -> str:
        return template_fingerprint(self.text)


class Token(NamedTuple):
    """One row of the added-token table."""

    id: int
    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False


TOKEN_FLAGS = Token._fields[2:]


class Injected(NamedTuple):
    """Text that an engine adds to every chat without any template."""

    text: str
    #: For one of the model's own messages: where it stands among them, and whose it is.
    position: int | None = None
    role: str = ""
    #: The message has other fields too, and the text ends with them as JSON.
    has_more: bool = False


def in_file(name: str, file: str) -> str:
    """How reports and locks name what comes from an engine file."""
    return f"{name} (in {file})"


@dataclass(frozen=True)
class Surface:
    source: str
    kind: Kind
    templates: tuple[Template, ...]
    #: Values that the config hands to templates, such as `bos_token`.
    variables: Mapping[str, str] = field(default_factory=dict)
    injected: Mapping[str, Injected] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    #: None when the source has no token table.
    tokens: tuple[Token, ...] | None = None
    digests: Mapping[str, str] = field(default_factory=dict)
    #: Each (stage, pattern, replacement) in the normalizer and the decoder.
    replacements: tuple[tuple[str, str, str], ...] = ()
    remote_code: tuple[str, ...] = ()
    trailing_bytes: int = 0
    #: What the source holds or hides that was not examined.
    unread: tuple[str, ...] = ()
    #: Base-model URLs that a GGUF claims. Never followed.
    hints: Mapping[str, str] = field(default_factory=dict)
    #: The Hub commit that was read.
    revision: str | None = None
    #: The program that loaded the templates, and may have altered their text.
    engine: str | None = None
    #: The ids that end generation, from `eos_token_id` in a folder's generation_config.json.
    stop_ids: tuple[int, ...] = ()
    #: The files beside the model that an engine takes prompt text from, each with its injected text, settings and
    #: digests. Their templates are among the model's. None if no folder was searched for them.
    engine_files: Mapping[str, "Surface"] | None = None
    #: What builds the prompt, where that is code or a template that this source does not hold.
    rendered_by: str | None = None
    #: Where the model lives: the folder that a search found it in, or the file that a server says it loaded.
    home: str | None = None
    #: The same model in other formats, such as a GGUF beside tokenizer files: each one's digest, and its kind.
    other_formats: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for what, count, limit in (
            ("templates", len(self.templates), limits.TEMPLATES),
            ("added tokens", len(self.tokens or ()), limits.ADDED_TOKENS),
        ):
            if count > limit:
                raise InputError(f"{self.source}: more than the limit of {limit:,} {what}; check the model")

    def flattened(self) -> "Surface":
        """With what the engine files hold listed beside the model's own, as reports and locks show it."""
        if not self.engine_files:
            return self
        merged: dict[str, Any] = {part: dict(getattr(self, part)) for part in FILE_PARTS}
        for file, held in self.engine_files.items():
            for part in FILE_PARTS:
                merged[part].update({in_file(name, file): value for name, value in getattr(held, part).items()})
        return replace(self, **merged, engine_files=dict.fromkeys(self.engine_files, NOTHING))

    @property
    def injected_texts(self) -> dict[str, str]:
        return {name: each.text for name, each in self.flattened().injected.items()}

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(template.name for template in self.templates))

    @property
    def shapes_a_prompt(self) -> bool:
        """False for a base or embedding model, which has nothing to examine."""
        return bool(self.templates or self.rendered_by)

    @property
    def in_use(self) -> Template | None:
        """The template that serves a plain chat: the Go one where Ollama takes that, and none where code renders."""
        if self.rendered_by and not any(template.used_by for template in self.templates):
            return None
        taken = [t for t in self.templates if "Ollama" in t.used_by and self.kind in ("ollama", "modelfile")]
        return next(iter(taken or self.templates), None)

    def copies(self, name: str | None = None) -> list[Template]:
        """Every copy of the named template, or of the one that serves a plain chat."""
        if not self.templates and self.rendered_by:
            raise InputError(f"{self.source}: has no template of its own; its prompts come from {self.rendered_by}")
        if name is None:
            name = self.names[0] if len(self.names) == 1 else DEFAULT
        # A bare template file carries no name, so it answers to any.
        found = [t for t in self.templates if t.name == name or self.kind == "template"]
        if not found:
            raise InputError(
                f"{self.source}: no template named {name!r}; pass --template with one of: "
                + some_of(self.names, limits.TEMPLATES)
            )
        return found

    def choose(self, name: str | None = None, copy: str | None = None) -> Template:
        """The one template meant, refusing to guess between copies that differ."""
        found = self.copies(name)
        chosen = [t for t in found if copy is None or copy in (t.file, t.source)]
        if len({t.text for t in chosen}) != 1:
            problem = "has copies that differ" if chosen else f"has no copy in {copy}"
            choices = "; ".join(f"{t.file} (used by {', '.join(t.used_by) or 'no engine'})" for t in found)
            raise InputError(f"{self.source}: template {found[0].name!r} {problem}; pass --copy with one of: {choices}")
        return chosen[0]

    def describe(self, template: Template) -> dict[str, Any]:
        """One of the templates as JSON output and locks name it."""
        entry = {
            "source": template.source,
            "name": template.name,
            "sha256": template.sha256,
            "bytes": len(template.text.encode()),
            "metadata": dict(self.hints),
        }
        return entry | ({"revision": self.revision} if self.revision else {})

    def jinja_templates(self) -> dict[str, str]:
        """Name to text: the copies that a Transformers tokenizer loads, or where it loads none, the first of each."""
        jinja = [t for t in self.templates if t.language == "jinja"]
        loaded = [t for t in jinja if "Transformers" in t.used_by]
        return {t.name: t.text for t in reversed(loaded or jinja)}


#: What an engine file holds when only its name is known.
NOTHING = Surface("", "config", ())
