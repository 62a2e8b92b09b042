"""Boxes and regions as people type them, save them and pass them."""

import csv
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ssd_deploy.errors import InputError
from ssd_deploy.files import read_text
from ssd_deploy.limits import MAX_CLASSES, MAX_EXEMPLARS, MAX_TEXT_BYTES, MIN_BOX_SIDE

Classes = dict[str, np.ndarray]  # class name -> float [K, 4] as x1, y1, x2, y2

UNNAMED = "object"
ORDER = "x1,y1,x2,y2 (left, top, right, bottom, in pixels)"
NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
SEPARATORS = re.compile(r"[\s,;|()\[\]\"']+")
CORNER_COLUMNS = (("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"), ("left", "top", "right", "bottom"))
SIZE_COLUMNS = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("left", "top", "width", "height"))
NAME_COLUMNS = ("class", "label", "name", "category")


def parse_boxes(boxes: Any) -> Classes:
    """From numbers, text, a file's path, a list of texts and paths, or a mapping of class names to any of these."""
    return _within_limits(_parse(_with_paths(boxes), UNNAMED))


def parse_box_text(text: str) -> Classes:
    """For text from a client: nothing in it is taken for a path."""
    return _within_limits(_parse(text, UNNAMED))


def _within_limits(classes: Classes) -> Classes:
    if not classes:
        raise InputError(f"no boxes were given. A box is {ORDER}.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"there are {len(classes)} classes; the limit is {MAX_CLASSES}.")
    for name, rows in classes.items():
        if len(rows) > MAX_EXEMPLARS:
            raise InputError(f"'{name}' has {len(rows)} boxes; the limit is {MAX_EXEMPLARS}, and 3 is usually enough.")
    return classes


def fit_boxes(classes: Classes, width: int, height: int) -> Classes:
    """Trim boxes that overhang the image, and refuse those that are empty, inverted or mostly outside it."""
    fitted = {}
    for name, boxes in classes.items():
        fitted[name] = boxes.clip(0, [width, height, width, height])
        for box, inside in zip(boxes, fitted[name], strict=True):
            if fault := _fault(box[2:] - box[:2], inside[2:] - inside[:2]):
                typed = ",".join(f"{value:g}" for value in box)
                raise InputError(f"box {typed} {fault}. A box is {ORDER}, and the image is {width}x{height}.")
    return fitted


def _fault(sides: np.ndarray, sides_inside: np.ndarray) -> str | None:
    if sides.min() < 0:
        return "is inverted"
    if sides.min() == 0:
        return "is empty"
    if sides_inside.prod() < 0.75 * sides.prod():
        return "lies outside the image" if sides_inside.prod() == 0 else "reaches too far outside the image"
    return f"is under {MIN_BOX_SIDE} pixels on a side" if sides_inside.min() < MIN_BOX_SIDE else None


def parse_region(region: Any) -> np.ndarray:
    """A box, or the corners of a polygon, as numbers or text -> a polygon [N, 2]."""
    values = _array(_numbers(region) if isinstance(region, str) else region).ravel()
    if len(values) == 4 and (values[2:] > values[:2]).all():
        return values[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
    if len(values) < 6 or len(values) % 2:
        raise InputError(f"a region is one box, {ORDER}, or three or more x,y corners.")
    return values.reshape(-1, 2)


def _with_paths(value: Any) -> Any:
    """Words that name files, alone or after `NAME=`, become paths. Only here is text ever taken for a path."""
    if isinstance(value, dict):
        return value if _from_columns(value) else {name: _with_paths(item) for name, item in value.items()}
    words = [value] if isinstance(value, str) else value
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        return value
    found: list[str | Path] = []
    for word in words:
        name, _, rest = word.partition("=")
        found += [Path(word)] if _is_file(word) else [f"{name}=", Path(rest)] if _is_file(rest) else [word]
    return found


def _parse(value: Any, name: str) -> Classes:
    if isinstance(value, dict):
        keys = {str(key).lower(): item for key, item in value.items()}
        if box := _from_columns(keys):
            return {box[0] or name: box[1]}
        if "boxes" in keys and not isinstance(keys["boxes"], np.ndarray):  # a wrapper, not a class of that name
            return _parse(keys["boxes"], name)
        return _merged([_parse(item, str(key)) for key, item in value.items()])
    if isinstance(value, os.PathLike):
        text = _read(Path(value))
        try:
            return _parse_file(text, name)
        except InputError as error:
            raise InputError(f"{value}: {error}") from error
    if isinstance(value, str):
        return _parse_words([value], name)
    if isinstance(value, list | tuple) and value and all(isinstance(item, str | Path) for item in value):
        return _parse_words(value, name)
    if isinstance(value, list | tuple) and any(isinstance(item, dict | os.PathLike) for item in value):
        return _merged([_parse(item, name) for item in value])
    return _rows(value if value is not None else [], name)


def _parse_words(words: Sequence[str | Path], name: str) -> Classes:
    """Command-line words. A box may be split over several, and `NAME=` starts a class."""
    runs: list[tuple[str, list[str]]] = [(name, [])]
    parts = []
    for word in words:
        if isinstance(word, Path):
            parts.append(_parse(word, runs[-1][0]))
        elif named := re.fullmatch(r"([^=\[{]+)=(.*)", word, re.DOTALL):
            runs.append((named[1].strip(), [named[2]]))
        else:
            runs[-1][1].append(word)
    return _merged([*parts, *(_parse_typed(" ".join(run), run_name) for run_name, run in runs)])


def _parse_typed(text: str, name: str) -> Classes:
    if "{" in text:
        try:
            return _parse(json.loads(text), name)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"the boxes are not valid JSON ({error}).") from error
    # Commas bind tighter than the other separators, so "1,2,3 4,5,6,7,8" is a slip and not two boxes.
    groups = re.split(r"[\s;|()\[\]]+", ",".join(part.strip() for part in text.split(",")))
    if odd := [group for group in groups if len(_numbers(group)) % 2 and len(_numbers(group)) > 1]:
        raise InputError(f"'{odd[0]}' has {len(_numbers(odd[0]))} numbers. A box is {ORDER}.")
    return _rows(_numbers(text), name)


def _parse_file(text: str, name: str) -> Classes:
    if text.lstrip().startswith(("[", "{")):
        return _parse_typed(text, name)
    parts, header = [], None
    for number, line in enumerate(text.splitlines(), 1):
        if line.lstrip().startswith("#") or not (words := [word for word in SEPARATORS.split(line) if word]):
            continue
        if not header:
            delimiter = next((mark for mark in "\t;,|" if mark in line), " ")
        cells = next(
            csv.reader([line.strip() if delimiter == " " else line], delimiter=delimiter, skipinitialspace=True)
        )
        cells = [cell.strip() for cell in cells]
        if delimiter in "\t;" and sum(cell.count(",") for cell in cells) == sum("," in cell for cell in cells):
            cells = [re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell) for cell in cells]  # decimal commas
            words = [word for word in SEPARATORS.split(" ".join(cells)) if word]
        titles = [re.sub(r"\(.*\)|[^a-z0-9]", "", cell.lower()) for cell in cells]
        try:
            if any(set(columns) <= set(titles) for columns in CORNER_COLUMNS + SIZE_COLUMNS):
                header = titles
            elif header:
                if not (box := _from_columns(dict(zip(header, cells, strict=False)))):
                    raise InputError("it has fewer cells than the header.")
                parts.append({box[0] or name: box[1]})
            elif all(NUMBER.fullmatch(word) for word in words):
                parts.append(_rows([float(word) for word in words], name))
            elif parts or len(words) - sum(not NUMBER.fullmatch(word) for word in words) > 2 or _like_header(titles):
                raise InputError(f"expected four numbers, or a header with {ORDER} and perhaps class.")
            # Anything else above the first box is a title.
        except InputError as error:
            raise InputError(f"line {number} ('{line.strip()[:60]}'): {error}") from error
    return _merged(parts)


def _like_header(titles: list[str]) -> bool:
    """Unknown column names may mean another order, so they are not passed over as a title."""
    return sum(bool(re.match(r"[xy].{0,6}$|.{0,6}[xy]\d?$|[wh]$|width|height|row|col", title)) for title in titles) >= 2


def _from_columns(record: dict[str, Any]) -> tuple[str, np.ndarray] | None:
    """The class name, which may be empty, and the box [1, 4] of a record whose keys name its numbers."""
    for columns in CORNER_COLUMNS + SIZE_COLUMNS:
        if set(columns) <= set(record):
            box = _array([[record[column] for column in columns]])
            if columns in SIZE_COLUMNS:
                box[:, 2:] += box[:, :2]
            return next((str(record[key]) for key in NAME_COLUMNS if key in record), ""), box
    return None


def _numbers(text: str) -> list[float]:
    words = [word for word in SEPARATORS.split(text) if word]
    if strange := [word for word in words if not NUMBER.fullmatch(word)]:
        raise InputError(f"'{strange[0][:80]}' is neither a number nor a file. A box is {ORDER}.")
    return [float(word) for word in words]


def _array(values: Any) -> np.ndarray:
    try:
        array = np.array(values, np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{str(values)[:80]} is not rows of numbers. A box is {ORDER}.") from error
    if not np.isfinite(array).all():
        raise InputError(f"coordinates must be finite numbers. A box is {ORDER}.")
    return array


def _rows(values: Any, name: str) -> Classes:
    array = _array(values)
    if array.size % 4 or (array.size and array.ndim > 1 and array.shape[-1] != 4 and array.shape[-2:] != (2, 2)):
        found = array.shape[-1] if array.ndim else 1
        raise InputError(f"found {found} numbers where a box needs four: {ORDER}.")
    return {name: array.reshape(-1, 4)} if array.size else {}


def _merged(parts: list[Classes]) -> Classes:
    rows: dict[str, list[np.ndarray]] = {}
    for part in parts:
        for name, boxes in part.items():
            rows.setdefault(name, []).append(boxes)
    return {name: np.concatenate(boxes) for name, boxes in rows.items()}


def _is_file(word: str) -> bool:
    return os.path.isfile(word)  # noqa: PTH113 (Path.is_file raises on text too long to be a name)


def _read(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"there is no file at {path}.")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_TEXT_BYTES >> 20} MB for a file of boxes.")
    return read_text(path)
