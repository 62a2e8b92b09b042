"""The page's files, and the routes that only it uses. The project itself lives in the browser."""

import io
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
from fastapi import APIRouter, Form, HTTPException, Request, Response, UploadFile
from fastapi.responses import JSONResponse
from PIL import Image
from pydantic import BaseModel, Field

from ssd_deploy.boxes import UNNAMED, Regions, parse_box_text, parse_regions, polygons_of
from ssd_deploy.exemplars import MAX_LESSONS, Exemplars
from ssd_deploy.files import EXAMPLE_BOXES, EXAMPLE_IMAGE
from ssd_deploy.images import SUFFIXES, load_image
from ssd_deploy.limits import MAX_CLASSES, MAX_EXEMPLARS
from ssd_deploy.runtime.batch.sources import OVERLAY_ENDING
from ssd_deploy.runtime.counting.decisions import Decision
from ssd_deploy.runtime.counting.overlay import SURE_FROM
from ssd_deploy.runtime.counting.schema import worry
from ssd_deploy.runtime.server.fields import Photo, Slot, content_of
from ssd_deploy.runtime.server.pieces import Piece, assembled, lesson_pieces, pieces_of
from ssd_deploy.runtime.server.reviews import Reviews
from ssd_deploy.runtime.server.service import Service

MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self'; frame-ancestors 'none'"
)
MOST_DECISIONS = 5000
BLANK = 128


class Pieces(BaseModel):
    examples: list[Piece] = Field(min_length=1, max_length=MAX_CLASSES * MAX_EXEMPLARS)
    lessons: list[Piece] = Field(max_length=MAX_LESSONS)


class Review(BaseModel):
    count: str
    decisions: list[Decision] = Field(max_length=MOST_DECISIONS)
    regions: dict[str, str] | None = None


def page_routes(service: Service, reviews: Reviews, cli_options: list[str]) -> APIRouter:
    routes, counter = APIRouter(include_in_schema=False), service.counter
    files = {path.name: path.read_bytes() for path in Path(__file__).with_name("page").iterdir()}

    @routes.get("/")
    async def index() -> Response:
        return await file("index.html")

    @routes.get("/coins.png")
    async def example() -> Response:
        return Response(EXAMPLE_IMAGE.read_bytes(), media_type="image/png")

    @routes.get("/page/settings")
    async def settings() -> dict[str, Any]:
        return {
            "model": [counter.model_hash, counter.backend.precision, counter.finds_objects],
            "options": cli_options,
            "findsObjects": counter.finds_objects,
            "sureFrom": SURE_FROM,
            "suffixes": sorted(SUFFIXES),
            "overlayEnding": OVERLAY_ENDING,
            "unnamed": UNNAMED,
            "exampleBoxes": EXAMPLE_BOXES,
            "most": {"classes": MAX_CLASSES, "examples": MAX_EXEMPLARS, "lessons": MAX_LESSONS},
        }

    @routes.get("/page/{name}")
    async def file(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        headers = {"Content-Security-Policy": POLICY, "Cache-Control": "no-cache"}
        return Response(files[name], media_type=MEDIA_TYPES.get(Path(name).suffix), headers=headers)

    @routes.post("/page/cut")
    async def cut(request: Request, image: Photo, boxes: Annotated[str, Form()]) -> dict[str, list[Piece]]:
        return await service.in_turn(
            request, lambda: pieces_of(Exemplars.from_image(content_of(image), parse_box_text(boxes)))
        )

    @routes.post("/page/open")
    async def open_exemplars(request: Request, exemplars: UploadFile) -> dict[str, list[Piece]]:
        return await service.in_turn(request, lambda: pieces_of(Exemplars.from_bytes(content_of(exemplars))))

    @routes.post("/page/assemble")
    async def assemble(request: Request, pieces: Pieces) -> Response:
        def work() -> Response:
            content = assembled(pieces.examples, pieces.lessons).to_bytes()
            return Response(content, media_type="application/json", headers={"X-Id": service.keep(content)[0]})

        return await service.in_turn(request, work)

    @routes.post("/page/count")
    async def count(request: Request, image: Photo, exemplars_id: Annotated[str, Form()], slot: Slot = None) -> str:
        exemplars = service.exemplars.get(exemplars_id)
        return reviews.add(await service.in_turn(request, lambda: counter.count(content_of(image), exemplars), slot))

    # Not async, so it runs on a thread of FastAPI's, and never waits for a count.
    @routes.post("/page/review")
    def review(review: Review) -> Response:
        regions = parse_regions(review.regions) if review.regions else None
        record = reviews.decided(review.count, review.decisions).within(regions).to_dict()
        classes = {name: part | {"points": []} for name, part in record["classes"].items()}  # `objects` has them
        lean = {**record, "points": [], "classes": classes}
        return JSONResponse({"record": lean, "worry": worry(record["range"], record["check"])})

    @routes.post("/page/lessons")
    async def lessons(
        request: Request, image: Photo, review: UploadFile, most: Annotated[int, Form(ge=1, le=MAX_LESSONS)]
    ) -> list[Piece]:
        def work() -> list[Piece]:
            asked = Review.model_validate_json(content_of(review))
            result = reviews.decided(asked.count, asked.decisions)
            return lesson_pieces(load_image(content_of(image)), result, most)

        return await service.in_turn(request, work)

    @routes.post("/page/png")
    async def png(request: Request, image: Photo, regions: Annotated[str | None, Form()] = None) -> Response:
        """For labels: any tool reads it, and it shows no object outside the regions, where none is labelled."""

        def work() -> bytes:
            pixels, content = load_image(content_of(image)), io.BytesIO()
            shown = _blank_outside(pixels, parse_regions(regions)) if regions else pixels
            Image.fromarray(shown).save(content, "PNG", compress_level=1)
            return content.getvalue()

        return Response(await service.in_turn(request, work), media_type="image/png")

    return routes


def _blank_outside(pixels: np.ndarray, regions: Regions) -> np.ndarray:
    inside = np.zeros(pixels.shape[:2], np.uint8)
    for polygon in polygons_of(regions):
        cv2.fillPoly(inside, [polygon.clip(-1e6, 1e6).round().astype(np.int32)], (1,))
    return np.where(inside[..., None], pixels, np.uint8(BLANK))
