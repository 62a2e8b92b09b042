"""Every format but TIFF, through Pillow."""

from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from ssd_deploy.images.raster import SIDEWAYS, Raster, upright
from ssd_deploy.limits import MAX_IMAGE_PIXELS

# Named, because Pillow would also hand PostScript to an outside program.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF", "BMP", "GIF", "PPM", "JPEG2000")
# The further images of a phone's JPEG or HEIC are depth maps and previews, not frames.
ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")
STRIP_PIXELS = 1 << 22

pillow_heif.register_heif_opener()
# Pillow's own guard lies below our limit, and would warn of photos that we accept.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, 2 * MAX_IMAGE_PIXELS)


@dataclass
class Photo:
    image: Image.Image
    file: BinaryIO | None = None  # None: the caller's own image, at whichever frame they left it

    @property
    def size(self) -> tuple[int, int]:
        # A PNG's getexif() would decode the pixels to look behind them.
        turned = "exif" in self.image.info and self._orientation() in SIDEWAYS
        return (self.image.height, self.image.width) if turned else self.image.size

    @property
    def frames(self) -> int:
        return getattr(self.image, "n_frames", 1) if self.file and self.image.format in ANIMATED else 1

    def read(self, frame: int) -> Raster:
        if self.frames > 1:
            self.image.seek(frame)
        values = upright(np.atleast_3d(self._values()), self._orientation())
        return Raster(values, is_colour=values.shape[2] >= 3, has_alpha=values.shape[2] in (2, 4))

    def _orientation(self) -> int | None:
        return self.image.getexif().get(ExifTags.Base.Orientation)

    def _values(self) -> np.ndarray:
        if self.image.mode.startswith(("I", "F")):
            return np.asarray(self.image)
        if self.file and self._is_deep_colour_png():
            from imagecodecs import png_decode

            self.file.seek(0)
            return png_decode(self.file.read())
        return _in_strips(self.image, "RGBA" if self.image.has_transparency_data else "RGB")

    def _is_deep_colour_png(self) -> bool:
        """Pillow would keep only the high byte, which is 4 bits of 12-bit data."""
        is_still_png = self.image.format == "PNG" and self.frames == 1
        return is_still_png and any(";16" in str(tile.args) for tile in getattr(self.image, "tile", ()))


def _in_strips(image: Image.Image, mode: str) -> np.ndarray:
    """Converting a whole image would hold it in memory four times."""
    image.load()
    pixels = np.empty((image.height, image.width, len(mode)), np.uint8)
    rows = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image if rows >= image.height else image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = np.asarray(strip if strip.mode == mode else strip.convert(mode))
    return pixels
