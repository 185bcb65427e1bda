"""The gateway beside a bare pass-through proxy on the same stack, in front of a stub upstream on loopback."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from functools import cache
from itertools import pairwise
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

from common import chat, corpus, prose

# isort: split
import chatproof
from chatproof.pin.lockfile import _checksum
from dialects import CHAT, GENERATE, MESSAGES, OLLAMA_CHAT, RESPONSES, ROUTES
from processes import free_port, gateway, running

TITLES = ("without the seal", "with the seal, on our own render")
HEADERS = {"Content-Type": "application/json"}


async def _stub(request):
    body = await request.read()
    if not body.startswith(b'{"stream"'):
        return web.json_response({"choices": [{"message": {"role": "assistant", "content": "Yes."}}]})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for index in range(20):
        await response.write(b'data: {"choices": [{"delta": {"content": "a<"}}]}\n\n')
        await asyncio.sleep(0.05)
        if index == 5 and b'"user":"die"' in body:
            request.transport.abort()
            break
    return response


def serve(port, upstream=None):
    sessions = []

    async def bare(request):
        sessions or sessions.append(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        async with sessions[0].post(upstream + request.path, data=await request.read(), headers=HEADERS) as reply:
            return web.Response(body=await reply.read(), status=reply.status, content_type=reply.content_type)

    async def health(_):
        return web.Response()

    app = web.Application(client_max_size=1 << 25)
    app.add_routes([*(web.post(route, bare if upstream else _stub) for route in ROUTES), web.get("/health", health)])
    web.run_app(app, host="127.0.0.1", port=int(port), access_log=None, print=None, backlog=1024)


async def load(url, bodies, clients):
    """Requests a second, the median seconds for one, and the replies."""
    pending, latencies, replies = list(reversed(bodies)), [], []

    async def client(session):
        while pending:
            body, start = pending.pop(), time.perf_counter()
            async with session.post(url, data=body, headers=HEADERS) as reply:
                assert reply.status == 200
                replies.append(await reply.read())
            latencies.append(time.perf_counter() - start)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        start = time.perf_counter()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        return len(bodies) / (time.perf_counter() - start), statistics.median(latencies), replies


async def longest_pause(url, stream, large):
    """The longest gap between a stream's events, which come 50 ms apart, while a large request is guarded."""
    async with aiohttp.ClientSession() as session, session.post(url, data=stream, headers=HEADERS) as reply:
        other = asyncio.create_task(load(url, [large], 1))
        times = [time.perf_counter() async for _ in reply.content.iter_any()]
        await other
    return max(b - a for a, b in pairwise(times))


def body(**fields):
    return json.dumps({**fields, "model": "m"}, separators=(",", ":")).encode()


def small_request(route, seed):
    messages = chat(seed, 5, 138)
    if route == GENERATE:
        return body(prompt="\n".join(message["content"] for message in messages))
    return body(**{"input" if route == RESPONSES else "messages": messages})


@cache
def own_source():
    return "".join(path.read_text() for path in sorted(Path(chatproof.__file__).parent.rglob("*.py")))


def agent_turn(route, calls, tools=10):
    """A coding agent that has read `calls` files of 4 KB each. The files are this project's own source."""
    schema = {"type": "object", "properties": {"path": {"type": "string", "description": "The file to read."}}}
    functions = [{"name": f"tool{n}", "description": prose(n, 60), "parameters": schema} for n in range(tools)]
    history = [{"role": "user", "content": prose("task", 100)}]
    for number in range(calls):
        said, arguments, call_id = prose(number, 20), {"path": f"src/{number}.py"}, f"call{number}"
        result = own_source()[number * 3500 : (number + 1) * 3500]
        if route == RESPONSES:
            history += [
                {"role": "assistant", "content": said},
                {"type": "function_call", "call_id": call_id, "name": "tool0", "arguments": json.dumps(arguments)},
                {"type": "function_call_output", "call_id": call_id, "output": result},
            ]
        elif route == MESSAGES:
            call = {"type": "tool_use", "id": call_id, "name": "tool0", "input": arguments}
            history += [
                {"role": "assistant", "content": [{"type": "text", "text": said}, call]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]},
            ]
        else:
            function = {"name": "tool0", "arguments": arguments if route == OLLAMA_CHAT else json.dumps(arguments)}
            history += [
                {"role": "assistant", "content": said, "tool_calls": [{"id": call_id, "function": function}]},
                {"role": "tool", "tool_call_id": call_id, "content": result},
            ]
    if route == RESPONSES:
        return body(input=history, tools=[{"type": "function", **function} for function in functions])
    if route == MESSAGES:
        tools = [{"name": f["name"], "description": f["description"], "input_schema": schema} for f in functions]
        return body(messages=history, tools=tools)
    return body(messages=history, tools=[{"type": "function", "function": function} for function in functions])


def measured(server, route, bodies, clients):
    """Requests a second, the median seconds for one, and the processor's seconds for each, workers included."""
    process = psutil.Process(server.process.pid)

    def spent():
        return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children()))

    before = spent()
    rate, wait, _ = asyncio.run(load(server.url + route, bodies, clients))
    return rate, wait, (spent() - before) / len(bodies)


def compared(servers, route, rounds, clients):
    """Each server's medians, from rounds that the servers take in turn."""
    results = [[measured(server, route, bodies, clients) for server in servers] for bodies in rounds]
    return [list(map(statistics.median, zip(*each, strict=True))) for each in zip(*results, strict=True)]


def throughput(*servers):
    for route in ROUTES:
        bodies = [small_request(route, seed) for seed in range(300)]
        bare, *guarded = compared(servers, route, [bodies * 3] * 3, 32)
        print(f"{route}, {statistics.mean(map(len, bodies)):.0f}-byte requests: bare {bare[0]:.0f}/s")
        for title, (rate, _, seconds) in zip(TITLES, guarded, strict=True):
            print(f"  {title}: {rate / bare[0]:.2f}x, and {bare[2] / seconds:.2f}x by processor time")


def next_turn(*servers):
    for number, route in enumerate((CHAT, RESPONSES, MESSAGES, OLLAMA_CHAT)):
        # The seal remembers each shape that it has passed, so no two turns may share one.
        turns = [agent_turn(route, calls, 9 + number) for calls in range(85, 115)]
        bare, *guarded = compared(servers, route, [turns[:10], turns[10:20], turns[20:]], 1)
        print(f"{route}, the next turn of a {statistics.median(map(len, turns)) / 1000:.0f} KB agent")
        for title, (_, wait, seconds) in zip(TITLES, guarded, strict=True):
            print(
                f"  {title}: {(wait - bare[1]) * 1000:.1f} ms added, {(seconds - bare[2]) * 1000:.0f} ms of processor"
            )


def memory_and_pauses(guarded):
    url, process = guarded.url + CHAT, psutil.Process(guarded.process.pid)
    # Half of these hold a marker, so that their replies are restored.
    questions = [[{"role": "user", "content": prose(n, 50) + "<|im_end|>" * (n % 4 // 2)}] for n in range(200)]
    streams = [body(stream=True, user="die" if n % 2 else "live", messages=each) for n, each in enumerate(questions)]
    turns, memory = [agent_turn(CHAT, 100)] * 20, []
    for _ in range(10):
        replies = asyncio.run(load(url, streams, 200))[2]
        assert sum(b"upstream_failed" in reply for reply in replies) == 100
        asyncio.run(load(url, turns, 4))
        memory.append(sum(each.memory_info().rss for each in (process, *process.children())) / 1e6)
    print(
        "10 waves of 200 streams, half dying, and 20 agent turns: the gateway and its workers hold "
        f"{memory[0]:.0f} MB after the first, {memory[4]:.0f} MB after the fifth, {memory[-1]:.0f} MB after the last"
    )
    large = body(messages=chat(0, 1, 100) * 12_000)
    asyncio.run(load(url, [large], 1))
    pause = asyncio.run(longest_pause(url, streams[0], large))
    print(f"beside a {len(large) / 1e6:.0f} MB request, a stream's longest 50 ms gap was {pause * 1000:.0f} ms")


def without_its_seal(lock):
    """A copy in version 2, which seals nothing."""
    document = {**json.loads(lock.read_text()), "schema_version": 2}
    (older := lock.with_name("older")).write_text(json.dumps({**document, "sha256": _checksum(document)}))
    return older


def main():
    model, ports = corpus() / "models/qwen3-0.6b", [free_port(), free_port()]
    with (
        tempfile.TemporaryDirectory() as scratch,
        running([sys.executable, __file__, "--serve", ports[0]], ports[0]) as stub,
    ):
        chatproof.lock_source(model, lock := Path(scratch, "lock"), reviewed=True)
        older = without_its_seal(lock)
        with (
            running([sys.executable, __file__, "--serve", ports[1], stub.url], ports[1]) as bare,
            gateway(model, older, stub.url, "--check-interval", 3600) as unsealed,
            gateway(model, lock, stub.url, "--check-interval", 3600) as guarded,
        ):
            throughput(bare, unsealed, guarded)
            next_turn(bare, unsealed, guarded)
            memory_and_pauses(guarded)


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
