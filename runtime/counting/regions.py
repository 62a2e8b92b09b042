"""Which places lie in a region. A region is a polygon [N, 2], and None is the whole photo."""

import numpy as np

from ssd_deploy.runtime.counting.tiling import Rectangle


def contains(region: np.ndarray | None, points: np.ndarray) -> np.ndarray:
    """[..., 2] -> [...]. A point on an edge that two regions share belongs to exactly one of them."""
    if region is None:
        return np.ones(points.shape[:-1], bool)
    x, y, inside = points[..., 0], points[..., 1], np.zeros(points.shape[:-1], bool)
    for ends in zip(region, np.roll(region, 1, axis=0), strict=True):
        # From the upper end, so that both regions compute the same crossing.
        (x1, y1), (x2, y2) = sorted(ends, key=lambda end: end[1])
        if y1 < y2:
            inside ^= (y1 <= y) & (y < y2) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
    return inside


def touches(region: np.ndarray | None, window: Rectangle) -> bool:
    """Whether the window meets the box around the region."""
    return region is None or bool(((region.min(0) < window[2:]) & (region.max(0) > window[:2])).all())
