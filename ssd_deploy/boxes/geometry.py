"""Boxes held against their image."""

import numpy as np

from ssd_deploy.boxes.rows import ORDER, Classes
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
