"""An image's values as its file stores them, between a reader and their rendering."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ssd_deploy.errors import InputError
from ssd_deploy.images.tones import Range, joined, measure
from ssd_deploy.limits import MAX_IMAGE_PIXELS

PIXEL_LIMIT = f"the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels"
SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height


class TooLarge(InputError):
    """An image is past the limit on pixels."""


@dataclass
class Raster:
    values: np.ndarray  # [H, W, channels], upright, of any numeric type
    is_colour: bool  # red, green and blue; else each channel is a measurement of its own
    has_alpha: bool = False  # the last channel is tagged so, rightly or not
    no_data: float | None = None  # the value that the file states for pixels with no measurement

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Raster":
        values = array[..., None] if array.ndim == 2 else array
        if values.ndim != 3 or values.shape[2] not in (1, 3, 4) or not values.size or values.dtype.kind not in "buif":
            raise InputError(
                f"an image array must be numbers of shape [H, W] or [H, W, 1, 3 or 4], not {values.shape}."
            )
        check_size(values.shape[1], values.shape[0], "the image")
        return cls(values, is_colour=values.shape[2] >= 3, has_alpha=values.shape[2] == 4)

    def shown(self, channel: int | None) -> np.ndarray:
        """The channels that make the picture."""
        if channel is not None:
            return self.values[..., channel - 1 : channel]
        return self.values[..., : 3 if self.is_colour else self.values.shape[2] - self.has_alpha]

    def ranges(self, channel: int | None) -> list[Range]:
        """Of each shown channel. Red, green and blue share one, which keeps the hues."""
        ranges = [measure(plane, self.no_data) for plane in np.moveaxis(self.shown(channel), 2, 0)]
        return [joined(ranges)] * len(ranges) if self.is_colour else ranges


class Reader(Protocol):
    @property
    def size(self) -> tuple[int, int]: ...

    @property
    def frames(self) -> int: ...

    def read(self, frame: int) -> Raster: ...


def check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise TooLarge(f"{name} is {width}x{height}, past {PIXEL_LIMIT}.")


def upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    """By the EXIF or TIFF orientation tag."""
    if orientation in SIDEWAYS:
        values = values.swapaxes(0, 1)
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
