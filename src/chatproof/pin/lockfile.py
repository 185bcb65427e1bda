"""The lock file, as docs/contributing/lock-file.md specifies it, and chatpin's."""

import json
import os
import re
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from chatproof.model.surface import (
    FILE_PARTS,
    TOKEN_FLAGS,
    Injected,
    Kind,
    Surface,
    Template,
    Token,
    digest_of,
    in_file,
)
from chatproof.seal.record import Seal, Sight
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import StrPath, parse_object, read_bytes
from chatproof.support.invisible import is_unprintable

DEFAULT_PATH, CHATPIN_PATH = "chatproof.lock.json", "chatpin.lock.json"
DEFAULT_FOLDER = "chatproof.locks"
SCHEMA_VERSION = 3
_WAY_OUT = "restore it, or delete it and lock again with its --note, --cases and --sees"
# A model's own message is stored under such a name, as its text followed by any other fields as JSON.
_MESSAGE = re.compile(r"message (\d{1,9}) \((.*?)\)", re.DOTALL)
_OTHER_FIELDS = re.compile(r'\{"(?:images|thinking|tool_calls|tool_name|tool_call_id)": ', re.IGNORECASE)
# A line, or on a one-line template about 80 characters that end at a tag, so that a diff stays local.
_PIECE = r"[^\n]{0,120}\n|[^\n]{40,160}?(?:%\}|\}\})|[^\n]{1,160}"


@dataclass(frozen=True)
class GoldenCase:
    """A request and what it must become: token ids, or text where the source has no usable tokenizer."""

    request: Mapping[str, Any]
    ids: tuple[int, ...] | None = None
    text: str | None = None
    #: The language of the template that rendered it.
    language: Literal["jinja", "go"] = "jinja"


@dataclass(frozen=True)
class Lock:
    surface: Surface
    #: Set when the lock pins this one template and nothing else.
    only: str | None = None
    #: The id and the message of each accepted finding. None in a chatpin lock, which has no such list.
    reviewed: Mapping[str, str] | None = field(default_factory=dict)
    cases: tuple[GoldenCase, ...] = ()
    note: str | None = None
    upstream: Mapping[str, Any] | None = None
    #: The source as it was named: a whole folder, or a branch, where the Surface names one file or one commit.
    address: str | None = None
    #: The folder that was named to `lock`, where the model lies deeper in it. A bare check searches all of it.
    searched: str | None = None
    #: The format that it was read from. A chatpin lock counts as 1.
    version: int = SCHEMA_VERSION
    #: The file that it was read from.
    path: str = field(default=DEFAULT_PATH, compare=False)
    #: What each template may write, by its SHA-256. Empty before version 3.
    seals: Mapping[str, Seal] = field(default_factory=dict)
    #: The words that `--sees` lets the templates see.
    sees: tuple[str, ...] = ()

    def seal_like(self, template: Template) -> Seal | None:
        """The seal of this template, or of the one that it replaces."""
        namesakes = (each.sha256 for each in self.surface.templates if each.name == template.name)
        return self.seals.get(template.sha256) or self.seals.get(next(namesakes, ""))


def default_path() -> str:
    return next(filter(os.path.lexists, (DEFAULT_PATH, DEFAULT_FOLDER, CHATPIN_PATH)), DEFAULT_PATH)


def read_lock(path: StrPath | None = None) -> Lock:
    """Reads a lock and verifies its own hashes."""
    path = default_path() if path is None else path
    if not os.path.lexists(path):
        raise InputError(f"{path}: no such lock; pass --lock, or make one with `chatproof lock SOURCE --reviewed`")
    if os.path.isdir(path):
        raise InputError(f"{path}: a folder of locks, but this needs one lock; pass --lock with one of its files")
    return parse_lock(read_bytes(path, limits.LOCK_BYTES), os.fspath(path))


def parse_lock(data: bytes, label: str) -> Lock:
    if re.search(rb"(?m)^(?:<{7}|={7}|>{7})", data):
        raise InputError(f"{label}: holds a merge conflict; keep one side whole, as `git checkout --ours` does")
    document = _Object(parse_object(data, label, _WAY_OUT), label)
    tool, version = document.get("tool", str), document.get("schema_version", int)
    if tool not in ("chatproof", "chatpin") or document.get("algorithm", str) != "sha256":
        raise InputError(f"{label}: not a SHA-256 lock from chatproof or chatpin; pass the right file")
    if not 1 <= version <= (1 if tool == "chatpin" else SCHEMA_VERSION):
        raise InputError(f"{label}: lock format {version} is not one that this release reads; upgrade chatproof")
    upstream = document.get("upstream", dict, None)
    if tool == "chatpin":
        entry = _Object(document.get("template", dict), label)
        template = _template(entry, entry.get("text", str))
        surface = Surface(template.source, "template", (template,), hints=entry.get("metadata", dict, {}))
        return Lock(surface, template.name, None, upstream=upstream, version=1)
    templates = tuple(_template(e, "".join(e.items("text", str))) for e in document.objects("templates"))
    rendered_by = document.get("rendered_by", str, None)
    if not (templates or rendered_by) or document.get("kind", str) not in typing.get_args(Kind):
        raise document.damaged("it has no template, or an unknown kind of source")
    has_tokens = document.get("added_tokens", list, None) is not None
    was_searched = document.get("engine_files", list, None) is not None
    surface = Surface(
        document.get("source", str),
        document.get("kind", str),
        templates,
        variables=document.strings("variables"),
        injected={name: _injected(name, text) for name, text in document.strings("injected").items()},
        settings=document.get("settings", dict),
        tokens=tuple(map(_token, document.objects("added_tokens"))) if has_tokens else None,
        digests=document.strings("digests"),
        trailing_bytes=document.get("trailing_bytes", int),
        unread=tuple(document.items("unread", str)),
        hints=document.strings("metadata"),
        revision=document.get("revision", str, None),
        rendered_by=rendered_by,
        other_formats=document.strings("other_formats") if "other_formats" in document.values else {},
    )
    lock = Lock(
        _by_file(surface, document.items("engine_files", str)) if was_searched else surface,
        document.get("only", str, None),
        document.strings("reviewed"),
        tuple(map(_case, document.objects("cases"))),
        document.get("note", str, None),
        upstream,
        document.get("address", str, None),
        document.get("searched", str, None),
        version,
        label,
    )
    if version >= 3:
        seals = {entry.get("template", str): _seal(entry) for entry in document.objects("seals")}
        if seals.keys() != {template.sha256 for template in templates}:
            raise document.damaged("its seals are not those of its templates")
        lock = replace(lock, seals=seals, sees=tuple(document.items("sees", str)))
    if document.get("sha256", str) != _checksum(document.values):
        raise document.damaged("its contents do not match its own sha256")
    return lock


_REQUIRED: Any = object()


class _Object:
    """A JSON object whose members are checked as they are taken."""

    def __init__(self, values: dict[str, Any], label: str) -> None:
        self.values, self.label = values, label

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self.label}: the lock is damaged or was edited ({cause}); {_WAY_OUT}")

    def get(self, key: str, kind: type, default: Any = _REQUIRED) -> Any:
        value = self.values.get(key)
        if value is None and default is not _REQUIRED:
            return default
        if type(value) is not kind:
            raise self.damaged(f"{key!r} is missing or of the wrong type")
        return value

    def items(self, key: str, kind: type) -> list[Any]:
        values: list[Any] = self.get(key, list)
        if any(type(value) is not kind for value in values):
            raise self.damaged(f"an item of {key!r} is of the wrong type")
        return values

    def objects(self, key: str) -> Iterator["_Object"]:
        return (_Object(value, self.label) for value in self.items(key, dict))

    def strings(self, key: str) -> dict[str, str]:
        inner = _Object(self.get(key, dict), self.label)
        return {name: inner.get(name, str) for name in inner.values}


def _template(entry: _Object, text: str) -> Template:
    language = entry.get("language", str, "jinja")
    if not text or language not in ("jinja", "go"):
        raise entry.damaged("a template is empty, or in an unknown language")
    used_by = tuple(entry.items("used_by", str)) if "used_by" in entry.values else ()
    source = entry.get("source", str, entry.label)
    template = Template(entry.get("name", str), text, source, entry.get("file", str, ""), language, used_by)
    if template.sha256 != entry.get("sha256", str):
        raise entry.damaged(f"the text of template {template.name!r} does not match its sha256")
    return template


def _injected(name: str, text: str) -> Injected:
    if message := _MESSAGE.match(name):
        return Injected(text, int(message[1]), message[2], bool(_OTHER_FIELDS.search(text)))
    return Injected(text)


def _by_file(flat: Surface, files: list[str]) -> Surface:
    """Undoes `Surface.flattened`, which is the form that a lock stores."""
    own = {part: dict(getattr(flat, part)) for part in FILE_PARTS}
    held, templates = {}, flat.templates
    for file in files:
        end = in_file("", file)
        parts: dict[str, Any] = {
            part: {name.removesuffix(end): values.pop(name) for name in list(values) if name.endswith(end)}
            for part, values in own.items()
        }
        held[file] = Surface(file, "config", (), **parts)
        templates = tuple(
            replace(t, engine_file=file) if t.file == file or t.file.endswith(end) else t for t in templates
        )
    return replace(flat, templates=templates, engine_files=held, **own)  # type: ignore[arg-type]


def _token(entry: _Object) -> Token:
    flags = entry.items("flags", str)
    return Token(entry.get("id", int), entry.get("content", str), *(flag in flags for flag in TOKEN_FLAGS))


def _seal(entry: _Object) -> Seal:
    facts, values = entry.items("facts", list), entry.get("values", list)
    if not all(fact and all(type(term) is str for term in fact) for fact in facts) or not all(entry.items("sees", str)):
        raise entry.damaged("a seal has an empty word, or a fact that is not a list of strings")
    sight = Sight(tuple(entry.items("sees", str)), tuple(values), entry.get("sorts", bool))
    return Seal(tuple(map(tuple, facts)), sight, tuple(entry.items("dates", str)), entry.strings("tokens"))


def _case(entry: _Object) -> GoldenCase:
    if "ids" in entry.values:
        return GoldenCase(entry.get("request", dict), ids=tuple(entry.items("ids", int)))
    language: Literal["jinja", "go"] = "go" if entry.get("language", str, None) == "go" else "jinja"
    return GoldenCase(entry.get("request", dict), text=entry.get("text", str), language=language)


def _checksum(document: Mapping[str, Any]) -> str:
    """Catches a bad merge or a slip in an editor. It is no signature: whoever can edit the lock can redo it."""
    return digest_of({key: value for key, value in document.items() if key not in ("sha256", "note")})


def format_lock(lock: Lock) -> bytes:
    surface = lock.surface.flattened()
    document: dict[str, Any] = {
        "schema_version": SCHEMA_VERSION,
        "tool": "chatproof",
        "algorithm": "sha256",
        "note": lock.note,
        "source": surface.source,
        "address": lock.address,
        "searched": lock.searched,
        "kind": surface.kind,
        "revision": surface.revision,
        "metadata": dict(sorted(surface.hints.items())),
        "upstream": lock.upstream,
        "only": lock.only,
        "engine_files": None if surface.engine_files is None else list(surface.engine_files),
        "rendered_by": surface.rendered_by,
        "templates": [
            {
                "name": template.name,
                "source": template.source,
                "file": template.file,
                "language": template.language,
                "used_by": list(template.used_by),
                "sha256": template.sha256,
                "text": re.findall(_PIECE, template.text),
            }
            for template in surface.templates
        ],
        "reviewed": dict(sorted((lock.reviewed or {}).items())),
        **{
            part: json.loads(json.dumps(dict(values), sort_keys=True))
            for part, values in (
                ("variables", surface.variables),
                ("injected", surface.injected_texts),
                ("settings", surface.settings),
                ("digests", surface.digests),
                ("other_formats", surface.other_formats),
            )
        },
        "trailing_bytes": surface.trailing_bytes,
        "unread": list(surface.unread),
        "added_tokens": None if surface.tokens is None else list(map(_token_entry, surface.tokens)),
        "cases": [
            {
                "request": case.request,
                **({"text": case.text} if case.ids is None else {"ids": list(case.ids)}),
                **({"language": "go"} if case.language == "go" else {}),
            }
            for case in lock.cases
        ],
        "sees": list(lock.sees),
        "seals": [
            {
                "template": sha256,
                "sees": seal.sight.strings,
                "values": seal.sight.values,
                "sorts": seal.sight.sorts,
                "dates": seal.dates,
                "tokens": dict(seal.tokens),
                "facts": seal.facts,
            }
            for sha256, seal in {t.sha256: lock.seals.get(t.sha256, Seal()) for t in surface.templates}.items()
        ],
    }
    document["sha256"] = _checksum(document)
    return _visible(_laid_out(document, "", "") + "\n").encode()


def _laid_out(value: Any, key: str, indent: str) -> str:
    """Indented JSON, in which each token, case and fact has one line."""
    if not value or not isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False)
    inner = indent + "  "
    if isinstance(value, dict):
        lines = [
            f"{json.dumps(name, ensure_ascii=False)}: {_laid_out(item, name, inner)}" for name, item in value.items()
        ]
    elif key in ("added_tokens", "cases", "facts"):
        lines = [json.dumps(item, ensure_ascii=False) for item in value]
    else:
        lines = [_laid_out(item, "", inner) for item in value]
    opener, closer = "{}" if isinstance(value, dict) else "[]"
    return f"{opener}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{closer}"


def _token_entry(token: Token) -> dict[str, Any]:
    return {"id": token.id, "content": token.content, "flags": [f for f in TOKEN_FLAGS if getattr(token, f)]}


def _visible(text: str) -> str:
    """Escapes what a reviewer could not see in a pull request."""
    return re.sub(r"[^\n -~]", lambda m: json.dumps(m[0])[1:-1] if is_unprintable(m[0]) else m[0], text)
