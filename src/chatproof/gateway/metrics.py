"""What the gateway counts."""

from collections.abc import Callable
from functools import cache

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, Histogram, generate_latest

_BUCKETS = (0.001, 0.01, 0.1, 1)


class Metrics:
    def __init__(self, has_drift: Callable[[], bool]) -> None:
        self._registry = registry = CollectorRegistry()
        requests = Counter("chatproof_requests", "Requests.", ["model", "outcome"], registry=registry)
        breaches = Counter("chatproof_seal_breaches", "Breaches of the seal.", ["model", "rule"], registry=registry)
        seconds = Histogram(
            "chatproof_guard_seconds", "Time spent guarding.", ["model"], registry=registry, buckets=_BUCKETS
        )
        #: Each takes its labels, and gives that series.
        self.requests, self.breaches = cache(requests.labels), breaches.labels
        self.guard_seconds = cache(seconds.labels)
        self.open_requests = Gauge("chatproof_open_requests", "Requests now with the upstream.", registry=registry)
        Gauge("chatproof_drift", "1 while the last check failed.", registry=registry).set_function(has_drift)

    def page(self) -> web.Response:
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})
