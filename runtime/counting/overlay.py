"""Pictures of results: the objects and the example boxes on the photo."""

from collections.abc import Sequence
from itertools import cycle, pairwise
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ssd_deploy.errors import InputError
from ssd_deploy.files import atomic
from ssd_deploy.outputs import picture_mark
from ssd_deploy.runtime.counting.result import Result
from ssd_deploy.runtime.counting.schema import count_text

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp")
COLOURS = ((255, 45, 85), (0, 200, 255), (255, 214, 10), (191, 90, 242), (255, 149, 0), (100, 255, 218))
BOX_COLOUR = (50, 235, 90)
WHITE, LEFT_OUT_COLOUR, CHECK_COLOUR = (255, 255, 255), (150, 150, 150), (255, 190, 60)
SURE_FROM = 0.75  # score
MOST_SIDE = 8192
TILE_SIZE = (480, 360)


def draw_overlay(pixels: np.ndarray, result: Result) -> Image.Image:
    """A sure object gets a dot in its box, a doubtful one a ring, and one that was left out a grey cross.

    `pixels` may be the photo at a smaller size.
    """
    picture, _ = within(pixels, (MOST_SIDE, MOST_SIDE))
    shrink = picture.width / result.size[0]
    draw, lines = ImageDraw.Draw(picture), []
    for (name, part), colour in zip(result.classes.items(), cycle(COLOURS)):
        size = np.sqrt(part.kind.sides.prod()) * shrink
        if part.kind.density:
            # Full strength is what the centre of one clear object reaches, so that haze stays faint.
            full = 6 / max(size**2, 1)
            heat = np.minimum(part.kind.density.over_photo(result.size, picture.size), full)
            picture.paste(colour, mask=Image.fromarray(cv2.convertScaleAbs(heat, alpha=150 / full)))
        else:
            for box in part.found.boxes * shrink:
                draw.rectangle(box.tolist(), outline=colour, width=_line_width(picture) // 2)
        is_sure = (part.found.scores >= SURE_FROM) | bool(part.kind.density)
        _mark(picture, part.points[is_sure] * shrink, part.kind.boxes * shrink, colour, size)
        for point in part.points[~is_sure] * shrink:
            draw.circle(point.tolist(), max(3, size / 7), outline=colour, width=_line_width(picture))
        count = count_text(part.count, part.range)
        lines.append((f"{name}: {count}", colour) if result.is_named else (count, WHITE))
    for left, top, right, bottom in (np.multiply(entry["box"], shrink).tolist() for entry in result.left_out):
        for ends in ((left, top, right, bottom), (left, bottom, right, top)):
            draw.line(ends, LEFT_OUT_COLOUR, _line_width(picture))
    for name, polygons in (result.outlines or {}).items():
        label = f"{name}: {count_text(own['count'], own['range'])}" if (own := result.regions.get(name)) else ""
        _outline(picture, [(polygon * shrink).clip(-MOST_SIDE, 2 * MOST_SIDE) for polygon in polygons], label)
    _caption(picture, lines + [(f"check: {reason['code']}", CHECK_COLOUR) for reason in result.check])
    return picture


def draw_case(pixels: np.ndarray, points: np.ndarray, labels: np.ndarray, boxes: np.ndarray, title: str) -> Image.Image:
    """A small picture of predicted points, with the labelled ones as blue dots."""
    picture, shrink = within(pixels, TILE_SIZE)
    _mark(picture, points * shrink, boxes * shrink, COLOURS[0], 48)
    for x, y in labels * shrink:
        ImageDraw.Draw(picture).circle((x, y), 2.5, COLOURS[1])
    tile = Image.new("RGB", (TILE_SIZE[0], TILE_SIZE[1] + 26))
    tile.paste(picture, ((TILE_SIZE[0] - picture.width) // 2, 26))
    _caption(tile, [(title, (255, 255, 255))])
    return tile


def contact_sheet(tiles: Sequence[Image.Image], columns: int = 3) -> Image.Image:
    width, height = tiles[0].size
    sheet = Image.new("RGB", (width * min(columns, len(tiles)), height * -(-len(tiles) // columns)))
    for i, tile in enumerate(tiles):
        sheet.paste(tile, (i % columns * width, i // columns * height))
    return sheet


def check_picture_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(SUFFIXES)}.")


def save_picture(picture: Image.Image, path: Path) -> None:
    with atomic(path) as scratch:
        effort = {"compress_level": 1} if path.suffix.lower() == ".png" else {"quality": 90}
        picture.save(scratch, None, exif=picture_mark(), **effort)


def within(pixels: np.ndarray, size: tuple[int, int]) -> tuple[Image.Image, float]:
    height, width = pixels.shape[:2]
    if (shrink := min(1, size[0] / width, size[1] / height)) < 1:
        shrunk = max(1, round(width * shrink)), max(1, round(height * shrink))
        pixels = cv2.resize(pixels, shrunk, interpolation=cv2.INTER_AREA)
    return Image.fromarray(pixels), shrink


def _mark(picture: Image.Image, points: np.ndarray, boxes: np.ndarray, colour: tuple[int, ...], size: float) -> None:
    draw, radius = ImageDraw.Draw(picture), max(2.0, size / 11)
    for x, y in points:
        draw.circle((x, y), radius, colour, "white", max(1, round(radius / 3)))
    for box in boxes:
        draw.rectangle(box.tolist(), outline=BOX_COLOUR, width=_line_width(picture))


def _outline(picture: Image.Image, polygons: Sequence[np.ndarray], label: str) -> None:
    draw = ImageDraw.Draw(picture)
    for polygon in polygons:
        edges = set(pairwise(map(tuple, [*polygon.tolist(), polygon[0].tolist()])))
        for start, end in edges:
            if (end, start) not in edges:  # the way to a hole and back is no edge
                draw.line((start, end), "white", _line_width(picture))
    font = ImageFont.load_default(max(12, max(picture.size) // 80))
    corner = polygons[0].min(0).clip(0) + 2 * _line_width(picture)
    draw.text(corner.tolist(), label, "white", font, stroke_width=2, stroke_fill="black")


def _line_width(picture: Image.Image) -> int:
    return max(2, max(picture.size) // 600)


def _caption(picture: Image.Image, lines: Sequence[tuple[str, tuple[int, ...]]]) -> None:
    size = max(15, max(picture.size) // 50)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(size)
    for row, (text, colour) in enumerate(lines):
        text, top = " ".join(text.split()), row * size * 1.5
        draw.rectangle((0, top, draw.textlength(text, font) + size * 0.7, top + size * 1.5), "black")
        draw.text((size * 0.35, top + size * 0.75), text, colour, font, anchor="lm")
