"""`Counter`: a photo and a few example boxes in, the count out. Every backend shares this path."""

import math
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ssd_deploy.boxes import Classes, fit_boxes, parse_boxes, parse_regions
from ssd_deploy.checkpoint import model_path
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import NOT, Exemplars, with_not_boxes
from ssd_deploy.files import PathLike, sha256
from ssd_deploy.images import ImageLike, load_image
from ssd_deploy.runtime.backends import open_backend
from ssd_deploy.runtime.backends.base import Backend
from ssd_deploy.runtime.counting.borrowing import Borrowed
from ssd_deploy.runtime.counting.corrections import taught
from ssd_deploy.runtime.counting.found import Found, joined, merged
from ssd_deploy.runtime.counting.passes import shared_passes, shared_zoom
from ssd_deploy.runtime.counting.readers import DensityReader, ObjectReader
from ssd_deploy.runtime.counting.regions import check_regions, surrounding
from ssd_deploy.runtime.counting.result import Kind, Result
from ssd_deploy.runtime.counting.scale_search import ScaleSearch
from ssd_deploy.runtime.counting.scaling import choose_view, rule_zoom
from ssd_deploy.runtime.counting.scan import Scan, Scanner
from ssd_deploy.runtime.counting.schema import Reason
from ssd_deploy.runtime.counting.vetting import Vetting, is_blank

SCALE_RANGE = (0.01, 100)
UNLIKE_BELOW = 0.4  # the evidence of a scale search


class Counter:
    """Loads a model once and counts with it. One instance may be used from several threads.

    `model` is a checkpoint, ONNX file or engine; the default is the bundled one. `backend` is "auto", "onnx",
    "tensorrt" or "torch", `device` "auto", "cpu" or "cuda", and `precision` "auto", "fp32", "fp16" or "int8". `raw`
    gives the sum of the network's density, as the paper does, in place of whole objects.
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
        has_file = model is not None or not isinstance(backend, Backend)
        self.model_hash = sha256(model_path(model)) if has_file else None
        self.config = self.backend.config
        self.finds_objects = bool(self.backend.scorer) and not raw
        reader = ObjectReader(self.backend) if self.finds_objects else DensityReader(self.backend)
        self._scanner = Scanner(reader, clears_haze=self.config.refine and not raw)
        self._borrow = lru_cache(maxsize=2)(partial(Borrowed, self._scanner))

    def count(
        self,
        image: ImageLike,
        boxes: Any = None,
        *,
        exemplars: Exemplars | None = None,
        not_boxes: Any = None,
        scale: float | None = None,
        region: Any = None,
        min_score: float | None = None,
        channel: int | None = None,
        frame: int | None = None,
    ) -> Result:
        """Count by `boxes` drawn on this image, or by `exemplars` from another.

        `image` is a path, an RGB array or a PIL image. `boxes` are rows of x1, y1, x2, y2 in pixels, or a mapping of
        class names to such rows. `not_boxes` are rows around things that must not count. `scale` is how many times as
        large the objects are here as in the exemplars' photo; it is searched for if not given. `region` is a box, a
        polygon or "circle:X,Y,RADIUS" to which the count is limited, or a mapping of names to these, each of which
        then has its own count. `min_score` counts exactly the objects that score this much.
        `channel`, from 1, counts in one channel alone, and `frame`, from 0, chooses a page of a stack.
        """
        if isinstance(boxes, Exemplars):
            boxes, exemplars = exemplars, boxes
        self._check_options(boxes, exemplars, not_boxes, scale, min_score)
        classes = {} if exemplars else with_not_boxes(parse_boxes(boxes), not_boxes)
        regions = None if region is None else parse_regions(region)
        pixels = load_image(image, channel, frame)
        height, width = pixels.shape[:2]
        check_regions(regions, (width, height))
        polygon = surrounding(regions)

        if exemplars:
            names, (scans, notes) = list(exemplars.kinds), self._by_exemplars(pixels, exemplars, scale, polygon)
        else:
            names, classes = list(classes), fit_boxes(classes, width, height)
            scans, notes = self._by_vetted_boxes(pixels, classes, polygon)
        found = self._gathered(scans, names)
        if exemplars and (lessons := self._borrow(exemplars).lessons):
            found = taught(found, lessons)
        if min_score is not None:
            found = replace(found, counted=(found.scores >= min_score) & ~found.left_out)
        kinds = {
            name: Kind(sides, scan.view.scale, classes.get(name, np.empty((0, 4))), scan.densities.get(name))
            for scan in scans
            for name, sides in scan.sides.items()
        }
        where = self.model_hash, self.backend.name, self.backend.device, self.backend.precision
        result = Result((width, height), *where, {name: kinds[name] for name in names}, found, notes=notes)
        return result.within(regions)

    def _check_options(
        self, boxes: Any, exemplars: Exemplars | None, not_boxes: Any, scale: float | None, min_score: float | None
    ) -> None:
        if (boxes is None) == (exemplars is None):
            raise InputError("give either boxes on this image or exemplars from another.")
        if exemplars and not_boxes is not None:
            raise InputError("boxes of what not to count go with the other boxes. Give them when making the exemplars.")
        if scale is not None and not (exemplars and SCALE_RANGE[0] <= scale <= SCALE_RANGE[1]):
            raise InputError(
                "a scale goes with exemplars from another photo, and lies between {} and {}.".format(*SCALE_RANGE)
            )
        if min_score is not None and not 0 <= min_score <= 1:
            raise InputError("the least score lies between 0 and 1.")
        excludes = not_boxes is not None or (exemplars and NOT in exemplars.kinds)
        if not self.finds_objects and (excludes or min_score is not None):
            raise InputError("--not and --min-score need whole objects, which --raw and this model do not give.")

    def _by_vetted_boxes(
        self, pixels: np.ndarray, classes: Classes, region: np.ndarray | None
    ) -> tuple[list[Scan], list[Reason]]:
        if not self.finds_objects:
            return self._by_boxes(pixels, classes, region), []
        vettings = {name: Vetting(boxes, [is_blank(pixels, box) for box in boxes]) for name, boxes in classes.items()}

        def scan_with_those_kept() -> list[Scan]:
            return self._by_boxes(pixels, {name: v.boxes[v.kept] for name, v in vettings.items()}, region)

        scans, changed = scan_with_those_kept(), False
        for scan in scans:
            ends = np.cumsum([len(vettings[name].kept) for name in scan.sides])
            for name, described in zip(scan.sides, np.split(scan.described, ends[:-1]), strict=True):
                changed |= vettings[name].judge(described)
        return scan_with_those_kept() if changed else scans, [r for v in vettings.values() for r in v.reasons]

    def _by_boxes(self, pixels: np.ndarray, classes: Classes, region: np.ndarray | None) -> list[Scan]:
        zooms, scans = {name: rule_zoom(self.config, boxes) for name, boxes in classes.items()}, []
        for names in shared_passes(zooms, {name: len(boxes) for name, boxes in classes.items()}):
            every_box, zoom = np.concatenate([classes[name] for name in names]), shared_zoom([zooms[n] for n in names])
            view = choose_view(self.config, (pixels.shape[1], pixels.shape[0]), every_box, zoom)
            sides = {name: (classes[name][:, 2:] - classes[name][:, :2]).mean(0) for name in names}
            scans.append(self._scanner.scan(pixels, view, sides, [view.to_canvas(classes[n]) for n in names], region))
        return scans

    def _by_exemplars(
        self, pixels: np.ndarray, exemplars: Exemplars, scale: float | None, region: np.ndarray | None
    ) -> tuple[list[Scan], list[Reason]]:
        borrowed, (height, width) = self._borrow(exemplars), pixels.shape[:2]
        whole = 0, 0, width, height
        if scale is not None or self.config.scale_rule == "paper":
            return [loan.scan(pixels, whole, scale or 1, region) for loan in borrowed.loans], borrowed.reasons
        # The same view at another resolution, or the same camera on another crop.
        expected = math.sqrt(width * height / math.prod(exemplars.photo)), 1.0
        # Saved corrections tell candidates from the very exemplars that they were made with. And a class that has a
        # pass of its own would adopt the objects of another before the two have competed for them.
        adopts = not exemplars.lessons and len(borrowed.loans) == 1
        searches = [ScaleSearch(loan, pixels, expected, adopts) for loan in borrowed.loans]
        best = [search.best() for search in searches]
        scans = [search.completed(attempt).scan for search, attempt in zip(searches, best, strict=True)]
        if self.finds_objects and max(attempt.evidence for attempt in best) < UNLIKE_BELOW:
            message = "Little here looks like the exemplars. Boxes drawn on this photo would count it better."
            return scans, [*borrowed.reasons, Reason(code="unlike-exemplars", message=message)]
        return [scan if scan.adopted is None else replace(scan, found=scan.adopted) for scan in scans], borrowed.reasons

    def _gathered(self, scans: list[Scan], names: list[str]) -> Found:
        """With the classes numbered as in `names`. Whole objects compete, so that each belongs to one class."""
        parts = []
        for scan in scans:
            numbers = np.array([names.index(name) for name in scan.sides])
            parts.append(replace(scan.found, classes=numbers[scan.found.classes]))
        return merged(parts) if self.finds_objects else joined(parts)
