"""What the gateway counts."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest


class Metrics:
    def __init__(self, has_drift: Callable[[], bool], open_requests: Callable[[], int]) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("chatproof_requests", "Requests.", ["model", "outcome"], registry=registry)
        self.breaches = Counter(
            "chatproof_seal_breaches", "Prompts that broke the seal.", ["model", "rule"], registry=registry
        )
        self.guard_seconds = Histogram(
            "chatproof_guard_seconds",
            "Time spent guarding.",
            ["model"],
            registry=registry,
            buckets=(0.001, 0.01, 0.1, 1),
        )
        Gauge("chatproof_open_requests", "Requests now with the upstream.", registry=registry).set_function(
            open_requests
        )
        Gauge("chatproof_drift", "1 while the last check failed.", registry=registry).set_function(has_drift)

    def count(self, model: str, outcome: str) -> None:
        self._requests.labels(model, outcome).inc()

    def text(self) -> bytes:
        return generate_latest(self._registry)
