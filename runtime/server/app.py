"""The server, put together."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError

from ssd_deploy.errors import InputError, SSDError
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.server.api import api_routes
from ssd_deploy.runtime.server.guard import Guard, Queue
from ssd_deploy.runtime.server.page_routes import page_routes
from ssd_deploy.runtime.server.reviews import Reviews
from ssd_deploy.runtime.server.service import Service
from ssd_deploy.runtime.server.store import Forgotten
from ssd_deploy.runtime.server.watch import Metrics, Watch
from ssd_deploy.runtime.server.workers import Dropped
from ssd_deploy.version import __version__

STATUSES = {Forgotten: 404, Dropped: 409, InputError: 400, ValidationError: 422, SSDError: 500}  # the first that fits


def create_app(
    counter: Counter,
    hosts: Sequence[str] = (),
    max_bytes: int = 100 << 20,
    capacity: int = 16,
    cli_options: Sequence[str] = (),
) -> FastAPI:
    """`cli_options` are the words that make `ssd-deploy count` use the same model; the page shows them."""
    # FastAPI's own documentation pages load their scripts from a CDN.
    app = FastAPI(title="ssd-deploy", version=__version__, docs_url=None, redoc_url=None)
    service, reviews, queue, metrics = Service(counter), Reviews(), Queue(capacity), Metrics()
    metrics.gauge("queued_requests", "Requests that wait or run.", lambda: queue.held)
    metrics.gauge("queue_capacity", "How many may.", lambda: capacity)
    metrics.gauge("stored_exemplar_bytes", "Pixels of the exemplars in memory.", lambda: service.exemplars.bytes)
    app.add_middleware(Guard, hosts=hosts, max_bytes=max_bytes, queue=queue)
    app.add_middleware(Watch, metrics=metrics)
    app.include_router(api_routes(service))
    app.include_router(page_routes(service, reviews, list(cli_options)))

    @app.exception_handler(SSDError)
    @app.exception_handler(ValidationError)
    async def refuse(_: Request, error: Exception) -> Response:
        status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
        return JSONResponse({"detail": str(error)}, status)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Answers at once, however full the queue is."""
        state = {"status": "ok", "version": __version__, "backend": str(counter.backend), "options": cli_options}
        return state | {"model": counter.model_hash, "queued": queue.held, "capacity": capacity}

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
