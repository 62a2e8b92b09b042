"""A GeoTIFF past the limit on pixels, which is read only a window at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ssd_deploy.errors import InputError
from ssd_deploy.images import image_size
from ssd_deploy.images.raster import Raster, TooLarge
from ssd_deploy.images.rendering import render
from ssd_deploy.images.tones import Range, joined, needs_range
from ssd_deploy.limits import MAX_MOSAIC_PIXELS
from ssd_deploy.runtime.maps.georeference import opened

SAMPLES_ALONG, SAMPLE_SIDE = 5, 256  # of the windows from which deep data gets its range of tones


def is_mosaic(path: Path) -> bool:
    try:
        image_size(path)
    except TooLarge:
        return _is_geotiff(path)
    except InputError:
        pass  # reading it will name the fault
    return False


def _is_geotiff(path: Path) -> bool:
    from tifffile import TiffFile, TiffFileError

    try:
        with TiffFile(path) as tiff:
            return tiff.pages.first.is_geotiff
    except TiffFileError:
        return False


class Mosaic:
    """Sliced like an RGB array. All its windows share their tones, as the pages of a stack do."""

    def __init__(self, raster: Any, channel: int | None, name: str) -> None:
        self.size: tuple[int, int] = raster.width, raster.height
        if raster.width * raster.height > MAX_MOSAIC_PIXELS:
            limit = f"the limit of {MAX_MOSAIC_PIXELS // 10**9} gigapixels for a map"
            raise InputError(f"{name} is {raster.width}x{raster.height}, past {limit}.")
        self.shape = raster.height, raster.width, 3
        self._raster, self._channel, self._name = raster, channel, name
        self._ranges = self._sampled_ranges()

    def __getitem__(self, window: tuple[slice, slice]) -> np.ndarray:
        rows, columns = window
        return self._rendered(self._read(window=((rows.start, rows.stop), (columns.start, columns.stop))))

    def shrunk(self, most_side: int) -> np.ndarray:
        width, height = np.ceil(np.multiply(self.size, min(1, most_side / max(self.size)))).astype(int)
        return self._rendered(self._read(out_shape=(height, width)))

    def _rendered(self, raster: Raster) -> np.ndarray:
        if raster.has_alpha and not raster.values[..., -1].any():
            return np.zeros((*raster.values.shape[:2], 3), np.uint8)
        return render(raster, self._channel, self._ranges, self._name)

    def _read(self, **part: Any) -> Raster:
        values = np.moveaxis(self._raster.read(**part), 0, 2)
        meanings = [meaning.name for meaning in self._raster.colorinterp]
        if meanings == ["palette"]:
            colours = self._raster.colormap(1)
            return Raster(np.array([colours[i][:3] for i in range(len(colours))], np.uint8)[values[..., 0]], True)
        is_colour, has_alpha = meanings[:3] == ["red", "green", "blue"], meanings[-1] == "alpha"
        return Raster(values, is_colour, has_alpha, self._raster.nodata)

    def _sampled_ranges(self) -> list[Range]:
        if not needs_range(self._read(window=((0, 1), (0, 1))).values):
            return []
        lefts, tops = (np.linspace(0, max(0, side - SAMPLE_SIDE), SAMPLES_ALONG).astype(int) for side in self.size)
        windows = (((top, top + SAMPLE_SIDE), (left, left + SAMPLE_SIDE)) for top, left in product(tops, lefts))
        measured = [self._read(window=window).ranges(self._channel) for window in windows]
        filled = [ranges for ranges in measured if any(tones.high > tones.low for tones in ranges)]
        return [joined(ranges) for ranges in zip(*filled, strict=True)]


@contextmanager
def open_mosaic(path: Path, channel: int | None) -> Iterator[Mosaic]:
    with opened(path) as raster:
        yield Mosaic(raster, channel, str(path))
