"""Reading a density map: corrections that need no training, the objects' points, and how clearly it shows objects.

Sizes and coordinates here are in cells of the map.
"""

import cv2
import numpy as np

HAZE_BELOW, OBJECT_FROM = 0.3, 0.6  # density within one object's size
LEAST_HELD = 0.6
USUAL_NARROWNESS = 0.9


def without_haze(density: np.ndarray, object_size: float) -> np.ndarray:
    """Fade out density that adds up to no object anywhere near. Over a cluttered photo it would sum to many."""
    weight: np.ndarray = cv2.dilate(_mass_within(density, object_size), np.ones((_odd(object_size / 4),) * 2, np.uint8))
    weight -= HAZE_BELOW
    weight /= OBJECT_FROM - HAZE_BELOW
    weight.clip(0, 1, out=weight)
    weight *= density
    return weight


def exemplar_gain(density: np.ndarray, boxes: np.ndarray) -> float:
    """Each exemplar is known to be one object. If they hold less, so do the others, by about as much.

    Holding more proves nothing, since a box may take in its neighbours.
    """
    corners = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(int)
    held = np.mean([density[top:bottom, left:right].sum() for left, top, right, bottom in corners])
    return float(1 / np.clip(held, LEAST_HELD, 1))


def clarity(density: np.ndarray, object_size: float) -> float:
    """Near 1 if the density lies in blobs of one object each, as wide as objects of this size make them."""
    masses = strongest_peaks(density, object_size)[1]
    if (wholeness := np.square(masses.clip(0, 1)).sum() / (masses.sum() + 0.5)) == 0:
        return 0.0
    # 1 for the Gaussians of training, which are an eighth of an object wide; more for narrower blobs.
    narrowness = np.square(density).sum() / (density.sum() + 0.5) / wholeness * 4 * np.pi * (object_size / 8) ** 2
    misfit = max(0, abs(np.log(narrowness / USUAL_NARROWNESS)) - 0.2)
    return float(wholeness * np.exp(-0.4 * misfit))


def strongest_peaks(density: np.ndarray, object_size: float) -> tuple[np.ndarray, np.ndarray]:
    """Well-separated peaks [N, 2] as x, y, highest first, and the density around each."""
    peaks = _peaks(density, object_size / 10, object_size * 0.4 + 2)
    return peaks + 0.5, _mass_within(density, object_size * 0.7)[peaks[:, 1], peaks[:, 0]]


def find_points(density: np.ndarray, count: int, object_size: float) -> np.ndarray:
    """[count, 2] as x, y: the highest peaks. Where objects merge into too few, finer peaks are taken."""
    points = np.empty((0, 2))
    for blur, window in ((object_size / 16, object_size / 4), (0.5, 3)):
        if len(points) < count:
            points = _peaks(density, blur, window)[:count]
    if len(points) < count:
        points = np.concatenate([points, _unclaimed(density, points, count - len(points), object_size)])
    return points + 0.5


def _unclaimed(density: np.ndarray, points: np.ndarray, count: int, object_size: float) -> np.ndarray:
    """Points at even steps through the density that lies away from the points found so far."""
    free = np.ones(density.shape, np.uint8)
    for x, y in points.astype(int).tolist():
        cv2.circle(free, (x, y), round(object_size / 4), (0,), -1)
    total = np.cumsum(density * (free + np.float32(1e-3)), dtype=np.float64)
    y, x = np.unravel_index(np.searchsorted(total, (np.arange(count) + 0.5) * total[-1] / count), density.shape)
    return np.column_stack([x, y])


def _peaks(density: np.ndarray, blur: float, window: float) -> np.ndarray:
    smooth = cv2.GaussianBlur(density, (0, 0), max(blur, 0.5))
    highest = cv2.dilate(smooth, np.ones((max(3, _odd(window)),) * 2, np.uint8))
    y, x = np.nonzero((smooth >= highest) & (smooth > 1e-5) & (density > 0))
    order = np.argsort(-smooth[y, x], kind="stable")
    return np.column_stack([x, y])[order]


def _mass_within(density: np.ndarray, side: float) -> np.ndarray:
    return cv2.boxFilter(density, -1, (_odd(side),) * 2, normalize=False)


def _odd(side: float) -> int:
    return int(side) | 1
