"""The fields that several routes take, and the refusal of any other."""

from typing import Annotated

from fastapi import File, Form, Request, UploadFile

from ssd_deploy.errors import InputError

BOXES = "Boxes on this image as x1,y1,x2,y2, apart by spaces or semicolons, or as JSON. NAME= starts a class."
SLOT = "A name of your choice. A newer request with the same one replaces this one, and /progress takes it."
NotBoxes = Annotated[str | None, Form(alias="not", description="Boxes around things that must not count.")]
Channel = Annotated[int | None, Form(description="One channel of the image alone, from 1.")]
Frame = Annotated[int | None, Form(description="The page of a stack, from 0.")]
Photo = Annotated[UploadFile, File(description="The photo.")]
Slot = Annotated[str | None, Form(description=SLOT, pattern=r"^[\w.-]{1,100}$")]


async def only_known_fields(request: Request) -> None:
    """FastAPI passes over a misspelt field, and keeps the last of two. Either would change a count in silence."""
    known = [field.alias for field in request.scope["route"].dependant.body_params]
    if name := next(iter(request.query_params), None):
        raise InputError(f"'{name[:80]}' is in the address. Send it as a field of the form.")
    form = await request.form()
    for name in form:
        if name not in known:
            raise InputError(f"there is no field '{name[:80]}'. The fields are {', '.join(known)}.")
        if len(form.getlist(name)) > 1:
            raise InputError(f"'{name}' was sent more than once. A request has one image, and each field once.")


def content_of(upload: UploadFile) -> bytes:
    upload.file.seek(0)
    return upload.file.read()
