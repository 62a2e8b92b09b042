"""The one interface of all backends: the graph's inputs in, one of its outputs out. See docs/onnx.md."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ssd_deploy.config import Config
from ssd_deploy.errors import BackendError
from ssd_deploy.limits import MAX_PASS_SIZE

Feed = dict[str, np.ndarray]


class Backend(ABC):
    name: str
    device: str
    precision: str
    config: Config
    max_size: tuple[int, int] = MAX_PASS_SIZE  # height, width

    @abstractmethod
    def run(self, feed: Feed, output: str) -> np.ndarray:
        """`output` is "density" or "encoded". Returns once the device has finished."""

    def density(self, image: np.ndarray, classes: Sequence[np.ndarray]) -> np.ndarray:
        """uint8 [H, W, 3] -> [classes, H', W']. A class is boxes on this image [K, 4], or encoded exemplars [K, D]."""
        density = self.run(self.feed(image, classes), "density")[0]
        if not np.isfinite(density.sum()):
            raise BackendError(f"{self} gave numbers that are not finite. Try --precision fp32.")
        return density

    def encode(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Boxes [K, 4] -> exemplars [K, D] that `density` takes with any image."""
        # The density is not wanted, so it is made from one exemplar only.
        return self.run(self.feed(image, [boxes]) | {"groups": np.zeros((1, 1), np.int32)}, "encoded")[0]

    def feed(self, image: np.ndarray, classes: Sequence[np.ndarray]) -> Feed:
        rows = classes[0] if len(classes) == 1 else np.concatenate(classes)
        are_boxes = rows.shape[1] == 4
        groups = np.full((len(classes), max(map(len, classes))), -1, np.int32)
        # Encoded exemplars are numbered after the boxes, of which there is always at least one.
        first = 0 if are_boxes else 1
        for group, exemplars in zip(groups, classes, strict=True):
            group[: len(exemplars)] = first + np.arange(len(exemplars))
            first += len(exemplars)
        return {
            "image": np.ascontiguousarray(image)[None],
            "boxes": rows.astype(np.float32)[None] if are_boxes else np.zeros((1, 1, 4), np.float32),
            "exemplars": self._no_exemplars if are_boxes else rows,
            "groups": groups,
        }

    @cached_property
    def _no_exemplars(self) -> np.ndarray:
        return np.zeros((1, self.config.exemplar_size), np.float32)

    def __str__(self) -> str:
        return f"{self.name} ({self.device}, {self.precision})"
