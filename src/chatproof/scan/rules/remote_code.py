"""CP009: code in the repository, or on another host, can build any prompt."""

from collections.abc import Iterator

from chatproof.model.surface import Surface
from chatproof.scan.findings import Finding, Rule, quoted
from chatproof.sources.ollama_parts import REMOTE_HOST, REMOTE_MODEL

RULE = Rule(
    "CP009",
    "remote-code",
    "Code that is not analysed builds the prompt",
    "read it, or leave trust_remote_code off; for a remote model, decide whether you trust that host",
)


def check_model(model: Surface) -> Iterator[Finding]:
    for name in model.remote_code:
        code = {file: digest for file, digest in model.digests.items() if file.endswith(".py")}
        message = f"trust_remote_code would run {name}, which can build any prompt and is not analysed"
        yield RULE.finding("review", message, name, code)
    if host := model.settings.get(REMOTE_HOST):
        message = f"Ollama sends this model's chats to {quoted(str(host), 100)}, whose code is not analysed"
        yield RULE.finding("review", message, host, model.settings.get(REMOTE_MODEL))
