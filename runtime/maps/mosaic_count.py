"""Counting a mosaic window by window. Memory holds one window and the table of what was found."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from ssd_deploy.boxes import Regions, polygons_of
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import Exemplars, mean_sides
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.counting.found import Found, merged
from ssd_deploy.runtime.counting.passes import near_core
from ssd_deploy.runtime.counting.regions import check_regions, touches
from ssd_deploy.runtime.counting.result import Result
from ssd_deploy.runtime.counting.scaling import rule_zoom
from ssd_deploy.runtime.counting.tiling import Tile, overlapping_tiles
from ssd_deploy.runtime.maps.mosaic import Mosaic

WINDOW_SIDE = 4096  # both as it is read and as the network sees it
SCALE_PROBES = 3  # windows that hold the objects, in each of which the scale is searched for


@dataclass
class MosaicCount:
    counter: Counter
    mosaic: Mosaic
    exemplars: Exemplars
    regions: Regions | None
    min_score: float | None

    def result(self, scale: float | None) -> Result:
        if not self.counter.finds_objects:
            raise InputError("a map past the limit on pixels needs whole objects, which --raw and this model lack.")
        check_regions(self.regions, self.mosaic.size)
        scale = scale or self._searched_scale()
        finds, last = list[Found](), None
        for tile in tqdm(self._windows(scale), unit="window", delay=2, leave=False, disable=None):
            if result := self._count(tile, self.exemplars, scale):
                found = result.candidates.moved(result.candidates.boxes + np.tile(tile.window[:2], 2))
                found = found[near_core(found.points, tile)]
                finds.append(replace(found, looks=np.zeros((len(found), 0))))  # only corrections need them
                last = result
        if last is None:
            raise InputError("the map is blank wherever it was to be counted.")
        return replace(last, size=self.mosaic.size, candidates=merged(finds)).within(self.regions)

    def _windows(self, scale: float) -> list[Tile]:
        every_box = [boxes * scale for boxes in self.exemplars.boxes.values()]
        zoom = max(1, *(rule_zoom(self.counter.config, boxes).max() for boxes in every_box))
        longest = max((boxes[:, 2:] - boxes[:, :2]).max() for boxes in every_box)
        tiles = overlapping_tiles(self.mosaic.size, int(WINDOW_SIDE / zoom), longest)
        polygons: Sequence[np.ndarray | None] = polygons_of(self.regions) if self.regions else [None]
        return [tile for tile in tiles if any(touches(polygon, tile.window) for polygon in polygons)]

    def _count(self, tile: Tile, exemplars: Exemplars, scale: float | None) -> Result | None:
        """None for a window with no data, of which most mosaics have many around them."""
        left, top, right, bottom = tile.window
        pixels = self.mosaic[top:bottom, left:right]
        if (pixels == pixels[0, 0]).all():
            return None
        return self.counter.count(pixels, exemplars=exemplars, scale=scale, min_score=self.min_score)

    def _searched_scale(self) -> float:
        """One scale serves the whole map: that of the sampled window with the most of the objects."""
        windows, probes = self._windows(1), list[Result]()
        left, top, right, bottom = windows[0].window
        # A window is a crop, so its size says nothing of its objects'.
        exemplars = replace(self.exemplars, photo=(right - left, bottom - top))
        for index in np.random.default_rng(0).permutation(len(windows)):
            result = self._count(windows[index], exemplars, None)
            if result and result.count and all(note["code"] != "unlike-exemplars" for note in result.notes):
                probes.append(result)
            if len(probes) == SCALE_PROBES:
                break
        if not probes:
            return 1.0
        best = max(probes, key=lambda result: sum(entry["score"] for entry in result.objects))
        name = max(best.classes, key=lambda name: best.classes[name].count)
        return math.sqrt((best.kinds[name].sides / mean_sides(self.exemplars.boxes[name])).prod())
