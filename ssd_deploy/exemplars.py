"""Exemplars to reuse on other photos. They hold reference pixels and boxes, never features, so they outlive a model."""

import base64
import io
import json
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ssd_deploy.boxes import Classes, fit_boxes, parse_boxes
from ssd_deploy.errors import InputError
from ssd_deploy.files import PathLike, short_hash, write_atomically
from ssd_deploy.images import ImageLike, image_size, load_image
from ssd_deploy.limits import MAX_EXEMPLAR_FILE_BYTES

FORMAT_NAME = "ssd-deploy exemplars"
FORMAT_VERSION = 1
CONTEXT = 3  # box sizes kept on each side, since features see well past their box
MOST_PATCH_SIDE = 768
MOST_BOX_SIZE = 96  # twice what the network is given; larger boxes are stored shrunk


@dataclass(frozen=True, eq=False)
class Patch:
    """The surroundings of one box."""

    pixels: np.ndarray
    window: tuple[int, ...]  # left, top, right, bottom in the reference photo
    box: np.ndarray  # in the reference photo

    @property
    def extent(self) -> np.ndarray:
        return np.subtract(self.window[2:], self.window[:2])

    @property
    def local_box(self) -> np.ndarray:
        """The box in `pixels`."""
        return (self.box - np.tile(self.window[:2], 2)) * np.tile(self.pixels.shape[1::-1] / self.extent, 2)


@dataclass(frozen=True, eq=False)
class Exemplars:
    photo: tuple[int, int]  # the reference's width and height
    patches: dict[str, list[Patch]]  # by class

    @property
    def boxes(self) -> Classes:
        return {name: np.array([patch.box for patch in patches]) for name, patches in self.patches.items()}

    @classmethod
    def from_image(
        cls, image: ImageLike, boxes: Any, channel: int | None = None, frame: int | None = None
    ) -> "Exemplars":
        classes = parse_boxes(boxes)
        pixels = load_image(image, channel, frame)
        height, width = pixels.shape[:2]
        fitted = fit_boxes(classes, width, height)
        return cls((width, height), {name: [_patch(pixels, box) for box in rows] for name, rows in fitted.items()})

    def to_bytes(self) -> bytes:
        def entry(patch: Patch) -> dict[str, Any]:
            png = io.BytesIO()
            Image.fromarray(patch.pixels).save(png, "PNG", compress_level=3)
            return {"box": patch.box.tolist(), "window": patch.window, "png": base64.b64encode(png.getvalue()).decode()}

        classes = {name: list(map(entry, patches)) for name, patches in self.patches.items()}
        return json.dumps(
            {"type": FORMAT_NAME, "format": FORMAT_VERSION, "photo": self.photo, "classes": classes}
        ).encode()

    def save(self, path: PathLike) -> None:
        if len(content := self.to_bytes()) > MAX_EXEMPLAR_FILE_BYTES:
            raise InputError(f"these exemplars are past the file limit of {MAX_EXEMPLAR_FILE_BYTES >> 20} MB.")
        write_atomically(Path(path), content)

    @classmethod
    def load(cls, path: PathLike) -> "Exemplars":
        with Path(path).open("rb") as file:
            return cls.from_bytes(file.read(MAX_EXEMPLAR_FILE_BYTES + 1), str(path))

    @classmethod
    def from_bytes(cls, content: bytes, name: str = "the exemplar file") -> "Exemplars":
        if len(content) > MAX_EXEMPLAR_FILE_BYTES:
            raise InputError(f"{name} is past the limit of {MAX_EXEMPLAR_FILE_BYTES >> 20} MB.")
        try:
            document = json.loads(content)
            if document["type"] != FORMAT_NAME:
                raise ValueError(document["type"])
            if document["format"] > FORMAT_VERSION:
                raise InputError(f"its format {document['format']} is newer than this release. Upgrade ssd-deploy.")
            width, height = map(int, document["photo"])
            entries = document["classes"]
            rows = {label: np.array([entry["box"] for entry in entries[label]], float) for label in entries}
            boxes = fit_boxes(parse_boxes(rows), width, height)
            patches = {label: list(map(_stored_patch, entries[label], boxes[label])) for label in entries}
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{name} is not an exemplar file, or is damaged. Make one with --save-exemplars."
            ) from error
        return cls((width, height), patches)

    @cached_property
    def fingerprint(self) -> str:
        parts = [
            (name, p.box.tolist(), zlib.crc32(p.pixels.tobytes())) for name, some in self.patches.items() for p in some
        ]
        return short_hash(self.photo, parts)


def _patch(pixels: np.ndarray, box: np.ndarray) -> Patch:
    size = np.sqrt((box[2:] - box[:2]).prod())
    reach = CONTEXT * max(size, 12) * np.array([-1, -1, 1, 1])
    left, top, right, bottom = np.rint(box + reach).clip(0, np.tile(pixels.shape[1::-1], 2)).astype(int).tolist()
    crop = pixels[top:bottom, left:right]
    if (scale := min(MOST_BOX_SIZE / size, MOST_PATCH_SIDE / max(crop.shape))) < 1:
        shrunk = max(1, round(crop.shape[1] * scale)), max(1, round(crop.shape[0] * scale))
        crop = cv2.resize(crop, shrunk, interpolation=cv2.INTER_AREA)
    return Patch(crop.copy(), (left, top, right, bottom), box)


def _stored_patch(entry: dict[str, Any], box: np.ndarray) -> Patch:
    png = base64.b64decode(entry["png"], validate=True)
    left, top, right, bottom = window = tuple(map(int, entry["window"]))
    if max(image_size(png)) > MOST_PATCH_SIDE or not (
        left <= box[0] < box[2] <= right and top <= box[1] < box[3] <= bottom
    ):
        raise ValueError("a patch is too large, or does not hold its box")
    return Patch(load_image(png), window, box)
