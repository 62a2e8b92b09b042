"""Boxes that would spoil a count. They are set aside before they can move the scale or the result."""

from collections.abc import Sequence

import cv2
import numpy as np

from ssd_deploy.boxes import ORDER
from ssd_deploy.errors import InputError
from ssd_deploy.export.objects import STRENGTH
from ssd_deploy.runtime.counting.schema import Reason

ODD_SIZE = 5.0  # times larger or smaller than every other box of its class
BLANK_BELOW = 4  # grey levels between the darkest and the brightest place in and around a box
EMPTY_BELOW, HELD_FROM = -1.5, 0.5  # the logit of the likeliest centre in a box


class Vetting:
    """One class's boxes. `kept` numbers those that remain."""

    def __init__(self, boxes: np.ndarray, blank: Sequence[bool]) -> None:
        self.boxes, self.kept, self.reasons = boxes, np.arange(len(boxes)), list[Reason]()
        if all(blank):
            raise InputError(f"there is nothing in {_named(boxes)}: the image is blank there. A box is {ORDER}.")
        self._set_aside(np.array(blank), "is blank")
        self._set_aside(_odd_sizes(boxes[self.kept]), "is far from the size of the others")

    def judge(self, described: np.ndarray) -> bool:
        """By what the network found in the kept boxes. Returns whether that set any aside."""
        strengths = described[:, STRENGTH]
        if strengths.max() < HELD_FROM:
            message = f"No clear object was found in {_named(self.boxes[self.kept])}. A box is {ORDER}."
            self.reasons.append(Reason(code="boxes-miss", message=message))
            return False
        empty = strengths < EMPTY_BELOW
        self._set_aside(empty, "holds no object")
        return bool(empty.any())

    def _set_aside(self, bad: np.ndarray, fault: str) -> None:
        for box in self.boxes[self.kept[bad]]:
            message = f"{_named(box[None]).capitalize()} {fault}, and was set aside."
            self.reasons.append(Reason(code="box-set-aside", message=message))
        self.kept = self.kept[~bad]


def is_blank(pixels: np.ndarray, box: np.ndarray) -> bool:
    """Its surroundings count too, since a tight box on a plain object shows one colour."""
    reach = (np.tile(box[2:] - box[:2], 2) / 4 + 2) * [-1, -1, 1, 1]
    left, top, right, bottom = np.rint(box + reach).clip(0).astype(int)
    coarse = cv2.resize(pixels[top:bottom, left:right], (12, 12), interpolation=cv2.INTER_AREA)
    return bool(np.ptp(coarse, axis=(0, 1)).max() < BLANK_BELOW)


def _odd_sizes(boxes: np.ndarray) -> np.ndarray:
    """The boxes far from the middle one, by their longer side. Of two, the smaller is the likelier slip."""
    lengths = np.log((boxes[:, 2:] - boxes[:, :2]).max(1))
    return np.abs(lengths - np.sort(lengths)[len(lengths) // 2]) > np.log(ODD_SIZE)


def _named(boxes: np.ndarray) -> str:
    typed = " ".join(",".join(f"{value:.0f}" for value in box) for box in boxes[:3]) + " ..." * (len(boxes) > 3)
    return f"the box {typed}" if len(boxes) == 1 else f"the boxes {typed}"
