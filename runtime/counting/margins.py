"""Empty margins. The network's norms see the whole input, so wide empty surroundings would change the count."""

import cv2
import numpy as np

from ssd_deploy.runtime.counting.tiling import Rectangle

EMPTY_BELOW = 0.15  # of the faintest exemplar's contrast
USUAL_GRAIN, MOST_GRAIN = 7, 12  # grey levels
STRIP = 16


def contrast(pixels: np.ndarray, box: np.ndarray) -> float:
    """How strongly the object in a box stands out, along the axis on which it does so less."""
    size = float(np.sqrt((box[2:] - box[:2]).prod()))
    left, top, right, bottom = np.rint(box + np.array([-1, -1, 1, 1]) * (size / 4 + 4)).clip(0).astype(int)
    patch = pixels[top:bottom, left:right]
    return min(float(_row_contrast(rows, size).max()) for rows in (patch, patch.swapaxes(0, 1)))


def content_window(pixels: np.ndarray, object_size: float, object_contrast: float, least_side: float) -> Rectangle:
    """The photo without the margins in which nothing stands out.

    Background that runs on from the content is kept for one object's size, or until a side is `least_side` long.
    A frame of another colour is cut at its edge.
    """
    threshold = np.clip(EMPTY_BELOW * object_contrast, min(USUAL_GRAIN, object_contrast / 2), MOST_GRAIN)
    spans = [[0, pixels.shape[0]], [0, pixels.shape[1]]]

    def rows_along(axis: int) -> np.ndarray:
        return pixels.swapaxes(0, axis)[:, slice(*spans[1 - axis])]

    # Twice around: the frame's edge hides the photo's own margins until the other axis is cut.
    for axis in (0, 1, 0, 1):
        rows = rows_along(axis)[slice(*spans[axis]), 1:-1]
        if (before := _empty_rows(rows, object_size, threshold)) == len(rows):
            return 0, 0, pixels.shape[1], pixels.shape[0]
        spans[axis] = [spans[axis][0] + before, spans[axis][1] - _empty_rows(rows[::-1], object_size, threshold)]

    kept = []
    for axis, (start, stop) in enumerate(spans):
        rows, wanted = rows_along(axis), round(max(object_size, least_side - (stop - start)))
        before, after = (_same_background(edge[: wanted + 1]) for edge in (rows[start::-1], rows[stop - 1 :]))
        share = max(round(object_size), wanted // 2)
        kept.append((start - min(before, max(share, wanted - after)), stop + min(after, max(share, wanted - before))))
    return kept[1][0], kept[0][0], kept[1][1], kept[0][1]


def _row_contrast(rows: np.ndarray, object_size: float) -> np.ndarray:
    """For each row, its largest step between neighbouring stretches a quarter of an object long."""
    stretch = max(4, round(object_size / 4))
    if rows.shape[1] <= stretch:
        return np.full(len(rows), 255)
    smooth = cv2.blur(np.ascontiguousarray(rows), (stretch, 1))
    return cv2.absdiff(smooth[:, stretch:], smooth[:, :-stretch]).reshape(len(rows), -1).max(1)


def _empty_rows(rows: np.ndarray, object_size: float, threshold: float) -> int:
    for start in range(0, len(rows), STRIP):
        if (busy := _row_contrast(rows[start : start + STRIP], object_size) >= threshold).any():
            return start + int(busy.argmax())
    return len(rows)


def _same_background(rows: np.ndarray) -> int:
    """How many rows after the first go on without an edge that runs along most of their length."""
    sparse = rows[:, :: max(1, rows.shape[1] // 64)].astype(np.int16)
    edges = np.median(np.abs(np.diff(sparse, axis=0)).max(2), axis=1) >= USUAL_GRAIN
    return int(edges.argmax()) if edges.any() else len(edges)
