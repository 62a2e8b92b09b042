"""The one interface of all backends: a graph's inputs in and its outputs out, by name. See docs/onnx.md."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

import numpy as np

from ssd_deploy.checkpoint import Weights
from ssd_deploy.config import Config
from ssd_deploy.errors import BackendError
from ssd_deploy.limits import PASS_SIZES

Feed = dict[str, np.ndarray]
PER_CLASS = ("density", "count", "centres")  # the outputs whose second axis is the class


class ParityError(BackendError):
    """A backend ran, and its numbers are wrong."""


class Backend(ABC):
    name: str
    device: str
    precision: str
    config: Config
    scorer: Weights
    max_sizes: Sequence[tuple[int, int]] = PASS_SIZES  # an input fits within one of these heights and widths

    @abstractmethod
    def run(self, feed: Feed, outputs: Sequence[str]) -> Feed:
        """Returns once the device has finished."""

    def sizes_for(self, shots: int) -> Sequence[tuple[int, int]]:
        """Those of `max_sizes` that hold for a class of this many exemplars."""
        return self.max_sizes

    def accepts(self, feed: Feed) -> bool:
        return True

    def maps(self, feed: Feed, outputs: Sequence[str]) -> Feed:
        """Like `run`, but class by class if the backend cannot take all at once, and with the numbers checked."""
        if self.accepts(feed) or len(feed["groups"]) == 1:
            maps = self.run(feed, outputs)
        else:
            each = [self.run(_one_class(self.config, feed, group), outputs) for group in feed["groups"]]
            joined = [name for name in (*PER_CLASS, "encoded") if name in outputs]
            maps = each[0] | {name: np.concatenate([part[name] for part in each], 1) for name in joined}
        if not all(np.isfinite(maps[name].sum()) for name in PER_CLASS if name in outputs):
            raise ParityError(f"{self} gave numbers that are not finite. Try --precision fp32.")
        return maps

    def density(self, image: np.ndarray, classes: Sequence[np.ndarray]) -> np.ndarray:
        """uint8 [H, W, 3] -> [classes, H', W']. A class is boxes on this image [K, 4], or encoded exemplars [K, D]."""
        return self.maps(make_feed(self.config, image, classes), ["density"])["density"][0]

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


def _one_class(config: Config, feed: Feed, group: np.ndarray) -> Feed:
    """Of a feed from `make_feed`. The other classes' rows go, since an engine bounds their number too."""
    numbers, boxes = group[group >= 0], feed["boxes"][0]
    rows = boxes[numbers] if numbers[0] < len(boxes) else feed["exemplars"][numbers - len(boxes)]
    return make_feed(config, feed["image"][0], [rows])


@cache
def _placeholder(size: int) -> np.ndarray:
    return frozen(np.zeros((1, size), np.float32))


def frozen(array: np.ndarray) -> np.ndarray:
    """Read-only, which tells a GPU backend that its copy stays good."""
    array.flags.writeable = False
    return array
