"""Which places lie in a region. A region is a polygon [N, 2], and None is the whole photo."""

from collections.abc import Sequence

import numpy as np

from ssd_deploy.boxes import Regions, parse_region, polygons_of
from ssd_deploy.errors import InputError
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


def in_any(polygons: Sequence[np.ndarray], points: np.ndarray) -> np.ndarray:
    """[N, 2] -> [N]"""
    inside = np.zeros(len(points), bool)
    for polygon in polygons:
        near = np.flatnonzero(((points >= polygon.min(0)) & (points <= polygon.max(0))).all(1))
        if len(near):
            inside[near] |= contains(polygon, points[near])
    return inside


def surrounding(regions: Regions | None) -> np.ndarray | None:
    """One polygon that holds them all."""
    if regions is None:
        return None
    corners = np.vstack(polygons := polygons_of(regions))
    return polygons[0] if len(polygons) == 1 else parse_region([corners.min(0), corners.max(0) + 1])


def check_regions(regions: Regions | None, size: tuple[int, int]) -> None:
    for name, polygons in (regions or {}).items():
        if not any(touches(polygon, (0, 0, *size)) for polygon in polygons):
            region = f"the region '{name}'" if name else "the region"
            raise InputError(f"{region} lies outside the image, which is {size[0]}x{size[1]}.")


def touches(region: np.ndarray | None, window: Rectangle) -> bool:
    """Whether the window meets the box around the region."""
    return region is None or bool(((region.min(0) < window[2:]) & (region.max(0) > window[:2])).all())
