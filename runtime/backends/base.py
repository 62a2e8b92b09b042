"""The one interface of all backends: the graph's inputs in, one of its outputs out. See docs/onnx.md."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

import numpy as np

from ssd_deploy.config import Config
from ssd_deploy.errors import BackendError
from ssd_deploy.limits import PASS_SIZES

Feed = dict[str, np.ndarray]
INPUTS = ("image", "boxes", "exemplars", "groups")


class Backend(ABC):
    name: str
    device: str
    precision: str
    config: Config
    max_sizes: Sequence[tuple[int, int]] = PASS_SIZES  # an input fits within one of these heights and widths

    @abstractmethod
    def run(self, feed: Feed, output: str) -> np.ndarray:
        """`output` is "density" or "encoded". Returns once the device has finished."""

    def density(self, image: np.ndarray, classes: Sequence[np.ndarray]) -> np.ndarray:
        """uint8 [H, W, 3] -> [classes, H', W']. A class is boxes on this image [K, 4], or encoded exemplars [K, D]."""
        density = self.run(make_feed(self.config, image, classes), "density")[0]
        if not np.isfinite(density.sum()):
            raise BackendError(f"{self} gave numbers that are not finite. Try --precision fp32.")
        return density

    def encode(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Boxes [K, 4] -> exemplars [K, D] that `density` takes with any image."""
        # The density is not wanted, so it is made from one exemplar only.
        feed = make_feed(self.config, image, [boxes]) | {"groups": np.zeros((1, 1), np.int32)}
        return self.run(feed, "encoded")[0]

    @property
    def useful_threads(self) -> int:
        """How many photos to decode and finish at a time, to keep this backend busy."""
        return 2 if self.device == "cpu" else min(8, os.cpu_count() or 1)

    def __str__(self) -> str:
        return f"{self.name} ({self.device}, {self.precision})"


def make_feed(config: Config, image: np.ndarray, classes: Sequence[np.ndarray]) -> Feed:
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
        "exemplars": _placeholder(config.exemplar_size) if are_boxes else rows,
        "groups": groups,
    }


@cache
def _placeholder(size: int) -> np.ndarray:
    """Always the same array, which a GPU backend then uploads only once."""
    return np.zeros((1, size), np.float32)
