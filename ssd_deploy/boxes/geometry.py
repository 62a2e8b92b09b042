"""Boxes held against their image, and regions as polygons."""

from typing import Any

import numpy as np

from ssd_deploy.boxes.rows import ORDER, Classes, finite_array, numbers_in
from ssd_deploy.errors import InputError
from ssd_deploy.limits import MIN_BOX_SIDE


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
    values = finite_array(numbers_in(region) if isinstance(region, str) else region).ravel()
    if len(values) == 4 and (values[2:] > values[:2]).all():
        return values[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
    if len(values) < 6 or len(values) % 2:
        raise InputError(f"a region is one box, {ORDER}, or three or more x,y corners.")
    return values.reshape(-1, 2)
