"""The access log and the Prometheus metrics. Both hold a request's route, never its fields or file names."""

import time
from collections.abc import Callable
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ssd_deploy.files import log

SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
UNLOGGED = ("/health", "/metrics", "/progress/{slot}", "/page/{name}")  # they would drown the log
METHODS = ("GET", "HEAD", "POST")
OTHER = "other"  # in place of what a client chose, or the labels would grow without bound

access_log = log.getChild("access")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "ssd_deploy_requests", "Answered requests.", ["method", "route", "status"], registry=registry
        )
        self.seconds = Histogram(
            "ssd_deploy_request_seconds", "From arrival to answer.", ["route"], buckets=SECONDS, registry=registry
        )

    def gauge(self, name: str, meaning: str, value: Callable[[], float]) -> None:
        Gauge(f"ssd_deploy_{name}", meaning, registry=self.registry).set_function(value)


class Watch:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app, self.metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, noting_status)
        finally:
            self._record(scope, status, time.perf_counter() - start)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in METHODS else OTHER
        route = getattr(scope.get("route"), "path", OTHER)
        self.metrics.requests.labels(method, route, status).inc()
        self.metrics.seconds.labels(route).observe(seconds)
        if route not in UNLOGGED:
            now, (client, _) = datetime.now().astimezone().isoformat(timespec="seconds"), scope["client"] or ("-", 0)
            access_log.info("%s %s %s %s %d %.0f ms", now, client, method, route, status, 1000 * seconds)
