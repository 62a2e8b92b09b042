"""A count as the sum of a density, as the paper has it. `--raw` and models with no object stage count this way."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ssd_deploy.runtime.counting.found import Found
from ssd_deploy.runtime.counting.regions import contains
from ssd_deploy.runtime.counting.scaling import View

HAZE_BELOW, OBJECT_FROM = 0.3, 0.6  # density within one object's size


@dataclass(frozen=True)
class Density:
    view: View
    cells: np.ndarray  # over the view's canvas, at the network's output stride
    object_sides: np.ndarray  # in the photo

    @property
    def total(self) -> float:
        return float(self.cells.sum(dtype=np.float64))

    @property
    def stride(self) -> int:
        return self.view.canvas[0] // self.cells.shape[1]

    @property
    def object_cells(self) -> float:
        return float(np.sqrt(self.object_sides.prod())) * self.view.scale / self.stride

    def without_haze(self) -> "Density":
        """Fade out density that adds up to no object anywhere near. Over a cluttered photo it would sum to many."""
        reach = np.ones((_odd(self.object_cells / 4),) * 2, np.uint8)
        nearby = cv2.dilate(_mass_within(self.cells, self.object_cells), reach)
        return replace(self, cells=self.cells * ((nearby - HAZE_BELOW) / (OBJECT_FROM - HAZE_BELOW)).clip(0, 1))

    def within(self, region: np.ndarray) -> "Density":
        y, x = np.nonzero(self.cells)
        outside = ~contains(self.view.to_canvas(region) / self.stride, np.column_stack([x, y]) + 0.5)
        cells = self.cells.copy()
        cells[y[outside], x[outside]] = 0
        return replace(self, cells=cells)

    def peaks(self) -> Found:
        """As many as the total, each in a box of the exemplars' size, and scored by how nearly it holds one object."""
        count = round(self.total)
        places = find_points(self.cells, count, self.object_cells)
        x, y = places.astype(int).T
        masses = _mass_within(self.cells, 0.7 * self.object_cells)[y, x].clip(1e-6)
        centres, half = self.view.to_photo(places * self.stride), self.object_sides / 2
        return Found(
            boxes=np.hstack([centres - half, centres + half]),
            classes=np.zeros(count, int),
            chances=np.minimum(masses, 1 / masses),
            shares=np.ones(count),
            counted=np.ones(count, bool),
            left_out=np.zeros(count, bool),
            looks=np.zeros((count, 0)),
            unlikeness=np.zeros(count),
        )

    def over_photo(self, photo: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
        """Over a whole photo of this width and height, resampled to `size`. It keeps its sum."""
        view, shrink = self.view, np.divide(size, photo)
        left, top = start = np.minimum(np.rint(view.corner * shrink), np.subtract(size, 1)).astype(int)
        width, height = np.clip(np.rint(view.photo * shrink), 1, size - start).astype(int)
        (x, y), (columns, rows) = np.floor_divide(view.origin, self.stride), np.floor_divide(view.content, self.stride)
        method = cv2.INTER_AREA if width < columns else cv2.INTER_LINEAR
        part: np.ndarray = cv2.resize(self.cells[y : y + rows, x : x + columns], (width, height), interpolation=method)
        part *= self.total / max(part.sum(dtype=np.float64), 1e-12)
        return np.pad(part, ((top, size[1] - top - height), (left, size[0] - left - width)))


def density_of_objects(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """float32 [height, width]: a Gaussian of sum 1 in each box."""
    density = np.zeros(size[::-1], np.float32)
    starts = np.minimum(boxes[:, :2].astype(int), np.subtract(size, 1))
    stops = np.clip(np.ceil(boxes[:, 2:]).astype(int), starts + 1, size)
    for (left, top), (right, bottom) in zip(starts.tolist(), stops.tolist(), strict=True):
        down, across = (cv2.getGaussianKernel(side, side / 6, cv2.CV_32F) for side in (bottom - top, right - left))
        density[top:bottom, left:right] += down * across.T
    return density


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
