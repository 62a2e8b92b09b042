"""Exemplars to reuse on other photos. They hold reference pixels and boxes, never features, so they outlive a model."""

import base64
import io
import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from PIL import Image

from ssd_deploy.boxes import Classes, fit_boxes, parse_boxes
from ssd_deploy.errors import InputError
from ssd_deploy.files import PathLike, short_hash, write_atomically
from ssd_deploy.images import ImageLike, image_size, load_image
from ssd_deploy.limits import MAX_EXEMPLAR_FILE_BYTES

FORMAT_NAME = "ssd-deploy exemplars"
FORMAT_VERSION = 2
NOT = ""  # the name of the class of what must not count; no other class can have it
MAX_LESSONS = 64
CONTEXT = 3  # box sizes kept on each side, since features see well past their box
MOST_PATCH_SIDE = 768
MOST_WINDOW = 80  # box sides
MOST_BOX_SIZE = 96  # twice what the network is given; larger boxes are stored shrunk


@dataclass(frozen=True, eq=False)
class Patch:
    """The surroundings of one box."""

    pixels: np.ndarray
    window: tuple[float, ...]  # left, top, right, bottom, in the reference photo's pixels
    box: np.ndarray  # likewise

    @property
    def extent(self) -> np.ndarray:
        return np.subtract(self.window[2:], self.window[:2])

    @property
    def frame(self) -> tuple[int, int, int, int]:
        """The whole of `pixels`."""
        return 0, 0, self.pixels.shape[1], self.pixels.shape[0]

    @property
    def local_box(self) -> np.ndarray:
        """The box in `pixels`."""
        return (self.box - np.tile(self.window[:2], 2)) * np.tile(self.pixels.shape[1::-1] / self.extent, 2)

    def scaled(self, factor: float) -> "Patch":
        """As if its photo had been this many times as large."""
        return Patch(self.pixels, tuple(side * factor for side in self.window), self.box * factor)


class Mark(NamedTuple):
    """A person's word on one candidate in a photo."""

    name: str  # the class that it has, or that it was wrongly given
    box: np.ndarray
    is_object: bool


class Lesson(NamedTuple):
    """A mark, with its pixels."""

    name: str
    patch: Patch
    is_object: bool


class Pixels(Protocol):
    """An RGB array, or an image that is read only where it is sliced."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, window: tuple[slice, slice], /) -> np.ndarray: ...


class Corrected(Protocol):
    """A `Result`."""

    @property
    def marks(self) -> list[Mark]: ...

    @property
    def kinds(self) -> Mapping[str, Any]: ...


@dataclass(frozen=True, eq=False)
class Exemplars:
    photo: tuple[int, int]  # the reference's width and height
    patches: dict[str, list[Patch]]  # by class
    not_patches: Sequence[Patch] = ()
    lessons: Sequence[Lesson] = ()

    @property
    def kinds(self) -> dict[str, list[Patch]]:
        """The classes, and then what must not count."""
        return self.patches | ({NOT: list(self.not_patches)} if self.not_patches else {})

    @property
    def boxes(self) -> Classes:
        return {name: np.array([patch.box for patch in patches]) for name, patches in self.patches.items()}

    @classmethod
    def from_image(
        cls,
        image: ImageLike,
        boxes: Any,
        channel: int | None = None,
        frame: int | None = None,
        *,
        not_boxes: Any = None,
    ) -> "Exemplars":
        classes = with_not_boxes(parse_boxes(boxes), not_boxes)
        return cls.cut_from(load_image(image, channel, frame), classes)

    @classmethod
    def cut_from(cls, pixels: Pixels, classes: Classes) -> "Exemplars":
        """`classes` may hold `NOT`."""
        height, width = pixels.shape[:2]
        patches = {
            name: [cut_patch(pixels, box) for box in rows] for name, rows in fit_boxes(classes, width, height).items()
        }
        not_patches = patches.pop(NOT, [])
        return cls((width, height), patches, not_patches)

    def __add__(self, other: "Exemplars") -> "Exemplars":
        """Exemplars from several photos. The first stays the reference, and the other's are brought to its scale."""
        factor = self._scale_from({name: mean_sides(boxes) for name, boxes in other.boxes.items()}, other.photo)
        kinds = {name: list(patches) for name, patches in self.kinds.items()}
        for name, patches in other.kinds.items():
            kinds.setdefault(name, []).extend(patch.scaled(factor) for patch in patches)
        not_patches = kinds.pop(NOT, [])
        lessons = [lesson._replace(patch=lesson.patch.scaled(factor)) for lesson in other.lessons]
        return Exemplars(self.photo, kinds, not_patches, [*self.lessons, *lessons])._within_limits()

    def taught(self, image: ImageLike, result: Corrected) -> "Exemplars":
        """With the corrections of `result`, which is a count of `image`, so that other photos gain from them too."""
        pixels = load_image(image)
        if unknown := {mark.name for mark in result.marks} - set(self.kinds):
            raise InputError(f"these exemplars have no class '{unknown.pop()}'.")
        lessons = [Lesson(name, cut_patch(pixels, box), is_object) for name, box, is_object in result.marks]
        return self.with_lessons(
            lessons, {name: kind.sides for name, kind in result.kinds.items()}, pixels.shape[1::-1]
        )

    def with_lessons(
        self, lessons: Sequence[Lesson], sides: dict[str, np.ndarray], photo: Sequence[int]
    ) -> "Exemplars":
        """From a photo of this size, in which the classes' objects have these `sides`."""
        factor = self._scale_from(sides, photo)
        scaled = [lesson._replace(patch=lesson.patch.scaled(factor)) for lesson in lessons]
        return replace(self, lessons=[*self.lessons, *scaled])._within_limits()

    def _scale_from(self, sides: dict[str, np.ndarray], photo: Sequence[int]) -> float:
        """From another photo's pixels to the reference's: by the classes that both have, or else by their sizes."""
        ratios = [mean_sides(boxes) / sides[name] for name, boxes in self.boxes.items() if name in sides]
        return float(np.exp(np.log(ratios or np.divide(self.photo, photo)).mean()))

    def _within_limits(self) -> "Exemplars":
        with_not_boxes(parse_boxes(self.boxes), [patch.box for patch in self.not_patches] or None)
        if len(self.lessons) > MAX_LESSONS:
            raise InputError(f"there are {len(self.lessons)} corrections; exemplars hold up to {MAX_LESSONS}.")
        return self

    def to_bytes(self) -> bytes:
        document = {
            "type": FORMAT_NAME,
            "format": FORMAT_VERSION,
            "photo": self.photo,
            "classes": {name: list(map(patch_entry, patches)) for name, patches in self.patches.items()},
            "not": list(map(patch_entry, self.not_patches)),
            "corrections": [
                {"class": name, "is_object": real, **patch_entry(patch)} for name, patch, real in self.lessons
            ],
        }
        return json.dumps(document).encode()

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
            patches = {name: list(map(stored_patch, entries)) for name, entries in document["classes"].items()}
            lessons = [
                Lesson(e["class"], stored_patch(e), bool(e["is_object"])) for e in document.get("corrections", ())
            ]
            exemplars = cls((width, height), patches, list(map(stored_patch, document.get("not", ()))), lessons)
            if (
                min(width, height) < 1
                or not all(patches.values())
                or any(x.name not in exemplars.kinds for x in lessons)
            ):
                raise ValueError("its parts do not fit together")
            return exemplars._within_limits()
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{name} is not an exemplar file, or is damaged. Make one with --save-exemplars."
            ) from error

    @cached_property
    def fingerprint(self) -> str:
        labelled = [(name, patch, None) for name, some in self.kinds.items() for patch in some]
        parts = [
            (name, p.box.tolist(), zlib.crc32(p.pixels.tobytes()), real) for name, p, real in (*labelled, *self.lessons)
        ]
        return short_hash(self.photo, parts)


def with_not_boxes(classes: Classes, not_boxes: Any) -> Classes:
    """The classes, and then `NOT` if there are boxes of what must not count."""
    if NOT in classes:
        raise InputError("a class needs a name.")
    if not_boxes is None:
        return classes
    return classes | {NOT: parse_boxes({"not": np.concatenate(list(parse_boxes(not_boxes).values()))})["not"]}


def mean_sides(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).mean(0)


def cut_patch(pixels: Pixels, box: np.ndarray) -> Patch:
    size = np.sqrt((box[2:] - box[:2]).prod())
    reach = CONTEXT * max(size, 12) * np.array([-1, -1, 1, 1])
    left, top, right, bottom = np.rint(box + reach).clip(0, np.tile(pixels.shape[1::-1], 2)).astype(int).tolist()
    crop = pixels[top:bottom, left:right]
    if (scale := min(MOST_BOX_SIZE / size, MOST_PATCH_SIDE / max(crop.shape))) < 1:
        shrunk = max(1, round(crop.shape[1] * scale)), max(1, round(crop.shape[0] * scale))
        crop = cv2.resize(crop, shrunk, interpolation=cv2.INTER_AREA)
    return Patch(crop.copy(), (left, top, right, bottom), box)


def patch_entry(patch: Patch) -> dict[str, Any]:
    png = io.BytesIO()
    Image.fromarray(patch.pixels).save(png, "PNG", compress_level=3)
    return {"box": patch.box.tolist(), "window": patch.window, "png": base64.b64encode(png.getvalue()).decode()}


def stored_patch(entry: dict[str, Any]) -> Patch:
    png, box = base64.b64decode(entry["png"], validate=True), np.array(entry["box"], float).reshape(4)
    left, top, right, bottom = window = tuple(entry["window"])
    holds_box = left <= box[0] < box[2] <= right and top <= box[1] < box[3] <= bottom
    # A window is never far larger than its box. One that were would be enlarged without bound.
    fits = holds_box and max(right - left, bottom - top) <= MOST_WINDOW * (box[2:] - box[:2]).max()
    if max(image_size(png)) > MOST_PATCH_SIDE or not fits or not np.isfinite(window).all():
        raise ValueError("a patch is too large, or does not fit its box")
    return Patch(load_image(png), window, box)
