"""The steps that every form of boxes ends in: text to numbers, and numbers to rows of x1, y1, x2, y2."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ssd_deploy.errors import InputError

Classes = dict[str, np.ndarray]  # class name -> float [K, 4] as x1, y1, x2, y2

UNNAMED = "object"
ORDER = "x1,y1,x2,y2 (left, top, right, bottom, in pixels)"
NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
SEPARATORS = re.compile(r"[\s,;|()\[\]\"']+")
CORNER_COLUMNS = (("x1", "y1", "x2", "y2"), ("xmin", "ymin", "xmax", "ymax"), ("left", "top", "right", "bottom"))
SIZE_COLUMNS = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("left", "top", "width", "height"))
NAME_COLUMNS = ("class", "label", "classname", "labelname", "category", "name")


def words_in(text: str) -> list[str]:
    return [word for word in SEPARATORS.split(text) if word]


def is_number(word: str) -> bool:
    return bool(NUMBER.fullmatch(word))


def numbers_in(text: str) -> list[float]:
    words = words_in(text)
    if strange := [word for word in words if not is_number(word)]:
        raise InputError(f"'{strange[0][:80]}' is neither a number nor a file. A box is {ORDER}.")
    return [float(word) for word in words]


def finite_array(values: Any) -> np.ndarray:
    try:
        array = np.array(values, np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{str(values)[:80]} is not rows of numbers. A box is {ORDER}.") from error
    if not np.isfinite(array).all():
        raise InputError(f"coordinates must be finite numbers. A box is {ORDER}.")
    return array


def from_numbers(values: Any, name: str) -> Classes:
    """A flat run of numbers, rows of four, or pairs of corners."""
    array = finite_array(values)
    if not array.size:
        return {}
    well_shaped = array.ndim == 1 or array.shape[-1:] == (4,) or array.shape[-2:] == (2, 2)
    if array.size % 4 or not well_shaped:
        raise InputError(f"found {array.shape[-1] if array.ndim else 1} numbers where a box needs four: {ORDER}.")
    return {name: array.reshape(-1, 4)}


def plain_title(title: object) -> str:
    """`X_min (px)` -> `xmin`."""
    return re.sub(r"\(.*\)|[^a-z0-9]", "", str(title).lower())


def box_columns(titles: Collection[str]) -> tuple[str, ...] | None:
    """The four of these plain titles that make a box, if any do."""
    return next((columns for columns in CORNER_COLUMNS + SIZE_COLUMNS if set(columns) <= set(titles)), None)


def tidy_name(name: str) -> str:
    """Names that look alike are one: macOS stores accents decomposed, and pasted text has no-break spaces."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def class_named_in(record: Mapping[str, Any], default: str) -> str:
    return next((tidy_name(str(record[key])) for key in NAME_COLUMNS if key in record), "") or default


def from_record(record: Mapping[str, Any], columns: tuple[str, ...], name: str) -> Classes:
    """One box whose numbers are named: a row under a header, or a JSON object."""
    box = finite_array([[record[column] for column in columns]])
    if box.shape != (1, 4):
        raise InputError(f"{', '.join(columns)} must each be one number. Write one object for each box.")
    if columns in SIZE_COLUMNS:
        box[:, 2:] += box[:, :2]
    return {class_named_in(record, name): box}


def merged(parts: Iterable[Classes]) -> Classes:
    rows: dict[str, list[np.ndarray]] = {}
    for part in parts:
        for name, boxes in part.items():
            rows.setdefault(name, []).append(boxes)
    return {name: np.concatenate(boxes) for name, boxes in rows.items()}
