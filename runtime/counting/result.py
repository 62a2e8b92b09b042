"""What a count returns. Coordinates are pixels of the photo as a viewer shows it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from ssd_deploy.boxes import UNNAMED
from ssd_deploy.runtime.counting.density import find_points
from ssd_deploy.runtime.counting.scaling import View


@dataclass(eq=False, repr=False)
class ClassCount:
    size: tuple[int, int]  # the photo's width and height
    view: View
    cells: np.ndarray  # the density over the view's canvas, at the network's output stride
    object_sides: np.ndarray  # the typical width and height of an object in this photo
    boxes: np.ndarray  # the exemplars [K, 4] if they lie in this photo, else empty

    @cached_property
    def count(self) -> float:
        return float(self.cells.sum(dtype=np.float64))

    @property
    def scale(self) -> float:
        """How many times its own size the photo was counted at."""
        return self.view.scale

    @property
    def stride(self) -> int:
        return self.view.canvas[0] // self.cells.shape[1]

    @property
    def object_cells(self) -> float:
        """An object's size in cells."""
        return float(np.sqrt(self.object_sides.prod())) * self.scale / self.stride

    @cached_property
    def points(self) -> np.ndarray:
        """[round(count), 2] as x, y, the clearest first."""
        return self.view.to_photo(find_points(self.cells, round(self.count), self.object_cells) * self.stride)

    def density_at(self, size: tuple[int, int]) -> np.ndarray:
        """The density over the whole photo, resampled to this width and height. It sums to the count."""
        view, shrink = self.view, np.divide(size, self.size)
        left, top = start = np.minimum(np.rint(view.corner * shrink), np.subtract(size, 1)).astype(int)
        width, height = np.clip(np.rint(view.photo * shrink), 1, size - start).astype(int)
        (x, y), (columns, rows) = np.floor_divide(view.origin, self.stride), np.floor_divide(view.content, self.stride)
        method = cv2.INTER_AREA if width < columns else cv2.INTER_LINEAR
        part: np.ndarray = cv2.resize(self.cells[y : y + rows, x : x + columns], (width, height), interpolation=method)
        part *= self.count / max(part.sum(dtype=np.float64), 1e-12)
        return np.pad(part, ((top, size[1] - top - height), (left, size[0] - left - width)))

    @cached_property
    def density(self) -> np.ndarray:
        return self.density_at(self.size)

    def __repr__(self) -> str:
        return f"ClassCount(count={self.count:.1f})"


@dataclass(eq=False, repr=False)
class Result:
    """`count`, `points` and `density` cover all classes together; `classes` has each alone."""

    classes: dict[str, ClassCount]
    size: tuple[int, int]
    backend: str
    device: str
    precision: str
    region: np.ndarray | None = None

    @property
    def count(self) -> float:
        return sum(part.count for part in self.classes.values())

    @property
    def points(self) -> np.ndarray:
        """[N, 2] as x, y."""
        return np.concatenate([part.points for part in self.classes.values()])

    @cached_property
    def density(self) -> np.ndarray:
        """float32 [height, width], which sums to the count."""
        first, *others = (part.density for part in self.classes.values())
        return sum(others, first)

    @property
    def is_named(self) -> bool:
        return list(self.classes) != [UNNAMED]

    def to_dict(self) -> dict[str, Any]:
        classes: dict[str, dict[str, Any]] = {
            name: {
                "count": round(part.count, 3),
                "points": part.points.round(1).tolist(),
                "object_size": part.object_sides.round(1).tolist(),
                "scale": round(part.scale, 3),
            }
            for name, part in self.classes.items()
        }
        return {
            "count": round(self.count, 3),
            "points": [point for part in classes.values() for point in part["points"]],
            "width": self.size[0],
            "height": self.size[1],
            "backend": self.backend,
            "device": self.device,
            "precision": self.precision,
            "classes": classes,
        }

    def __repr__(self) -> str:
        return f"Result(count={self.count:.1f}, backend={self.backend!r})"
