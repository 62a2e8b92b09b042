"""Exemplars in pieces. The page keeps each example and lesson apart, so that any one can be removed."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import NOT, Exemplars, Lesson, Patch, cut_patch, mean_sides, patch_entry, stored_patch
from ssd_deploy.runtime.counting.result import Result

Piece = dict[str, Any]
THUMBNAIL_SIZE = (96, 96)
THUMBNAIL_MARGIN = 0.15  # of the box


def pieces_of(exemplars: Exemplars) -> dict[str, list[Piece]]:
    photo, sides = exemplars.photo, {name: mean_sides(boxes) for name, boxes in exemplars.boxes.items()}
    examples = [
        {"class": name, "photo": photo, "thumbnail": _thumbnail(patch), "patch": patch_entry(patch)}
        for name, patches in exemplars.kinds.items()
        for patch in patches
    ]
    return {"examples": examples, "lessons": [_lesson_piece(lesson, photo, sides) for lesson in exemplars.lessons]}


def lesson_pieces(pixels: np.ndarray, result: Result, most: int) -> list[Piece]:
    """Of the latest corrections."""
    sides = {name: kind.sides for name, kind in result.kinds.items()}
    lessons = [Lesson(name, cut_patch(pixels, box), is_object) for name, box, is_object in result.marks[-most:]]
    return [_lesson_piece(lesson, result.size, sides) for lesson in lessons]


def assembled(examples: list[Piece], lessons: list[Piece]) -> Exemplars:
    """Examples with the same `source` are from one photo."""
    with _explained():
        by_source: dict[str, list[Piece]] = {}
        for piece in examples:
            by_source.setdefault(piece["source"], []).append(piece)
        whole = reduce(add, map(_from_one_photo, by_source.values()))
        if not whole.patches:
            raise InputError("draw an example of what to count.")
        for piece in lessons:
            lesson = Lesson(piece["class"], stored_patch(piece["patch"]), bool(piece["is_object"]))
            sides = {name: np.array(some, float) for name, some in piece["sides"].items()}
            whole = whole.with_lessons([lesson], sides, piece["photo"])
        return replace(whole, lessons=[lesson for lesson in whole.lessons if lesson.name in whole.kinds])


def _from_one_photo(examples: list[Piece]) -> Exemplars:
    patches: dict[str, list[Patch]] = {}
    for piece in examples:
        patches.setdefault(piece["class"], []).append(stored_patch(piece["patch"]))
    not_patches = patches.pop(NOT, [])
    return Exemplars(tuple(examples[0]["photo"]), patches, not_patches)


def _lesson_piece(lesson: Lesson, photo: tuple[int, int], sides: dict[str, np.ndarray]) -> Piece:
    listed = {name: some.tolist() for name, some in sides.items()}
    patch = patch_entry(lesson.patch)
    return {"class": lesson.name, "is_object": lesson.is_object, "photo": photo, "sides": listed, "patch": patch}


def _thumbnail(patch: Patch) -> str:
    box, jpeg = patch.local_box, io.BytesIO()
    margin = np.tile(box[2:] - box[:2], 2) * THUMBNAIL_MARGIN * [-1, -1, 1, 1] + [-1, -1, 1, 1]
    crop = Image.fromarray(patch.pixels).crop((box + margin).clip(0, np.tile(patch.frame[2:], 2)).tolist())
    ImageOps.contain(crop, THUMBNAIL_SIZE).save(jpeg, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise InputError("the examples are damaged. Remove them, and draw them again.") from error
