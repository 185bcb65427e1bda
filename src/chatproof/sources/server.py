"""A running llama-server, Ollama or vLLM as a Surface, from what it says about itself."""

import json
import os
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import replace
from http.client import HTTPException
from typing import Any
from urllib.parse import unquote, urlsplit

from chatproof.model.surface import DEFAULT, Surface, Template, Token
from chatproof.sources.config import spelling, templates_in, variables_in
from chatproof.sources.engines import LLAMA_SERVER, OLLAMA, VLLM
from chatproof.sources.ollama import GO_TEMPLATE, injected_text
from chatproof.support import limits
from chatproof.support.errors import InputError
from chatproof.support.files import check_size, parse_object

_KEY_VARIABLE, _TIMEOUT_VARIABLE = "CHATPROOF_API_KEY", "CHATPROOF_TIMEOUT"


class Hidden(InputError):
    """The server answers, but does not show its template."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *args: Any) -> None:
        return None  # A redirect would carry the API key to a host that the user did not name.


class Server:
    """`url` is a base URL, with or without `/v1`. A fragment names the model, on a server that has several."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            self.timeout = float(os.environ.get(_TIMEOUT_VARIABLE, 20))
        except ValueError as error:
            raise InputError(f"the server's URL or {_TIMEOUT_VARIABLE} is malformed ({error}); correct it") from None
        if parts.scheme not in ("http", "https") or not parts.netloc or "@" in parts.netloc:
            raise InputError(f"write the server as http://HOST:PORT, and put its key in {_KEY_VARIABLE}")
        self.root = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"
        self.model = unquote(parts.fragment)

    def ask(self, route: str, body: Any = None) -> dict[str, Any] | None:
        """The reply, or None if the server has no such route."""
        url, headers = self.root + route, {"Content-Type": "application/json"}
        if key := os.environ.get(_KEY_VARIABLE, "").strip():
            headers["Authorization"] = f"Bearer {key}"
        request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
        try:
            with urllib.request.build_opener(_NoRedirects).open(request, timeout=self.timeout) as response:
                data = response.read(limits.CONFIG_BYTES + 1)
        except urllib.error.HTTPError as error:
            with error:
                if error.code in (404, 405, 501):
                    return None
            remedy = f"set {_KEY_VARIABLE} to its API key" if error.code in (401, 403) else "check that it is ready"
            raise InputError(f"{url}: the server answered HTTP {error.code}; {remedy}") from None
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, TimeoutError):
                raise InputError(f"{url}: timed out after {self.timeout:g} s; raise {_TIMEOUT_VARIABLE}") from None
            raise InputError(f"{url}: no answer ({cause}); check that the server is running there") from None
        except ValueError:
            raise InputError(f"{_KEY_VARIABLE} holds characters that a header cannot; correct it") from None
        check_size(url, len(data), limits.CONFIG_BYTES)
        if not data.lstrip().startswith(b"{"):
            raise Hidden(f"{url}: the reply is not a JSON object; check that this is the model server's URL")
        return parse_object(data, url)


def read_server(url: str) -> Iterator[Surface]:
    server = Server(url)
    if (props := server.ask("/props")) and "chat_template" in props:
        yield _llama_server(server.root, props)
    elif (tags := server.ask("/api/tags")) and isinstance(tags.get("models"), list):
        listed = [str(model.get("name")) for model in tags["models"] if isinstance(model, dict)]
        if not listed:
            raise InputError(f"{server.root}: this Ollama has no models; pull one first")
        yield from (_ollama(server, name) for name in ([server.model] if server.model else listed))
    elif (info := server.ask("/tokenizer_info")) and "chat_template" in info:
        yield _vllm(server.root, info)
    else:
        raise Hidden(
            f"{server.root}: the server does not show its template (tried /props, /api/tags and /tokenizer_info); "
            "start vLLM with --enable-tokenizer-info-endpoint, or name the model's files"
        )


def _llama_server(root: str, props: dict[str, Any]) -> Surface:
    named = {DEFAULT: props["chat_template"], "tool_use": props.get("chat_template_tool_use")}
    return Surface(
        root,
        "server",
        tuple(Template(name, text, root, used_by=(LLAMA_SERVER,)) for name, text in named.items() if text),
        variables={name: text for name, text in variables_in(props).items() if text},
        unread=("whether llama-server uses this template, which --no-jinja turns off; --render tests that",),
        engine=LLAMA_SERVER,
    )


def _ollama(server: Server, model: str) -> Surface:
    source = f"{server.root}#{model}"
    shown = server.ask("/api/show", {"model": model})
    if shown is None:
        raise InputError(f"{source}: Ollama has no such model; check the name with `ollama list`")
    text = shown.get("template")
    templates = []
    if text:
        is_jinja = "{%" in str(text)
        name = DEFAULT if is_jinja else GO_TEMPLATE
        templates.append(Template(name, text, source, "", "jinja" if is_jinja else "go", (OLLAMA,)))
    return Surface(
        source,
        "server",
        tuple(templates),
        injected=injected_text(shown.get("system"), shown.get("messages"), source),
        unread=("any template that Ollama did not select, and any built-in renderer",),
        engine=OLLAMA,
    )


def _vllm(root: str, info: dict[str, Any]) -> Surface:
    table = info.get("added_tokens_decoder")
    tokens = None
    if isinstance(table, dict) and table:  # vLLM reduces each token to its text.
        tokens = tuple(Token(int(i), spelling(t) or "") for i, t in table.items() if i.isdecimal() and len(i) < 11)
    return Surface(
        root,
        "server",
        tuple(replace(t, used_by=(VLLM,)) for t in templates_in(info.get("chat_template"), root)),
        variables=variables_in(info),
        tokens=tokens,
        unread=("the processor's template, which vLLM prefers when there are no tools, and built-in renderers",),
        engine=VLLM,
    )
