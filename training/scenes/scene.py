"""A training image and its labels, whether it was composed or cut from a photo."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np


def _no_points() -> np.ndarray:
    return np.empty((0, 2))


@dataclass
class Scene:
    pixels: np.ndarray  # uint8 [H, W, 3]
    points: np.ndarray  # [N, 2]: the objects to count
    extents: np.ndarray  # [N, 4]: the box of each; NaN where only its point is known
    boxes: np.ndarray  # [M, 4]: objects that would make fair exemplars
    things: np.ndarray = field(default_factory=_no_points)  # [T, 2]: objects of any kind, counted or not
    kinds: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # [T]: equal where things are alike
    bare: np.ndarray = field(default_factory=_no_points)  # places where a box would hold only ground

    def with_nothing_to_count(self) -> "Scene":
        return replace(self, points=self.points[:0], extents=self.extents[:0], boxes=self.boxes[:0])

    def mirrored(self) -> "Scene":
        width = self.pixels.shape[1]
        return self.moved(self.pixels[:, ::-1], lambda points: points * [-1, 1] + [width, 0])

    def inverted(self) -> "Scene":
        return replace(self, pixels=255 - self.pixels)

    def transposed(self) -> "Scene":
        return self.moved(self.pixels.swapaxes(0, 1), lambda points: points[:, ::-1])

    def moved(self, pixels: np.ndarray, move: Callable[[np.ndarray], np.ndarray]) -> "Scene":
        """The scene on other `pixels`, to which `move` takes points [N, 2]."""

        def move_boxes(boxes: np.ndarray) -> np.ndarray:
            corners = move(boxes.reshape(-1, 2)).reshape(-1, 2, 2)
            return np.sort(corners, axis=1).reshape(-1, 4)

        points, things, bare = move(self.points), move(self.things), move(self.bare)
        return Scene(pixels, points, move_boxes(self.extents), move_boxes(self.boxes), things, self.kinds, bare)
