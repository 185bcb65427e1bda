"""What a running Ollama says about a model on /api/show, as a Surface."""

import ast
import re
from typing import Any

from chatproof.model.surface import DEFAULT, Surface, Template
from chatproof.sources import ollama_parts as parts
from chatproof.sources.engines import OLLAMA

_GO_ACTION = re.compile(r"\{\{-?\s*(?:[.$]\w|(?:if|range|with|end)[\s}-]|/\*)")
_LONGEST_LITERAL = 2000


def shown_by_ollama(source: str, shown: dict[str, Any]) -> Surface:
    templates = []
    if text := shown.get("template"):
        # The reply does not say which language it holds, and a Go template may well contain `{%`.
        if "{%" in str(text) and not _GO_ACTION.search(str(text)):
            templates.append(Template(DEFAULT, text, source, used_by=(OLLAMA,)))
        else:
            templates.append(Template(parts.GO_TEMPLATE, text, source, "", "go", (OLLAMA,)))
    commands = _commands_after_the_texts(shown)
    routing = {
        parts.RENDERER: shown.get("renderer") or commands.get("RENDERER"),
        parts.PARSER: shown.get("parser") or commands.get("PARSER"),
        parts.REMOTE_HOST: shown.get("remote_host"),
        parts.REMOTE_MODEL: shown.get("remote_model"),
    }
    details = shown["details"] if isinstance(shown.get("details"), dict) else {}
    # The family and the size choose between Ollama's built-in renderers.
    kind = {"ollama model_family": details.get("family"), "ollama model_type": details.get("parameter_size")}
    settings = {key: value for key, value in (routing | kind).items() if value}
    settings |= parts.shaping_parameters(_parameters(str(shown.get("parameters") or "")))
    injected = parts.injected_text(shown.get("system"), shown.get("messages"), source)
    settings |= parts.message_fields(shown.get("messages"), source)
    renderer = parts.other_renderer(settings)
    return Surface(
        source,
        "server",
        tuple(templates),
        injected=injected,
        settings=settings,
        unread=(parts.unread_code(renderer) if renderer else "any template that Ollama did not select",),
        engine=OLLAMA,
        rendered_by=renderer,
    )


def _commands_after_the_texts(shown: dict[str, Any]) -> dict[str, str]:
    """The RENDERER and PARSER lines of the reply's Modelfile.

    Ollama does not escape the texts that it writes there, so a system prompt could spell such a line.
    The template and the system prompt come before these lines, and are cut out. The other texts come after.
    """
    modelfile = str(shown.get("modelfile") or "")
    for command in ("TEMPLATE", "SYSTEM"):
        text = str(shown.get(command.lower()) or "")
        for quotes in ("", '"', '"""') if text else ():
            _, found, rest = modelfile.partition(f"\n{command} {quotes}{text}{quotes}\n")
            if found:
                modelfile = "\n" + rest
                break
    head = re.split(r"\n(?:PARAMETER|LICENSE|MESSAGE) ", modelfile, maxsplit=1)[0]
    return dict(re.findall(r"^(RENDERER|PARSER) (.*)", head, re.MULTILINE))


def _parameters(text: str) -> dict[str, Any]:
    """Each line has a name and a Go literal, which Python reads alike. `stop` has a line for each string."""
    parameters: dict[str, Any] = {}
    for name, literal in re.findall(r"^(\S+) +(.*)", text, re.MULTILINE):
        try:
            value = literal == "true" if literal in ("true", "false") else ast.literal_eval(literal[:_LONGEST_LITERAL])
        except (ValueError, TypeError, SyntaxError, RecursionError):
            value = literal
        if not isinstance(value, str | int | float):
            value = literal
        if name == "stop":
            parameters.setdefault(name, []).append(value)
        else:
            parameters[name] = int(value) if isinstance(value, float) and value.is_integer() else value
    return parameters
