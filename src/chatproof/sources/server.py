"""A running llama-server, Ollama or vLLM as a Surface, from what it says about itself."""

import json
import os
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import replace
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from chatproof.model.surface import DEFAULT, Surface, Template, Token
from chatproof.sources.config import spelling, templates_in, variables_in
from chatproof.sources.engines import LLAMA_SERVER, OLLAMA, VLLM
from chatproof.sources.errors import Unreadable, all_read
from chatproof.sources.ollama_shown import shown_by_ollama
from chatproof.support import limits
from chatproof.support.api_key import KEY_VARIABLE, URL_VARIABLE, is_named
from chatproof.support.errors import InputError
from chatproof.support.files import check_size, parse_object

_TIMEOUT_VARIABLE = "CHATPROOF_TIMEOUT"
_READY = "check that it is ready, and that it has this model"


class Hidden(InputError):
    """The server answers, but does not show its template."""


class NotReady(InputError):
    """The server does not answer, or is still loading."""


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
            raise InputError(f"write the server as http://HOST:PORT, and put its key in {KEY_VARIABLE}")
        self.root = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"
        self.model = unquote(parts.fragment)
        self._opener = urllib.request.build_opener(_NoRedirects)

    def ask(self, route: str, body: Any = None) -> dict[str, Any] | None:
        """The reply, or None if the server has no such route."""
        url, headers = self.root + route, {"Content-Type": "application/json"}
        if (key := os.environ.get(KEY_VARIABLE, "").strip()) and is_named(self.root):
            headers["Authorization"] = f"Bearer {key}"
        request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
        try:
            with self._opener.open(request, timeout=self.timeout) as response:
                data = response.read(limits.CONFIG_BYTES + 1)
        except urllib.error.HTTPError as error:
            with error:
                if error.code in (404, 405, 501):
                    return None
            naming = "" if is_named(self.root) else f" and, if you trust it, {URL_VARIABLE} to {self.root}"
            remedy = f"set {KEY_VARIABLE} to its API key{naming}" if error.code in (401, 403) else _READY
            kind = NotReady if error.code in (502, 503, 504) else InputError
            raise kind(f"{url}: the server answered HTTP {error.code}; {remedy}") from None
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "reason", error)
            if isinstance(cause, TimeoutError):
                raise NotReady(f"{url}: timed out after {self.timeout:g} s; raise {_TIMEOUT_VARIABLE}") from None
            raise NotReady(f"{url}: no answer ({cause}); check that the server is running there") from None
        except ValueError:
            raise InputError(f"{KEY_VARIABLE} holds characters that a header cannot; correct it") from None
        check_size(url, len(data), limits.CONFIG_BYTES)
        if not data.lstrip().startswith(b"{"):
            raise Hidden(f"{url}: the reply is not a JSON object; check that this is the model server's URL")
        return parse_object(data, url)


class Listing(NamedTuple):
    """What a server offers, found without reading or loading any model."""

    engine: str
    #: The names on a server that has many models: Ollama, or llama-server in router mode. Otherwise None.
    names: list[str] | None
    #: On a server with one model, its description of that model.
    shown: dict[str, Any]


def catalogue(server: Server) -> Listing:
    if (props := server.ask("/props")) and props.get("role") == "router":
        return Listing(LLAMA_SERVER, [str(m.get("id")) for m in _objects(server.ask("/models"), "data")], {})
    if props and "chat_template" in props:
        return Listing(LLAMA_SERVER, None, props)
    if (tags := server.ask("/api/tags")) and isinstance(tags.get("models"), list):
        for model in _objects(tags, "models"):
            _refuse_sglang(server, model)
        return Listing(OLLAMA, [str(model.get("name")) for model in _objects(tags, "models")], {})
    if (info := server.ask("/tokenizer_info")) and "chat_template" in info:
        return Listing(VLLM, None, info)
    raise Hidden(
        f"{server.root}: the server does not show its template (tried /props, /api/tags and /tokenizer_info); "
        "start vLLM with --enable-tokenizer-info-endpoint, or name the model's files"
    )


def _objects(reply: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    entries = (reply or {}).get(key)
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []


def _refuse_sglang(server: Server, model: dict[str, Any]) -> None:
    """SGLang answers Ollama's routes, with an empty template."""
    if isinstance(details := model.get("details"), dict) and details.get("format") == "sglang":
        raise Hidden(f"{server.root}: this is SGLang, which does not show its template; name the model's files")


def read_server(url: str) -> Iterator[Surface]:
    return all_read(served_models(url))


def served_models(url: str) -> Iterator[Surface | Unreadable]:
    server = Server(url)
    engine, names, shown = catalogue(server)
    if names is None:
        yield _vllm(server.root, shown) if engine == VLLM else _llama_server(server.root, shown)
        return
    if not names:
        raise InputError(f"{server.root}: this {engine} has no models; add one first")
    for name in [server.model] if server.model else names:
        try:
            yield named_model(server, engine, name)
        except Hidden:
            raise
        except InputError as error:
            yield Unreadable(f"{server.root}#{name}", str(error))


def named_model(server: Server, engine: str, name: str) -> Surface:
    """One model of a server that has many. A router loads the model in order to answer."""
    source = f"{server.root}#{name}"
    if engine == OLLAMA:
        if (shown := server.ask("/api/show", {"model": name})) is None:
            raise InputError(f"{source}: Ollama has no such model; check the name with `ollama list`")
        _refuse_sglang(server, shown)
        return shown_by_ollama(source, shown)
    props = server.ask(f"/props?model={quote(name, safe='')}") or {}
    if "chat_template" not in props:
        raise InputError(f"{source}: the router does not show this model's template; check that the model loads")
    return _llama_server(source, props)


def _llama_server(source: str, props: dict[str, Any]) -> Surface:
    named = {DEFAULT: props["chat_template"], "tool_use": props.get("chat_template_tool_use")}
    return Surface(
        source,
        "server",
        tuple(Template(name, text, source, used_by=(LLAMA_SERVER,)) for name, text in named.items() if text),
        variables={name: text for name, text in variables_in(props).items() if text},
        unread=("whether llama-server uses this template, which --no-jinja turns off; --render tests that",),
        engine=LLAMA_SERVER,
        home=props["model_path"] if isinstance(props.get("model_path"), str) else None,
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
