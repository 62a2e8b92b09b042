"""A table with one region on a line, as typed by hand or saved by a spreadsheet."""

import csv
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ssd_deploy.boxes.regions import NAMELESS, Regions, circle, gathered, parse_region
from ssd_deploy.boxes.rows import box_columns, from_record, is_number, plain_title, words_in
from ssd_deploy.boxes.table import cells_of, delimiter_of, filled_lines
from ssd_deploy.errors import InputError

EVERY_PHOTO = "*"
IMAGE_TITLES = ("image", "photo", "file", "filename", "path")
NAME_TITLES = ("name", "region", "label")
CIRCLE_TITLES = ("x", "y", "radius")
THOUSANDS_POINT = re.compile(r"(?:^|;)[\s\"]*([1-9]\d?\.\d{3})(?:,\d+)?[\s\"]*(?:;|$)")  # where semicolons separate
HEADER = "image, name, and either shape, or x1,y1,x2,y2, or x,y,radius"


def parse_region_table(text: str) -> dict[str, Regions]:
    """By photo. Lines above the header are titles."""
    shapes: defaultdict[str, list[tuple[str, np.ndarray]]] = defaultdict(list)
    titles, delimiter = list[str](), ""
    for number, line in filled_lines(text):
        try:
            cells = cells_of(line, delimiter or delimiter_of(line))
            if _has_shapes(plain := [plain_title(cell) for cell in cells]):
                titles, delimiter = _checked(plain, cells), delimiter or delimiter_of(line)
            elif delimiter == ";" and (unclear := THOUSANDS_POINT.search(line)):
                raise InputError(f"the point in {unclear[1]} may mark thousands or decimals. Write it without one.")
            elif titles:
                photo, name, polygon = _row(titles, cells)
                shapes[photo].append((name, polygon))
            elif sum(map(is_number, words_in(line))) > 2:
                raise InputError(f"it needs a header above it, with {HEADER}.")
        except (InputError, csv.Error) as error:
            raise InputError(f"line {number} ('{line.strip()[:60]}'): {error}") from error
    if not shapes:
        raise InputError(f"it holds no regions. Give it a header with {HEADER}.")
    return {photo: gathered(some) for photo, some in shapes.items()}


def _has_shapes(titles: Collection[str]) -> bool:
    return "shape" in titles or bool(box_columns(titles)) or set(CIRCLE_TITLES) <= set(titles)


def _checked(titles: list[str], cells: list[str]) -> list[str]:
    """A column of photos under another title would give every photo all the regions."""
    known = {"", "shape", *IMAGE_TITLES, *NAME_TITLES, *CIRCLE_TITLES, *(box_columns(titles) or ())}
    unknown = [cell for title, cell in zip(titles, cells, strict=True) if title not in known]
    if unknown and not (set(titles) & set(IMAGE_TITLES) and set(titles) & set(NAME_TITLES)):
        raise InputError(f"the column '{unknown[0]}' is unknown. The columns are {HEADER}.")
    return titles


def _row(titles: list[str], cells: list[str]) -> tuple[str, str, np.ndarray]:
    if any(cells[len(titles) :]):
        raise InputError("it has more cells than the header. Put a shape that holds commas in quotes.")
    record = {title: cell for title, cell in zip(titles, cells, strict=False) if cell}
    photo = _first(record, IMAGE_TITLES) if set(titles) & set(IMAGE_TITLES) else EVERY_PHOTO
    if not photo:
        raise InputError(f"it names no image. Write {EVERY_PHOTO} for all that have no line of their own.")
    return photo, _first(record, NAME_TITLES) or NAMELESS, _polygon(record)


def _first(record: Mapping[str, str], titles: Collection[str]) -> str | None:
    return next((record[title] for title in titles if title in record), None)


def _polygon(record: Mapping[str, Any]) -> np.ndarray:
    if "shape" in record:
        return parse_region(record["shape"])
    if set(CIRCLE_TITLES) <= set(record):
        if strange := [title for title in CIRCLE_TITLES if not is_number(record[title])]:
            raise InputError(f"its {strange[0]} is '{record[strange[0]][:40]}', which is not a plain number.")
        return circle([record[title] for title in CIRCLE_TITLES])
    if columns := box_columns(record):
        (box,) = from_record(record, columns, "").values()
        return parse_region(box)
    raise InputError("a cell of its shape is empty or missing.")
