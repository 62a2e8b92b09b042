"""TIFF, through tifffile: which of a file's pages are frames and which channels, and what their values mean."""

import logging
import math
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from ssd_deploy.errors import InputError
from ssd_deploy.images.raster import SIDEWAYS, Raster, check_size, upright
from ssd_deploy.limits import MAX_IMAGE_VALUES

SIDE_PICTURES = ("thumbnail", "label", "macro", "overview")  # of a slide scanner
PILLOW_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.YCBCR: "YCbCr", PHOTOMETRIC.CIELAB: "LAB"}
ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
MOST_UNTAGGED_CHANNELS = 16

# Our own errors say what matters, and name the file.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@dataclass
class Frame:
    series: Any
    pages: list[int]  # of the series: one for each channel, or one that holds them all
    pages_are_rows: bool = False

    @property
    def layout(self) -> Any:
        return self.series.keyframe

    @property
    def shape(self) -> tuple[int, int, int]:
        """Height, width and channels, as stored."""
        if self.pages_are_rows:
            return self.series.shape
        return self.layout.imagelength, self.layout.imagewidth, len(self.pages) * self.layout.samplesperpixel


class Tiff:
    def __init__(self, file: BinaryIO, name: str) -> None:
        # Each file of a multi-file OME set is an input itself, and must not bring in the others.
        self._tiff: Any = TiffFile(file, _multifile=False)
        self._name = name
        self._check_whole()
        pictures = [series for series in self._tiff.series if not _is_side_picture(series)] or self._tiff.series[:1]
        self._frames = [frame for series in pictures for frame in _frames_of(series)]
        if pictures[0].kind == "generic":  # grouped by size, and so out of order
            self._frames.sort(key=lambda frame: frame.series[frame.pages[0]].treeindex)

    @property
    def size(self) -> tuple[int, int]:
        height, width, _ = self._frames[0].shape
        return (height, width) if self._frames[0].layout.tags.valueof("Orientation") in SIDEWAYS else (width, height)

    @property
    def frames(self) -> int:
        return len(self._frames)

    def read(self, frame: int) -> Raster:
        chosen = self._frames[frame]
        height, width, channels = chosen.shape
        check_size(width, height, self._name)
        if height * width * channels > MAX_IMAGE_VALUES:
            raise InputError(
                f"{self._name} has {channels} channels of {width}x{height}, "
                f"past the limit of {MAX_IMAGE_VALUES // 10**6} million values."
            )
        if chosen.pages_are_rows:
            return Raster(chosen.series.asarray(), is_colour=False)
        planes = [self._page(chosen.series, page) for page in chosen.pages]
        values = np.concatenate(planes, axis=2) if planes[1:] else planes[0]
        return self._interpreted(upright(values, chosen.layout.tags.valueof("Orientation")), chosen.layout)

    def _check_whole(self) -> None:
        """tifffile stops quietly at a page that was cut off."""
        handle, sizes = self._tiff.filehandle, self._tiff.tiff
        if not len(self._tiff.pages):
            raise EOFError("it has no page")
        handle.seek(self._tiff.pages.next_page_offset)
        if struct.unpack(sizes.offsetformat, handle.read(sizes.offsetsize))[0] >= handle.size - sizes.tagsize:
            raise EOFError("pages are missing")

    def _page(self, series: Any, index: int) -> np.ndarray:
        """[H, W, samples]"""
        layout, handle = series.keyframe, self._tiff.filehandle
        if layout.imagedepth > 1:
            raise InputError(f"{self._name} holds a volume in one page. Save it with a page for each slice.")
        if series.is_truncated:  # ImageJ lists only the first page of a large stack
            handle.seek(series.dataoffset + index * layout.nbytes)
            values = handle.read_array(self._tiff.byteorder + layout.dtype.char, layout.size)
        else:
            page = series[index]
            if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > handle.size:
                raise EOFError("pixels are missing")
            values = page.asarray()
        planes, _, height, width, samples = layout.shaped
        return values.reshape(planes, height, width, samples).transpose(1, 2, 0, 3).reshape(height, width, -1)

    def _interpreted(self, values: np.ndarray, layout: Any) -> Raster:
        kind, channels = layout.photometric, values.shape[2]
        if kind == PHOTOMETRIC.PALETTE and channels == 1:
            return Raster(_palette(layout.colormap)[values[..., 0].astype(np.uint16)], is_colour=True)
        if kind == PHOTOMETRIC.YCBCR and layout.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
            kind = PHOTOMETRIC.RGB  # the decoder has converted it
        if kind in PILLOW_MODES and values.dtype.kind == "u":
            return Raster(_converted(values, PILLOW_MODES[kind]), is_colour=True)
        if kind not in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE):
            raise InputError(f"{self._name} stores its colours as {getattr(kind, 'name', kind)}. Save it as RGB.")
        if 1 < layout.bitspersample < 8:
            values = values * (255 // (2**layout.bitspersample - 1))
        if kind == PHOTOMETRIC.MINISWHITE:
            values = -values if values.dtype.kind == "f" else ~values
        is_one_page = channels == layout.samplesperpixel
        tagged_alpha = is_one_page and any(extra in ALPHAS for extra in layout.extrasamples[-1:])
        no_data = layout.tags.valueof("GDAL_NODATA")
        return Raster(
            values,
            is_colour=kind == PHOTOMETRIC.RGB and is_one_page and channels >= 3,
            has_alpha=tagged_alpha and channels > 1,
            no_data=None if no_data is None else float(no_data.replace(",", ".")),
        )


def _is_side_picture(series: Any) -> bool:
    return series.keyframe.is_reduced or series.keyframe.is_mask or series.name.lower() in SIDE_PICTURES


def _frames_of(series: Any) -> list[Frame]:
    if _is_array_of_bands(series):
        return [Frame(series, [], pages_are_rows=True)]
    page_count = series.size // series.keyframe.size
    # The leading axes run over pages, and the others lie within a page.
    leading = next(n for n in range(series.ndim + 1) if math.prod(series.shape[:n]) == page_count)
    pages = np.arange(page_count).reshape(series.shape[:leading])
    channel_axis = series.axes[:leading].find("C")
    pages = pages[..., None] if channel_axis < 0 else np.moveaxis(pages, channel_axis, -1)
    return [Frame(series, row) for row in pages.reshape(-1, pages.shape[-1]).tolist()]


def _is_array_of_bands(series: Any) -> bool:
    """Unless told otherwise, Python's TIFF writers store an array [H, W, 2] as H pages, each 2 pixels wide."""
    is_untagged = series.kind == "shaped" and series.axes == "QYX"
    return is_untagged and series.shape[2] <= MOST_UNTAGGED_CHANNELS < min(series.shape[:2])


def _palette(colormap: np.ndarray) -> np.ndarray:
    """[entries, 3]. TIFF asks for 16-bit entries, but some writers store 8."""
    return (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T


def _converted(values: np.ndarray, mode: str) -> np.ndarray:
    high_bytes = (values[..., : Image.getmodebands(mode)] >> 8 * (values.itemsize - 1)).astype(np.uint8)
    return np.asarray(Image.frombytes(mode, values.shape[1::-1], high_bytes.tobytes()).convert("RGB"))
