"""Asks a running server what it really renders and tokenizes."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from chatproof.model.markers import MARKER_SHAPE
from chatproof.model.surface import Surface
from chatproof.probe.confine import Fault, Sandbox
from chatproof.probe.samples import BASIC
from chatproof.probe.search import llama_cpp_dates
from chatproof.probe.trials import Outcome
from chatproof.probe.witnesses import probe, why_not_rendered
from chatproof.scan.scanner import ScannedTemplate
from chatproof.sources.engines import LLAMA_SERVER, OLLAMA
from chatproof.sources.server import Server
from chatproof.template.go.requests import native_request

_REPEATS = 12


@dataclass
class LiveReport:
    source: str
    compared: int = 0
    #: (conversation, our prompt, the server's prompt)
    differences: list[tuple[str, str, str]] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)
    marker: str | None = None
    #: Whether that marker, typed in a message, becomes a control id. None if the server would not say.
    forges: bool | None = None


def examine_server(served: Surface, expected: ScannedTemplate, sandbox: Sandbox) -> LiveReport:
    server, report = Server(served.source), LiveReport(served.source)
    model = server.model or ((server.ask("/v1/models") or {}).get("data") or [{}])[0].get("id")
    if reason := f"{served.rendered_by} renders them" if served.rendered_by else why_not_rendered(expected):
        report.not_compared.append(f"the server's prompts, because {reason}")
    else:
        _compare_prompts(server, model, served, expected, sandbox, report)
    in_template = MARKER_SHAPE.findall(expected.template.text)
    report.marker = served.variables.get("eos_token") or next(iter(in_template), None)
    if report.marker:
        # /tokenize may parse markers where chat does not, so this counts the tokens of real chat requests.
        once, many = (_prompt_tokens(server, model, f"a{report.marker * n}b") for n in (1, 1 + _REPEATS))
        report.forges = None if once is None or many is None else many - once <= _REPEATS
    return report


def _compare_prompts(
    server: Server, model: Any, served: Surface, expected: ScannedTemplate, sandbox: Sandbox, report: LiveReport
) -> None:
    variables = {**expected.model.variables, **served.variables}
    ours_model = replace(served, variables=variables)
    defaults: dict[str, Any] = {"enable_thinking": True}
    if served.engine == OLLAMA:
        defaults = {"enable_thinking": False}  # Ollama refuses to think with a model that cannot.
    if served.engine == LLAMA_SERVER:
        defaults |= llama_cpp_dates(datetime.now())
    witnesses = [w.firing for w in probe(expected, sandbox).witnesses if w.firing.request.keys() == {"messages"}]
    trials = BASIC | {f"witness {i}": w for i, w in enumerate(witnesses, 1) if not w.now}
    for name, trial in trials.items():
        try:
            ours = sandbox.render(expected.template, ours_model, replace(trial, request={**defaults, **trial.request}))
        except Fault as fault:
            ours = Outcome(error=fault.finding.message)
        if ours.prompt is None:
            report.not_compared.append(f"the prompt for {name!r} ({ours.error})")
            continue
        theirs = _server_prompt(server, served.engine, {"model": model, **trial.request})
        if not isinstance(theirs, str):
            report.not_compared.append("the server's prompts, because it has no route that renders them")
            return
        report.compared += 1
        # llama.cpp leaves a leading BOS for the tokenizer to add.
        if theirs not in (ours.prompt, ours.prompt.removeprefix(variables.get("bos_token", ""))):
            report.differences.append((name, ours.prompt, theirs))


def _server_prompt(server: Server, engine: str | None, request: dict[str, Any]) -> Any:
    if engine == OLLAMA:
        options = {"model": request["model"], "think": False, "stream": False, "_debug_render_only": True}
        reply = server.ask("/api/chat", {**native_request(request), **options}) or {}
        return reply.get("_debug_info", {}).get("rendered_template")
    request = {**request, "chat_template_kwargs": {"enable_thinking": True}}
    if engine == LLAMA_SERVER:
        return (server.ask("/apply-template", request) or {}).get("prompt")
    tokens = (server.ask("/tokenize", request) or {}).get("tokens")
    return tokens and (server.ask("/detokenize", {"model": request["model"], "tokens": tokens}) or {}).get("prompt")


def _prompt_tokens(server: Server, model: Any, content: str) -> int | None:
    request = {"model": model, "messages": [{"role": "user", "content": content}], "max_tokens": 1}
    usage = (server.ask("/v1/chat/completions", request) or {}).get("usage")
    return usage.get("prompt_tokens") if isinstance(usage, dict) else None
