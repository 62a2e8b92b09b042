"""The public routes. Clients send bytes and text; nothing that they send is ever opened as a path."""

import io
from typing import Annotated, Any

from fastapi import APIRouter, Depends, File, Form, Request, Response, UploadFile
from pydantic import BaseModel

from ssd_deploy.boxes import Classes, parse_box_text
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import Exemplars
from ssd_deploy.images import load_image
from ssd_deploy.runtime.counting.overlay import within
from ssd_deploy.runtime.counting.schema import Record
from ssd_deploy.runtime.server.fields import BOXES, Channel, Frame, NotBoxes, Photo, Slot, content_of, only_known_fields
from ssd_deploy.runtime.server.service import Service

PREVIEW_SIZE = (4096, 4096)
REGION = "A box, a polygon or circle:X,Y,RADIUS to count in. NAME= starts a region with its own count. Or JSON."


class Count(Record):
    """`image` is the upload's file name. Coordinates are pixels of the photo as a viewer shows it."""

    image: str


class Refusal(BaseModel):
    detail: str


class Stored(BaseModel):
    id: str


class Progress(BaseModel):
    """Tiles of the photo. Both are 0 while the request waits, and when the slot has none."""

    done: int = 0
    total: int = 0


MEANINGS = {
    400: "Bad input",
    403: "Another site",
    404: "An unknown id",
    409: "Replaced by a newer request",
    413: "Too large",
    503: "Busy; try again",
}


def api_routes(service: Service) -> APIRouter:
    refusals: dict[Any, Any] = {status: {"model": Refusal, "description": text} for status, text in MEANINGS.items()}
    routes = APIRouter(dependencies=[Depends(only_known_fields)], responses=refusals)

    @routes.post("/count", response_model=Count)
    async def count(
        request: Request,
        image: Photo,
        boxes: Annotated[str | None, Form(description=BOXES)] = None,
        exemplars: Annotated[UploadFile | None, File(description="An exemplar file, in place of boxes.")] = None,
        exemplars_id: Annotated[str | None, Form(description="From /exemplars/store, in place of the file.")] = None,
        scale: Annotated[float | None, Form(description="The objects' size over their size in the exemplars.")] = None,
        region: Annotated[str | None, Form(description=REGION)] = None,
        not_boxes: NotBoxes = None,
        min_score: Annotated[float | None, Form(description="Count the objects that score this much.")] = None,
        channel: Channel = None,
        frame: Frame = None,
        slot: Slot = None,
    ) -> dict[str, Any]:
        """Count objects in one photo."""
        if exemplars and exemplars_id:
            raise InputError("give either exemplars or exemplars_id.")
        stored = service.exemplars.get(exemplars_id) if exemplars_id else None

        def work() -> Record:
            classes, unwanted = _parsed(boxes), _parsed(not_boxes)
            saved = service.keep(content_of(exemplars))[1] if exemplars else stored
            pixels = load_image(content_of(image), channel, frame)
            options: dict[str, Any] = {"scale": scale, "region": region, "min_score": min_score}
            return service.counter.count(pixels, classes, exemplars=saved, not_boxes=unwanted, **options).to_dict()

        return {"image": image.filename or "", **await service.in_turn(request, work, slot)}

    @routes.get("/progress/{slot}")
    async def progress(slot: str) -> Progress:
        """How far the count in this slot has come."""
        ticket = service.workers.slots.get(slot)
        return Progress(done=ticket.done, total=ticket.total) if ticket else Progress()

    @routes.post("/exemplars")
    async def make_exemplars(
        request: Request,
        image: Photo,
        boxes: Annotated[str, Form(description=BOXES)],
        not_boxes: NotBoxes = None,
        channel: Channel = None,
        frame: Frame = None,
    ) -> Response:
        """Make an exemplar file, for `/count` and for `ssd-deploy count --exemplars`."""

        def work() -> bytes:
            made = Exemplars.from_image(content_of(image), _parsed(boxes), channel, frame, not_boxes=_parsed(not_boxes))
            return made.to_bytes()

        return Response(await service.in_turn(request, work), media_type="application/json")

    @routes.post("/exemplars/store")
    async def store_exemplars(
        request: Request, exemplars: Annotated[UploadFile, File(description="An exemplar file.")]
    ) -> Stored:
        """Keep an exemplar file in memory, for `/count` to use by id. The id is the file's SHA-256."""
        return Stored(id=await service.in_turn(request, lambda: service.keep(content_of(exemplars))[0]))

    @routes.post("/preview", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}})
    async def preview(request: Request, image: Photo, channel: Channel = None, frame: Frame = None) -> Response:
        """The photo as it is counted, as a JPEG that any browser shows. X-Width and X-Height give its full size."""

        def work() -> Response:
            pixels, jpeg = load_image(content_of(image), channel, frame), io.BytesIO()
            within(pixels, PREVIEW_SIZE)[0].save(jpeg, "JPEG", quality=90)
            size = {"X-Width": str(pixels.shape[1]), "X-Height": str(pixels.shape[0])}
            return Response(jpeg.getvalue(), media_type="image/jpeg", headers=size)

        return await service.in_turn(request, work)

    return routes


def _parsed(boxes: str | None) -> Classes | None:
    return None if boxes is None else parse_box_text(boxes)
