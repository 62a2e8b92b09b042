"""Objects cut from labelled photos, so that scenes also pile up real things, in their real variety."""

from collections.abc import Sequence

import cv2
import numpy as np

from ssd_deploy.datasets import Sample
from ssd_deploy.images import load_image

PHOTOS_OF_A_SET, MOST_OF_A_PHOTO, LEAST_OF_A_PHOTO = 16, 12, 3
LEAST_SIDE, MOST_SIDE = 18, 96  # pixels
EDGE_SOFTNESS = 0.1  # of the radius

Specimens = list[np.ndarray]  # RGBA: objects of one class in one photo


def cut_specimens(samples: Sequence[Sample]) -> list[Specimens]:
    """From photos spread evenly over one data set."""
    usable = [(sample, boxes) for sample in samples if len(boxes := _whole_boxes(sample)) >= LEAST_OF_A_PHOTO]
    groups = []
    for sample, boxes in usable[:: len(usable) // PHOTOS_OF_A_SET + 1]:
        pixels = load_image(sample.image)
        groups.append([_oval(pixels[top:bottom, left:right]) for left, top, right, bottom in boxes[:MOST_OF_A_PHOTO]])
    return groups


def _whole_boxes(sample: Sample) -> np.ndarray:
    """The largest first, as the least hidden."""
    boxes = np.rint(sample.boxes).astype(int)
    sides = boxes[:, 2:] - boxes[:, :2]
    whole = (boxes[:, :2] > 0).all(1) & (boxes[:, 2:] < sample.size).all(1) & (sides.min(1) >= LEAST_SIDE)
    return boxes[whole][np.argsort(-sides[whole].prod(1), kind="stable")]


def oval_mask(width: int, height: int) -> np.ndarray:
    """0..1. The ellipse within a box stands in for an outline. For most things that people count, it is close."""
    radius = np.hypot(np.linspace(-1, 1, width), np.linspace(-1, 1, height)[:, None])
    return ((1 - radius) / EDGE_SOFTNESS).clip(0, 1)


def _oval(patch: np.ndarray) -> np.ndarray:
    scale = min(1, MOST_SIDE / max(patch.shape[:2]))
    height, width = np.ceil(np.multiply(patch.shape[:2], scale)).astype(int)
    alpha = (255 * oval_mask(width, height)).astype(np.uint8)
    return np.dstack([cv2.resize(patch, (width, height), interpolation=cv2.INTER_AREA), alpha])
