"""The gateway beside a bare pass-through proxy on the same stack, in front of a stub upstream on loopback."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

from common import chat, corpus

# isort: split
import chatproof
from processes import free_port, gateway, running

CHAT = "/v1/chat/completions"
HEADERS = {"Content-Type": "application/json"}


async def _stub(request):
    body = await request.read()
    if not body.startswith(b'{"stream"'):
        return web.json_response({"choices": [{"message": {"role": "assistant", "content": "Yes."}}]})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for index in range(20):
        await response.write(b'data: {"choices": []}\n\n')
        await asyncio.sleep(0.05)
        if index == 5 and b'"user":"die"' in body:
            request.transport.abort()
            break
    return response


def serve(port, upstream=None):
    sessions = []

    async def bare(request):
        sessions or sessions.append(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        async with sessions[0].post(upstream + CHAT, data=await request.read(), headers=HEADERS) as reply:
            return web.Response(body=await reply.read(), status=reply.status, content_type=reply.content_type)

    async def health(_):
        return web.Response()

    app = web.Application(client_max_size=1 << 25)
    app.add_routes([web.post(CHAT, bare if upstream else _stub), web.get("/health", health)])
    web.run_app(app, host="127.0.0.1", port=int(port), access_log=None, print=None, backlog=1024)


async def load(url, bodies, clients):
    """Requests a second, the median seconds for one, and the replies."""
    pending, latencies, replies = list(bodies), [], []

    async def client(session):
        while pending:
            body, start = pending.pop(), time.perf_counter()
            async with session.post(url + CHAT, data=body, headers=HEADERS) as reply:
                assert reply.status == 200
                replies.append(await reply.read())
            latencies.append(time.perf_counter() - start)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        start = time.perf_counter()
        await asyncio.gather(*(client(session) for _ in range(clients)))
        return len(bodies) / (time.perf_counter() - start), statistics.median(latencies), replies


async def longest_pause(url, stream, large):
    """The longest gap between a stream's events, which come 50 ms apart, while a large request is guarded."""
    async with aiohttp.ClientSession() as session, session.post(url + CHAT, data=stream, headers=HEADERS) as reply:
        other = asyncio.create_task(load(url, [large], 1))
        times = [time.perf_counter() async for _ in reply.content.iter_any()]
        await other
    return max(b - a for a, b in zip(times, times[1:], strict=False))  # noqa: RUF007


def body(messages, **fields):
    return json.dumps({**fields, "model": "m", "messages": messages}, separators=(",", ":")).encode()


def main():
    model, ports = corpus() / "models/qwen3-0.6b", [free_port(), free_port()]
    bodies = [body(chat(seed, 5, 138)) for seed in range(2000)]
    with (
        tempfile.TemporaryDirectory() as scratch,
        running([sys.executable, __file__, "--serve", ports[0]], ports[0]) as stub,
    ):
        chatproof.lock_source(model, lock := Path(scratch, "lock"), reviewed=True)
        with (
            running([sys.executable, __file__, "--serve", ports[1], stub.url], ports[1]) as bare,
            gateway(model, lock, stub.url, "--check-interval", 3600) as guarded,
        ):
            rounds = [[asyncio.run(load(each.url, bodies, 32))[0] for each in (bare, guarded)] for _ in range(5)]
            rates = [statistics.median(rates) for rates in zip(*rounds, strict=True)]
            waits = [asyncio.run(load(each.url, bodies[:500], 1))[1] for each in (bare, guarded)]
            print(
                f"{statistics.mean(map(len, bodies)):.0f}-byte requests: bare {rates[0]:.0f}/s, gateway {rates[1]:.0f}/s "
                f"({rates[1] / rates[0]:.2f}x), {(waits[1] - waits[0]) * 1000:.2f} ms added"
            )
            streams = [body(chat(n, 1, 50), stream=True, user="die" if n % 2 else "live") for n in range(200)]
            memory = []
            for _ in range(10):
                replies = asyncio.run(load(guarded.url, streams, 200))[2]
                assert sum(b"upstream_failed" in reply for reply in replies) == 100
                memory.append(psutil.Process(guarded.process.pid).memory_info().rss / 1e6)
            print(
                f"10 waves of 200 streams, half dying: {memory[0]:.0f} MB after the first, {memory[-1]:.0f} MB after the last"
            )
            large = body(chat(0, 1, 100) * 12_000)
            asyncio.run(load(guarded.url, [large], 1))
            pause = asyncio.run(longest_pause(guarded.url, streams[0], large))
            print(f"beside a {len(large) / 1e6:.0f} MB request, a stream's longest 50 ms gap was {pause * 1000:.0f} ms")


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
