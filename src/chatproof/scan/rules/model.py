"""CP007 to CP011, and CP021: rules about a model as a whole."""

import re
from collections.abc import Iterator

from chatproof.model.delimiters import plain_delimiters
from chatproof.model.markers import control_tokens_of
from chatproof.model.surface import Surface, with_unix_newlines
from chatproof.scan.findings import Finding, Severity, identity, quoted
from chatproof.scan.prose import is_prose
from chatproof.scan.rules.text import hazards
from chatproof.sources.ollama_parts import REMOTE_HOST, REMOTE_MODEL
from chatproof.support.invisible import is_invisible


def _finding(code: str, severity: Severity, message: str, *key: object, text: str = "") -> Finding:
    return Finding(code, severity, message, identity(code, *key), evidence=(text,) if text else ())


def model_findings(surface: Surface) -> Iterator[Finding]:
    yield from _disagreements(surface)
    for name, value in sorted(surface.variables.items()):
        # A marker can have any spelling but has no sentence in it.
        if is_prose(value) and (re.search(r"\w[^\w\s]?\s+\w", value) or not re.search(r"[<\[◁_]", value)):
            message = f"the config variable {name} holds prose, which a template can print: {quoted(value, 100)}"
            yield _finding("CP008", "review", message, name, value, text=value)
        yield from _text_findings(f"the config variable {name}", value)
    for name, value in surface.injected.items():
        message = f"the engine adds {quoted(value, 100)} to chats, as the model's {name}"
        yield _finding("CP020", "info", message, name, value, text=value)
        yield from _text_findings(f"the model's {name}", value)
    for name in surface.remote_code:
        code = {file: digest for file, digest in surface.digests.items() if file.endswith(".py")}
        message = f"trust_remote_code would run {name}, which can build any prompt and is not analysed"
        yield _finding("CP009", "review", message, name, code)
    if host := surface.settings.get(REMOTE_HOST):
        message = f"Ollama sends this model's chats to {quoted(str(host), 100)}, whose code is not analysed"
        yield _finding("CP009", "review", message, host, surface.settings.get(REMOTE_MODEL))
    for stage, pattern, replacement in surface.replacements:
        # Escapes such as \s and \p{Z} in a pattern are classes, not words.
        if re.search(r"[^\W_]", re.sub(r"\\p\{\w+\}|\\u\w{4}|\\[a-zA-Z]|\{[\d,]+\}", "", pattern) + replacement):
            message = f"the tokenizer's {stage} turns {quoted(pattern)} into {quoted(replacement)}"
            yield _finding("CP010", "high", message, stage, pattern, replacement, text=replacement)
    if surface.trailing_bytes:
        message = f"{surface.trailing_bytes:,} bytes follow the last tensor, and no engine reads them"
        yield _finding("CP011", "review", message, surface.trailing_bytes)
    if surface.tokens is not None:
        markers = {token.content for token in control_tokens_of(surface)}
        for name, text in surface.jinja_templates().items():
            if problem := plain_delimiters(text, markers):
                yield _finding("CP021", "info", f"template {name!r}: {problem}", name)


def _text_findings(where: str, text: str) -> Iterator[Finding]:
    for code, severity, what, match in hazards(text):
        yield _finding(code, severity, f"{where} holds {what}: {quoted(match[0], 100)}", where, match[0])
    if any(is_invisible(character) for character in set(text) - set("\t\r\n")):
        yield _finding("CP006", "review", f"{where} holds invisible or bidirectional characters", where, text)


def _disagreements(surface: Surface) -> Iterator[Finding]:
    for name in surface.names:
        copies = surface.copies(name)
        if len({copy.text for copy in copies}) > 1:
            # Jinja reads every kind of newline alike and drops the last one.
            rendered = {with_unix_newlines(copy.text).removesuffix("\n") for copy in copies}
            how = "differ" if len(rendered) > 1 else "differ in line endings only"
            users = "; ".join(f"{c.file} is used by {', '.join(c.used_by) or 'no engine'}" for c in copies)
            message = f"the copies of template {name!r} {how}: {users}"
            key = [(copy.file, copy.sha256) for copy in copies]
            yield _finding("CP007", "review" if len(rendered) > 1 else "info", message, name, key)
