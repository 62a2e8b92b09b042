"""Counting with exemplars from another photo: encode them once, and find how large their objects are in this one."""

import math
import statistics
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ssd_deploy.exemplars import Exemplars, Patch
from ssd_deploy.runtime.backends.base import Backend
from ssd_deploy.runtime.counting import margins
from ssd_deploy.runtime.counting.density import clarity, strongest_peaks
from ssd_deploy.runtime.counting.passes import densities, encode_box
from ssd_deploy.runtime.counting.result import ClassCount
from ssd_deploy.runtime.counting.scaling import MAX_ENLARGEMENT, View, object_size, rule_scale, view_at
from ssd_deploy.runtime.counting.tiling import Rectangle, window_around

CLEAR = 0.8  # a clarity at which the search stops
BETTER = 0.03  # a smaller gain in clarity is noise
SCALE_STEP = 1.55
MOST_STEPS = 3
WHOLE_PROBE_PIXELS = 640 * 640  # a larger view is tried on a window only
PROBE_SIDE = 512
ADOPTED = 3
ADOPTED_FROM = 0.8  # density around the best finds; from less, a class that is absent would adopt a lookalike


@dataclass
class Borrowed:
    """One class's exemplars, encoded at the scale that their own photo calls for."""

    rows: np.ndarray  # [K, D]
    scale: float
    sides: np.ndarray  # the mean width and height of the boxes, in the reference photo
    size: float  # of an object as the network sees it
    contrast: float


def borrow(backend: Backend, exemplars: Exemplars) -> dict[str, Borrowed]:
    borrowed = {}
    for name, boxes in exemplars.boxes.items():
        scale, patches = rule_scale(backend.config, boxes), exemplars.patches[name]
        borrowed[name] = Borrowed(
            rows=np.concatenate([_encode(backend, patch, scale) for patch in patches]),
            scale=scale,
            sides=(boxes[:, 2:] - boxes[:, :2]).mean(0),
            size=object_size(boxes) * scale,
            contrast=min(margins.contrast(patch.pixels, patch.local_box) for patch in patches),
        )
    return borrowed


def _encode(backend: Backend, patch: Patch, scale: float) -> np.ndarray:
    height, width = patch.pixels.shape[:2]
    view = view_at((0, 0, width, height), scale * patch.extent[0] / width, least_side=0)
    return encode_box(backend, view.render(patch.pixels), view.to_canvas(patch.local_box))


def adoptable_boxes(part: ClassCount) -> np.ndarray | None:
    """Where borrowed exemplars find a few objects for sure and the rest faintly, boxes around those few."""
    peaks, masses = (found[:ADOPTED] for found in strongest_peaks(part.cells, part.object_cells))
    if not len(peaks) or masses.mean() < ADOPTED_FROM or clarity(part.cells, part.object_cells) >= CLEAR:
        return None
    centres, half = part.view.to_photo(peaks * part.stride), part.object_sides / 2
    return np.hstack([centres - half, centres + half]).clip(0, np.tile(part.size, 2))


@dataclass
class Attempt:
    scale: float  # how many times as large as in the reference the objects are taken to be
    view: View
    density: np.ndarray  # [classes, H, W]
    object_cells: list[float]  # each class's object size, in cells
    whole: bool

    @cached_property
    def clarity(self) -> float:
        """Only a search asks for it."""
        return max(map(clarity, self.density, self.object_cells))


@dataclass
class ScaleSearch:
    """For the classes of one pass, on one photo."""

    backend: Backend
    pixels: np.ndarray
    window: Rectangle
    classes: list[Borrowed]

    def view(self, scale: float, window: Rectangle | None = None) -> View:
        usual = statistics.geometric_mean(borrowed.scale for borrowed in self.classes)
        return view_at(window or self.window, min(usual / scale, MAX_ENLARGEMENT * SCALE_STEP))

    def attempt(self, scale: float, focus: np.ndarray | None = None, wanted: np.ndarray | None = None) -> Attempt:
        """Count at this scale: everywhere, or with a `focus` only as much around it as it takes to judge the scale."""
        view = self.view(scale)
        whole = focus is None or math.prod(view.canvas) <= WHOLE_PROBE_PIXELS
        if focus is not None and not whole:
            side = round(PROBE_SIDE / view.scale)
            left, top, right, bottom = window_around(focus - view.corner, (side, side), view.photo)
            x, y = view.corner
            view = self.view(scale, (left + x, top + y, right + x, bottom + y))
        longest = max(borrowed.sides.max() * borrowed.scale for borrowed in self.classes)
        density = densities(self.backend, view.render(self.pixels), [b.rows for b in self.classes], longest, wanted)
        stride = self.backend.config.output_stride
        return Attempt(scale, view, density, [b.size / stride for b in self.classes], whole)

    def best(self, resolution_ratio: float) -> Attempt:
        """Try a resized copy and an equal pixel size, then climb while the density gets clearer."""
        best = self.attempt(resolution_ratio)
        focus, tried = self._busiest(best), {best.view.canvas}

        def is_worse(scale: float, margin: float) -> bool:
            nonlocal best
            # Within the bounds on a view's size, several scales give one view.
            if (canvas := self.view(scale).canvas) in tried:
                return False
            tried.add(canvas)
            if (other := self.attempt(scale, focus)).clarity <= best.clarity + margin:
                return True
            best = other
            return False

        if abs(math.log(resolution_ratio)) > 0.15:
            # With nothing found either way, the first guess stands: it is the one already counted in full.
            is_worse(1.0, 0 if best.clarity > CLEAR / 2 else BETTER)
        for step in (SCALE_STEP, 1 / SCALE_STEP):
            start = best
            for steps in range(1, MOST_STEPS + 1):
                if best.clarity >= CLEAR or is_worse(start.scale * step**steps, BETTER):
                    break
            if best is not start:
                break
        return best if best.whole else self.attempt(best.scale)

    def _busiest(self, attempt: Attempt) -> np.ndarray:
        stride = self.backend.config.output_stride
        peaks = strongest_peaks(attempt.density.sum(0), attempt.object_cells[0])[0]
        return attempt.view.to_photo(peaks[0] * stride if len(peaks) else np.divide(attempt.view.canvas, 2))
