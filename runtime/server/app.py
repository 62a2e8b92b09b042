"""The routes. Clients send bytes and text; nothing that they send is ever opened as a path."""

import asyncio
import base64
import hashlib
import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from fastapi import FastAPI, File, Form, Request, Response, UploadFile
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel

from ssd_deploy.boxes import Classes, parse_box_text
from ssd_deploy.errors import InputError, SSDError
from ssd_deploy.exemplars import Exemplars
from ssd_deploy.files import EXAMPLE_IMAGE
from ssd_deploy.images import load_image
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.counting.overlay import within
from ssd_deploy.runtime.counting.schema import Record
from ssd_deploy.runtime.server.guard import Guard, Queue
from ssd_deploy.version import __version__

T = TypeVar("T")
PREVIEW_SIZE = (4096, 4096)
BOXES = "Boxes on this image as x1,y1,x2,y2, apart by spaces or semicolons, or as JSON. NAME= starts a class."
NotBoxes = Annotated[str | None, Form(alias="not", description="Boxes around things that must not count.")]
Channel = Annotated[int | None, Form(description="One channel of the image alone, from 1.")]
Frame = Annotated[int | None, Form(description="The page of a stack, from 0.")]
Photo = Annotated[UploadFile, File(description="The photo.")]


class Count(Record):
    """`image` is the upload's file name. Coordinates are pixels of the photo as a viewer shows it."""

    image: str


class Refusal(BaseModel):
    detail: str


REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": meaning}
    for status, meaning in {400: "Bad input", 403: "Another site", 413: "Too large", 503: "Busy; try again"}.items()
}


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
    queue, workers = Queue(capacity), ThreadPoolExecutor(counter.backend.useful_threads)
    app.add_middleware(Guard, hosts=hosts, max_bytes=max_bytes, queue=queue)
    # The same file gives the same object, which the counter then need not encode again.
    read_exemplars = lru_cache(maxsize=2)(Exemplars.from_bytes)
    page, policy = _page()

    async def in_turn(work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(workers.submit(work))

    @app.exception_handler(SSDError)
    async def refuse(_: Request, error: SSDError) -> Response:
        return JSONResponse({"detail": str(error)}, 400 if isinstance(error, InputError) else 500)

    @app.post("/count", response_model=Count, responses=REFUSALS)
    async def count(
        image: Photo,
        boxes: Annotated[str | None, Form(description=BOXES)] = None,
        exemplars: Annotated[UploadFile | None, File(description="An exemplar file, in place of boxes.")] = None,
        scale: Annotated[float | None, Form(description="The objects' size over their size in the exemplars.")] = None,
        region: Annotated[str | None, Form(description="A box or polygon to count in.")] = None,
        not_boxes: NotBoxes = None,
        min_score: Annotated[float | None, Form(description="Count the objects that score this much.")] = None,
        channel: Channel = None,
        frame: Frame = None,
    ) -> dict[str, Any]:
        """Count objects in one photo."""

        def work() -> Record:
            classes, unwanted = _parsed(boxes), _parsed(not_boxes)
            saved = read_exemplars(exemplars.file.read()) if exemplars else None
            pixels = load_image(image.file.read(), channel, frame)
            options: dict[str, Any] = {"scale": scale, "region": region, "min_score": min_score}
            return counter.count(pixels, classes, exemplars=saved, not_boxes=unwanted, **options).to_dict()

        return {"image": image.filename or "", **await in_turn(work)}

    @app.post("/exemplars", responses=REFUSALS)
    async def make_exemplars(
        image: Photo,
        boxes: Annotated[str, Form(description=BOXES)],
        not_boxes: NotBoxes = None,
        channel: Channel = None,
        frame: Frame = None,
    ) -> Response:
        """Make an exemplar file, for `/count` and for `ssd-deploy count --exemplars`."""
        content = await in_turn(
            lambda: Exemplars.from_image(
                image.file.read(), _parsed(boxes), channel, frame, not_boxes=_parsed(not_boxes)
            ).to_bytes()
        )
        return Response(content, media_type="application/json")

    @app.post("/preview", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}, **REFUSALS})
    async def preview(image: Photo, channel: Channel = None, frame: Frame = None) -> Response:
        """The photo as it is counted, as a JPEG that any browser shows. X-Width and X-Height give its full size."""

        def work() -> Response:
            pixels, jpeg = load_image(image.file.read(), channel, frame), io.BytesIO()
            within(pixels, PREVIEW_SIZE)[0].save(jpeg, "JPEG", quality=90)
            size = {"X-Width": str(pixels.shape[1]), "X-Height": str(pixels.shape[0])}
            return Response(jpeg.getvalue(), media_type="image/jpeg", headers=size)

        return await in_turn(work)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Answers at once, however full the queue is."""
        state = {"status": "ok", "version": __version__, "backend": str(counter.backend), "options": cli_options}
        return state | {"queued": queue.held, "capacity": capacity}

    @app.get("/", include_in_schema=False)
    async def index() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    @app.get("/coins.png", include_in_schema=False)
    async def example() -> Response:
        return Response(EXAMPLE_IMAGE.read_bytes(), media_type="image/png")

    return app


def _parsed(boxes: str | None) -> Classes | None:
    return None if boxes is None else parse_box_text(boxes)


def _page() -> tuple[str, str]:
    """One document, and the policy that lets it run its own script and nothing else."""
    html, style, script = (
        Path(__file__).with_name(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; connect-src 'self'; frame-ancestors 'none'"
    )
    return html.replace("/* page.css */", style).replace("/* page.js */", script), policy
