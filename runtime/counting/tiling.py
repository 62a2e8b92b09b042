"""A canvas too large for one pass is counted in overlapping tiles. Each cell of the density comes from exactly one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from ssd_deploy.limits import MAX_PASS_PIXELS, SIDE_MULTIPLE, TILE_SIDE, USUAL_MAPS

Rectangle = tuple[int, int, int, int]  # left, top, right, bottom
Span = tuple[int, int, int, int]  # along one axis: a window's start and stop, then its core's
LEAST_OVERLAP = 64  # context on each side of a tile's core


@dataclass(frozen=True)
class Tile:
    window: Rectangle  # what the network sees
    core: Rectangle  # what is kept; the cores partition the canvas

    @property
    def core_in_window(self) -> Rectangle:
        left, top = self.window[:2]
        return self.core[0] - left, self.core[1] - top, self.core[2] - left, self.core[3] - top


def plan_tiles(
    canvas: tuple[int, int], max_sizes: Sequence[tuple[int, int]], maps: float, longest_box: float
) -> list[Tile]:
    """`canvas` is a width and a height, in multiples of 32. `maps` is the number of exemplars in the pass."""
    width, height = canvas
    budget = MAX_PASS_PIXELS * min(1, USUAL_MAPS / maps)
    if width * height <= budget and any(
        height <= most_high and width <= most_wide for most_high, most_wide in max_sizes
    ):
        return [Tile((0, 0, width, height), (0, 0, width, height))]
    side = _floor(min(TILE_SIDE, math.sqrt(budget)))
    most_high, most_wide = max(max_sizes, key=min)
    return _grid(_spans(width, min(side, most_wide), longest_box), _spans(height, min(side, most_high), longest_box))


def overlapping_tiles(size: tuple[int, int], side: int, longest_box: float) -> list[Tile]:
    """For a width and a height of any length."""

    def spans(length: int) -> list[Span]:
        padded = _spans(_ceil(length), _floor(side), longest_box)
        return [(start, min(stop, length), first, min(last, length)) for start, stop, first, last in padded]

    return _grid(spans(size[0]), spans(size[1]))


def _grid(columns: Sequence[Span], rows: Sequence[Span]) -> list[Tile]:
    return [Tile((x[0], y[0], x[1], y[1]), (x[2], y[2], x[3], y[3])) for y, x in product(rows, columns)]


def _spans(length: int, side: int, longest_box: float) -> list[Span]:
    """All windows have one length."""
    if length <= side:
        return [(0, length, 0, length)]
    # Two overlaps make whole multiples of 32, so that windows start on the grid of the coarsest features.
    shared = min(max(2 * LEAST_OVERLAP, _ceil(2 * longest_box)), _floor(side / 2))
    count = math.ceil((length - shared) / (side - shared))
    window = _ceil((length - shared) / count) + shared
    starts = [_floor(i * (length - window) / (count - 1)) for i in range(count)]
    cuts = [0, *((before + window + after) // 2 for before, after in pairwise(starts)), length]
    return [(start, start + window, *core) for start, core in zip(starts, pairwise(cuts), strict=True)]


def window_around(point: np.ndarray, size: tuple[int, int], within: tuple[int, int]) -> Rectangle:
    """A window of at most `size`, centred on `point` as nearly as the borders allow. All are (x, y)."""
    extent = np.minimum(size, within)
    left, top = np.clip(np.rint(point - extent / 2), 0, within - extent).astype(int)
    return int(left), int(top), int(left + extent[0]), int(top + extent[1])


def cut(array: np.ndarray, rectangle: Rectangle, stride: int = 1) -> np.ndarray:
    left, top, right, bottom = (side // stride for side in rectangle)
    return array[top:bottom, left:right]


def _floor(value: float) -> int:
    return int(value // SIDE_MULTIPLE) * SIDE_MULTIPLE


def _ceil(value: float) -> int:
    return math.ceil(value / SIDE_MULTIPLE) * SIDE_MULTIPLE
