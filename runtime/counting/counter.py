"""`Counter`: a photo and a few example boxes in, the count out. Every backend shares this path."""

import math
import statistics
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ssd_deploy.boxes import Classes, fit_boxes, parse_boxes, parse_region
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import Exemplars
from ssd_deploy.files import PathLike
from ssd_deploy.images import ImageLike, load_image
from ssd_deploy.runtime.backends import open_backend
from ssd_deploy.runtime.backends.base import Backend
from ssd_deploy.runtime.counting import margins
from ssd_deploy.runtime.counting.borrowing import ScaleSearch, adoptable_boxes, borrow
from ssd_deploy.runtime.counting.density import clarity, exemplar_gain, without_haze
from ssd_deploy.runtime.counting.passes import densities, region_mask, shared_passes
from ssd_deploy.runtime.counting.result import ClassCount, Result
from ssd_deploy.runtime.counting.scaling import View, choose_view, object_size, rule_scale
from ssd_deploy.runtime.counting.tiling import Rectangle

TRAINED_SIDE = 384  # empty margins are kept up to this size, at which the network was trained
SCALE_RANGE = (0.01, 100)


class Counter:
    """Loads a model once and counts with it. One instance may be used from several threads.

    `model` is a checkpoint, ONNX file or engine; the default is the bundled one. `backend` is "auto", "onnx",
    "tensorrt" or "torch", `device` "auto", "cpu" or "cuda", and `precision` "auto", "fp32", "fp16" or "int8". `raw`
    gives the network's own density, with no margins trimmed and nothing corrected.
    """

    def __init__(
        self,
        model: PathLike | None = None,
        backend: str | Backend = "auto",
        device: str = "auto",
        precision: str = "auto",
        *,
        raw: bool = False,
        threads: int | None = None,
    ) -> None:
        self.backend = (
            backend if isinstance(backend, Backend) else open_backend(model, backend, device, precision, threads)
        )
        self.config = self.backend.config
        self._refine = self.config.refine and not raw
        self._borrow = lru_cache(maxsize=2)(partial(borrow, self.backend))

    def count(
        self,
        image: ImageLike,
        boxes: Any = None,
        *,
        exemplars: Exemplars | None = None,
        scale: float | None = None,
        region: Any = None,
        channel: int | None = None,
        frame: int | None = None,
    ) -> Result:
        """Count by `boxes` drawn on this image, or by `exemplars` from another.

        `image` is a path, an RGB array or a PIL image. `boxes` are rows of x1, y1, x2, y2 in pixels, or a mapping of
        class names to such rows. `scale` is how many times as large the objects are here as in the exemplars' photo; it
        is searched for if not given. `region` is a box or polygon to which the count is limited. `channel`, from 1,
        counts in one channel alone, and `frame`, from 0, chooses a page of a stack.
        """
        if isinstance(boxes, Exemplars):
            boxes, exemplars = exemplars, boxes
        if (boxes is None) == (exemplars is None):
            raise InputError("give either boxes on this image or exemplars from another.")
        if scale is not None and not (exemplars and SCALE_RANGE[0] <= scale <= SCALE_RANGE[1]):
            raise InputError(
                "a scale goes with exemplars from another photo, and lies between {} and {}.".format(*SCALE_RANGE)
            )
        classes = {} if exemplars else parse_boxes(boxes)
        polygon = None if region is None else parse_region(region)
        pixels = load_image(image, channel, frame)
        height, width = pixels.shape[:2]
        if polygon is not None and ((polygon.max(0) <= 0) | (polygon.min(0) >= (width, height))).any():
            raise InputError(f"the region lies outside the image, which is {width}x{height}.")

        if exemplars:
            counts = self._by_exemplars(pixels, exemplars, scale, polygon)
        else:
            counts = self._by_boxes(pixels, fit_boxes(classes, width, height), polygon)
        if polygon is not None:
            for part in counts.values():
                part.cells *= region_mask([polygon], part.view, part.stride)
        ordered = {name: counts[name] for name in (exemplars.patches if exemplars else classes)}
        return Result(ordered, (width, height), self.backend.name, self.backend.device, self.backend.precision, polygon)

    def _by_boxes(self, pixels: np.ndarray, classes: Classes, region: np.ndarray | None) -> dict[str, ClassCount]:
        size, stride = (pixels.shape[1], pixels.shape[0]), self.config.output_stride
        scales = {name: rule_scale(self.config, boxes) for name, boxes in classes.items()}
        counts = {}
        for names in shared_passes(scales, {name: len(boxes) for name, boxes in classes.items()}):
            every_box = np.concatenate([classes[name] for name in names])
            scale = statistics.geometric_mean(scales[name] for name in names) if names[1:] else scales[names[0]]
            contrast = min(margins.contrast(pixels, box) for box in every_box) if self._refine else 0
            window = self._window(pixels, object_size(every_box), contrast, scale, every_box)
            view = choose_view(self.config, window, every_box, scale)
            drawn = [view.to_canvas(classes[name]) for name in names]
            longest = max((boxes[:, 2:] - boxes[:, :2]).max() for boxes in drawn)
            planes = densities(self.backend, view.render(pixels), drawn, longest, self._wanted(region, view, every_box))
            for name, boxes, cells in zip(names, drawn, planes, strict=True):
                if self._refine:
                    cells *= exemplar_gain(cells, boxes / stride)
                    cells = without_haze(cells, object_size(boxes) / stride)
                sides = (classes[name][:, 2:] - classes[name][:, :2]).mean(0)
                counts[name] = ClassCount(size, view, cells, sides, classes[name])
        return counts

    def _by_exemplars(
        self, pixels: np.ndarray, exemplars: Exemplars, scale: float | None, region: np.ndarray | None
    ) -> dict[str, ClassCount]:
        size, borrowed = (pixels.shape[1], pixels.shape[0]), self._borrow(exemplars)
        resolution_ratio = math.sqrt(math.prod(size) / math.prod(exemplars.photo))
        scales, shots = (
            {name: b.scale for name, b in borrowed.items()},
            {name: len(b.rows) for name, b in borrowed.items()},
        )
        counts = {}
        for names in shared_passes(scales, shots):
            classes, likely = [borrowed[name] for name in names], scale or resolution_ratio
            contrast, first = min(b.contrast for b in classes), classes[0]
            window = self._window(
                pixels, first.size / first.scale * likely, contrast, first.scale / likely, np.empty((0, 4))
            )
            search = ScaleSearch(self.backend, pixels, window, classes)
            if scale is None and self.config.scale_rule != "paper":
                found = search.best(resolution_ratio)
            else:
                found = search.attempt(
                    scale or 1, wanted=self._wanted(region, search.view(scale or 1), np.empty((0, 4)))
                )
            for name, b, cells in zip(names, classes, found.density, strict=True):
                if self._refine:
                    cells = without_haze(cells, b.size / self.config.output_stride)
                counts[name] = ClassCount(size, found.view, cells, b.sides * found.scale, np.empty((0, 4)))
        if self._refine and scale is None:
            counts |= self._by_adopted_boxes(pixels, counts, region)
        return counts

    def _by_adopted_boxes(
        self, pixels: np.ndarray, counts: dict[str, ClassCount], region: np.ndarray | None
    ) -> dict[str, ClassCount]:
        """The classes that count more clearly with the photo's own objects as exemplars."""
        adopted = {name: boxes for name, part in counts.items() if (boxes := adoptable_boxes(part)) is not None}
        return {
            name: replace(part, boxes=counts[name].boxes)
            for name, part in self._by_boxes(pixels, adopted, region).items()
            if clarity(part.cells, part.object_cells) > clarity(counts[name].cells, counts[name].object_cells)
        }

    def _window(self, pixels: np.ndarray, size: float, contrast: float, scale: float, boxes: np.ndarray) -> Rectangle:
        """The part of the photo to count in. It holds all the boxes."""
        if not self._refine:
            return 0, 0, pixels.shape[1], pixels.shape[0]
        spans = np.vstack([margins.content_window(pixels, size, contrast, TRAINED_SIDE / scale), boxes])
        (left, top), (right, bottom) = np.floor(spans[:, :2].min(0)), np.ceil(spans[:, 2:].max(0))
        return int(left), int(top), int(right), int(bottom)

    def _wanted(self, region: np.ndarray | None, view: View, boxes: np.ndarray) -> np.ndarray | None:
        """The cells that must be computed: the region's, and the exemplars', which set the gain."""
        if region is None:
            return None
        return region_mask([region, *map(parse_region, boxes)], view, self.config.output_stride)
