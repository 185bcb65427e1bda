"""The seal at the gateway. The server makes the prompt, and a template can tell one engine from another, so the
server is asked to render both the request and its outline. Where it cannot, our own render has to do."""

import asyncio
from bisect import bisect_left
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from datetime import datetime
from functools import partial
from itertools import count, product
from typing import Any

import msgspec
from aiohttp import web

from chatproof.chat.context import Request
from chatproof.chat.forms import Json, as_parts, as_text, texts_of
from chatproof.chat.paths import Path
from chatproof.gateway.dialects import DIALECTS
from chatproof.gateway.dialects.chat import MEDIA_PARTS, Chat
from chatproof.gateway.dialects.ollama import OllamaGenerate
from chatproof.gateway.relay import Relay
from chatproof.guard.sealing import Seals
from chatproof.seal.record import Sight
from chatproof.seal.served import ServedOutline
from chatproof.sources.engines import OLLAMA
from chatproof.support.errors import RequestError, UnapprovedPrompt
from chatproof.template.go.requests import native_request

#: Posts a body to one of the server's routes, and gives the status and the reply's object.
Ask = Callable[[str, Json], tuple[int, Json]]
#: The members of a body that hold the conversation. The others reach both renders as they are.
_CONVERSATION = ("messages", "tools", "documents", "prompt", "system", "suffix")
_VARIABLES = "chat_template_kwargs"
_APPLY_TEMPLATE, _OLLAMA_CHAT = "/apply-template", "/api/chat"
_THREADS = 64
#: The routes whose prompts llama-server does not show, each with the route that counts its tokens.
_COUNTS = {"/v1/messages": "/v1/messages/count_tokens"}
_COUNTS |= dict.fromkeys(("/v1/responses", "/responses"), "/v1/responses/input_tokens")


class ServerRefusal(RequestError):
    """The server would not render a body. For the client's own, its answer is passed on."""

    def __init__(self, status: int, reply: Json) -> None:
        error = reply.get("error")
        super().__init__(str(error.get("message") if isinstance(error, dict) else error or f"HTTP {status}")[:300])
        self.status = status


class _BodyOutline(ServedOutline):
    """Its request is a whole body, so that all that the server reads is part of the cache's key."""

    media = ("images", "uuid", *MEDIA_PARTS)

    def __init__(self, body: Json, sight: Sight, *order: Any) -> None:
        variables = body.get(_VARIABLES) or {}
        conversation = {name: body[name] for name in _CONVERSATION if name in body}
        super().__init__({**variables, **conversation}, sight, *order)
        hidden = self.request
        self.request = {**body, **{name: hidden[name] for name in conversation}}
        if variables:
            self.request[_VARIABLES] = {name: hidden[name] for name in variables}


class _WithImagesAsText(_BodyOutline):
    """Ollama writes a tag for each image ahead of its message's text, so the tags are the request's own."""

    def __init__(self, body: Json, *options: Any) -> None:
        numbers = count()

        def tagged(holder: Json, key: str) -> Json:
            tags = "".join(f"[img-{next(numbers)}]" for _ in holder.get("images") or ())
            return {**holder, "images": None, key: tags + (holder.get(key) or "")} if tags else holder

        messages = {"messages": [tagged(each, "content") for each in body["messages"]]} if "messages" in body else {}
        super().__init__(tagged(body, "prompt") | messages, *options)


class _LlamaOutline(_BodyOutline):
    def role(self, message: Mapping[str, Any]) -> str:
        return "system" if message["role"] == "developer" else str(message["role"])  # As llama-server renames it.


class _WithResultsDecoded(_LlamaOutline):
    """For some templates, llama-server decodes a tool's result that is JSON."""

    def __init__(self, body: Json, *options: Any) -> None:
        self._results = {
            ("messages", n, "content") for n, each in enumerate(body["messages"]) if each["role"] == "tool"
        }
        super().__init__(body, *options)

    def is_decoded(self, path: Path) -> bool:
        return path in self._results or super().is_decoded(path)


class ServerSeals:
    """Runs each check in a thread, since it is plain code that waits for the server between its steps."""

    def __init__(self, relay: Relay) -> None:
        self._relay, self._threads = relay, ThreadPoolExecutor(_THREADS)

    async def check(self, request: web.Request, data: bytes, seals: Seals, engine: str) -> None:
        """Raises UnapprovedPrompt, ServerRefusal, or aiohttp's error if the server does not answer."""
        loop, asked = asyncio.get_running_loop(), []
        is_over = False

        def ask(route: str, body: Json) -> tuple[int, Json]:
            if is_over:
                raise CancelledError
            asked.append(asyncio.run_coroutine_threadsafe(self._relay.ask(request, route, body), loop))
            return asked[-1].result()

        try:
            await loop.run_in_executor(self._threads, _OneRequest(seals, engine, ask).check, request.path, data)
        finally:  # A client that has left must not hold a thread.
            is_over = True
            for future in asked[-1:]:
                future.cancel()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class _OneRequest:
    def __init__(self, seals: Seals, engine: str, ask: Ask) -> None:
        self._seals, self._is_ollama, self._ask = seals, engine == OLLAMA, ask

    def check(self, route: str, data: bytes) -> None:
        body, dialect = msgspec.json.decode(data), DIALECTS[route]
        if (request := dialect.conversation(body)) is None:
            return
        if not self._is_ollama:
            own = body if isinstance(dialect, Chat) else _chat_body(body, request)
            self._check(_APPLY_TEMPLATE, own, prompt := self._render(_APPLY_TEMPLATE, own))
            if route in _COUNTS:
                self._compare_counts(route, body, request, prompt)
        elif isinstance(dialect, OllamaGenerate):
            self._check(route, body, self._render(route, body))
        elif isinstance(dialect, Chat):
            prompt = self._render(route, body)
            try:
                self._check(route, body, prompt)
            except UnapprovedPrompt as refusal:  # Only Ollama's own route can be told to keep all of the history.
                try:
                    self._check_history(_native_body(body, request), prompt)
                except RequestError:
                    raise refusal from None
        else:
            joined = Request(list(map(as_text, request.messages)), request.tools, {})  # As Ollama joins blocks.
            own = body if route == _OLLAMA_CHAT else _native_body(body, joined)
            self._check_history(own, self._render(_OLLAMA_CHAT, own))

    def _render(self, route: str, body: Json) -> str:
        if self._is_ollama:
            status, reply = self._ask(route, {**body, "stream": False, "_debug_render_only": True})
            # Ollama leaves an empty prompt out.
            prompt = reply["_debug_info"].get("rendered_template", "") if "_debug_info" in reply else None
        else:
            status, reply = self._ask(route, body)
            prompt = reply.get("prompt")
        if status != 200 or not isinstance(prompt, str):
            raise ServerRefusal(status if status >= 400 else 502, reply)
        return prompt

    def _check(self, route: str, body: Json, prompt: str, is_cut: bool = False) -> None:
        # Both servers continue a final message of the assistant's.
        is_open = any(message["role"] == "assistant" for message in (body.get("messages") or ())[-1:])
        whole = {**body, "truncate": False} if self._is_ollama else body
        kinds: list[type[_BodyOutline]] = [_LlamaOutline, _WithResultsDecoded]
        if self._is_ollama:  # Without images the two outlines are one, and the server need not render it twice.
            has_images = any(holder.get("images") for holder in (body, *(body.get("messages") or ())))
            kinds = [_WithImagesAsText, _BodyOutline] if has_images else [_BodyOutline]
        render, refusals = partial(self._render, route), []
        for seal, kind in product(self._seals.for_server(bool(body.get("tools"))), kinds):
            try:
                return seal.check(prompt, partial(kind, whole), render, datetime.now(), is_open, is_cut)
            except UnapprovedPrompt as refusal:
                refusals.append(refusal)
        # An outline of the wrong kind fails on wording, so any other refusal says more.
        raise min(refusals, key=lambda refusal: refusal.rule == "wording")

    def _check_history(self, body: Json, prompt: str) -> None:
        """Ollama drops the oldest messages that do not fit. Then the conversation that is left is what is checked."""
        route, messages = _OLLAMA_CHAT, body["messages"]

        def from_(start: int) -> Json:
            kept = [message for index, message in enumerate(messages) if index >= start or message["role"] == "system"]
            # Ollama adds the model's own system text unless the history starts with one, and it does so before it cuts.
            own = self._seals.injected.get("system")
            if own and kept and kept[0]["role"] == "system" != messages[0]["role"]:
                kept.insert(0, {"role": "system", "content": own.text})
            return {**body, "messages": kept, "truncate": False}

        def fits(start: int) -> bool:
            return len(self._render(route, from_(start))) <= len(prompt)

        try:
            self._check(route, body, prompt)
        except UnapprovedPrompt:
            # If the whole history does not pass, it could be the template that dropped some.
            self._check(route, from_(0), self._render(route, from_(0)))
            if not (start := bisect_left(range(len(messages) - 1), True, key=fits)):
                raise
            roles = [message["role"] for message in messages[start:] if message["role"] != "system"]
            self._check(route, from_(start), prompt, is_cut=roles[:1] == ["tool"])

    def _compare_counts(self, route: str, body: Json, request: Request, prompt: str) -> None:
        """All that llama-server tells of these routes' prompts is their length, and only some builds do."""
        parts = [part for m in request.messages if type(m.get("content")) is list for part in m["content"]]
        if len(texts_of(parts)) < len(parts):  # Our chat form has no media to count.
            return
        theirs = self._ask(_COUNTS[route], body)[1].get("input_tokens")
        _, ours = self._ask("/tokenize", {"model": body.get("model"), "content": prompt, "add_special": True})
        extra = theirs - len(ours["tokens"]) if type(theirs) is int and type(ours.get("tokens")) is list else 0
        if extra > len(parts):  # The server may join parts in another way than we do, which can cost a token for each.
            raise UnapprovedPrompt("novelty", f"writes {extra} more tokens on {route} than on the chat route")


def _without_media(message: Json) -> Json:
    """Our chat form has only a part's type, and not the bytes that a server would ask for."""
    if type(content := message.get("content")) is not list:
        return message
    return {**message, "content": [part for part in content if "text" in part] or ""}


def _native_body(body: Json, request: Request) -> Json:
    messages = [dict(as_parts(_without_media(message))) for message in request.messages]
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    names = {str(call.get("id")): (call.get("function") or {}).get("name") for call in calls}
    for message in messages:  # Ollama names each result after its call.
        message.setdefault("name", names.get(message.get("tool_call_id", "")))
    return {**native_request({**request.members(), "messages": messages}), "model": body.get("model")}


def _chat_body(body: Json, request: Request) -> Json:
    messages = [as_parts(m) if m["role"] == "user" else as_text(m) for m in map(_without_media, request.messages)]
    tools = {"tools": request.tools} if request.tools else {}
    own = {name: body[name] for name in ("model", _VARIABLES) if name in body}
    # llama-server reads no effort in Messages. It takes that of Responses as it takes this field of a chat.
    if "input" in body and "reasoning_effort" in request.variables:
        own["reasoning_effort"] = request.variables["reasoning_effort"]
    return {**own, "messages": messages, **tools}
