"""What the gateway counts."""

from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

_BUCKETS = (0.001, 0.01, 0.1, 1)


class Metrics:
    def __init__(self, has_drift: Callable[[], bool], open_requests: Callable[[], int]) -> None:
        self._registry = registry = CollectorRegistry()
        requests = Counter("chatproof_requests", "Requests.", ["model", "outcome"], registry=registry)
        breaches = Counter("chatproof_seal_breaches", "Breaches of the seal.", ["model", "rule"], registry=registry)
        seconds = Histogram(
            "chatproof_guard_seconds", "Time spent guarding.", ["model"], registry=registry, buckets=_BUCKETS
        )
        #: Each takes its labels, and gives that series.
        self.requests, self.breaches = cache(requests.labels), breaches.labels
        self.guard_seconds = cache(seconds.labels)
        Gauge("chatproof_open_requests", "Requests now with the upstream.", registry=registry).set_function(
            open_requests
        )
        Gauge("chatproof_drift", "1 while the last check failed.", registry=registry).set_function(has_drift)

    def text(self) -> bytes:
        return generate_latest(self._registry)
