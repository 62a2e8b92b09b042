"""From a view of a photo to the density of each class, in as few passes of the network as its bounds allow."""

from collections.abc import Sequence

import cv2
import numpy as np
from tqdm import tqdm

from ssd_deploy.limits import MAX_EXEMPLARS
from ssd_deploy.runtime.backends.base import Backend
from ssd_deploy.runtime.counting.scaling import View
from ssd_deploy.runtime.counting.tiling import Tile, cut, plan_tiles, window_around

SHARED_SCALE = 1.25  # classes whose scales are within this factor share one view, and so one backbone pass
ENCODING_SIDE = 320  # of the window around a box from which it is encoded


def shared_passes(scales: dict[str, float], shots: dict[str, int]) -> list[list[str]]:
    """Class names, grouped into passes."""
    groups: list[list[str]] = []
    for name in sorted(scales, key=scales.__getitem__):
        joined = [*groups[-1], name] if groups else []
        if (
            joined
            and scales[name] <= SHARED_SCALE * scales[joined[0]]
            and len(joined) * max(map(shots.__getitem__, joined)) <= MAX_EXEMPLARS
        ):
            groups[-1] = joined
        else:
            groups.append([name])
    return groups


def densities(
    backend: Backend,
    canvas: np.ndarray,
    classes: Sequence[np.ndarray],
    longest_box: float,
    wanted: np.ndarray | None = None,
) -> np.ndarray:
    """[classes, H / stride, W / stride]. A class is boxes on the canvas, or encoded exemplars.

    `wanted` is a mask of the density's shape; tiles outside it are left at zero.
    """
    height, width = canvas.shape[:2]
    tiles = plan_tiles((width, height), backend.max_sizes, len(classes) * max(map(len, classes)), longest_box)
    if len(tiles) == 1:
        return backend.density(canvas, classes)
    if classes[0].shape[1] == 4:
        classes = [np.concatenate([encode_box(backend, canvas, box) for box in boxes]) for boxes in classes]
    stride = backend.config.output_stride
    whole = np.zeros((len(classes), height // stride, width // stride), np.float32)
    for tile in tqdm(tiles, unit="tile", delay=2, leave=False, disable=None):
        if wanted is None or cut(wanted, tile.core, stride).any():
            for plane, part in zip(whole, backend.density(cut(canvas, tile.window), classes), strict=True):
                cut(plane, tile.core, stride)[:] = cut(part, _core_in_window(tile), stride)
    return whole


def _core_in_window(tile: Tile) -> tuple[int, int, int, int]:
    left, top = tile.window[:2]
    return tile.core[0] - left, tile.core[1] - top, tile.core[2] - left, tile.core[3] - top


def encode_box(backend: Backend, canvas: np.ndarray, box: np.ndarray) -> np.ndarray:
    """[1, D], from a window of the canvas around the box."""
    most_high, most_wide = max(backend.max_sizes, key=min)
    width, height = np.maximum(ENCODING_SIDE, np.ceil((box[2:] - box[:2]) / 32 + 4) * 32).astype(int)
    size = min(width, most_wide), min(height, most_high)
    window = window_around((box[:2] + box[2:]) / 2, size, (canvas.shape[1], canvas.shape[0]))
    return backend.encode(cut(canvas, window), box[None] - np.tile(window[:2], 2))


def region_mask(polygons: Sequence[np.ndarray], view: View, stride: int) -> np.ndarray:
    """1 for the density cells whose centre is in any of the polygons."""
    mask = np.zeros((view.canvas[1] // stride, view.canvas[0] // stride), np.uint8)
    for polygon in polygons:
        sixteenths = np.rint((view.to_canvas(polygon) / stride - 0.5).clip(-1e6, 1e6) * 16).astype(np.int32)
        cv2.fillPoly(mask, [sixteenths], (1,), shift=4)
    return mask
