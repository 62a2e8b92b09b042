"""The classes of one pass, counted in one view of a photo, with what was found in the photo's own pixels."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ssd_deploy.runtime.counting.density import Density
from ssd_deploy.runtime.counting.found import Found, joined
from ssd_deploy.runtime.counting.passes import read_canvas
from ssd_deploy.runtime.counting.readers import DensityReader, Examples
from ssd_deploy.runtime.counting.regions import touches
from ssd_deploy.runtime.counting.scaling import View


@dataclass
class Scan:
    view: View
    sides: dict[str, np.ndarray]  # each class's typical width and height in the photo
    found: Found  # its classes are numbered as in `sides`
    described: np.ndarray  # the drawn boxes, class after class
    densities: dict[str, Density]  # only where the count is the density's sum
    adopted: Found | None = None  # as in `Reading`


@dataclass
class Scanner:
    reader: DensityReader
    clears_haze: bool

    def scan(
        self,
        pixels: np.ndarray,
        view: View,
        sides: dict[str, np.ndarray],
        classes: Examples,
        region: np.ndarray | None,
        adopts: bool = False,
    ) -> Scan:
        """Boxes among `classes` are on the view's canvas."""
        longest = max((some * view.factors).max() for some in sides.values())
        outline = None if region is None else view.to_canvas(region)
        reading = read_canvas(self.reader, view.render(pixels), classes, longest, partial(touches, outline), adopts)
        if reading.found is not None:
            adopted = None if reading.adopted is None else _in_photo(view, reading.adopted)
            return Scan(view, sides, _in_photo(view, reading.found), reading.described, {}, adopted)

        assert reading.density is not None
        densities = {
            name: Density(view, cells, sides[name]) for name, cells in zip(sides, reading.density, strict=True)
        }
        if self.clears_haze:
            densities = {name: density.without_haze() for name, density in densities.items()}
        peaks = [density.peaks() for density in densities.values()]
        found = joined([replace(some, classes=some.classes + number) for number, some in enumerate(peaks)])
        return Scan(view, sides, found, reading.described, densities)


def _in_photo(view: View, found: Found) -> Found:
    return found.moved(view.to_photo(found.boxes))
