"""Any image as people have it -> upright 8-bit RGB."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from ssd_deploy.errors import InputError
from ssd_deploy.files import PathLike, files_under
from ssd_deploy.images.photo import FORMATS, Photo
from ssd_deploy.images.raster import PIXEL_LIMIT, Raster, Reader, check_size
from ssd_deploy.images.rendering import render
from ssd_deploy.images.tones import Range, joined, needs_range

__all__ = ["FORMATS", "SUFFIXES", "ImageLike", "frame_count", "image_files", "image_size", "load_image", "stack_frames"]

ImageLike = PathLike | bytes | np.ndarray | Image.Image

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .tif .tiff .webp .heic .heif .hif .avif .bmp .gif .ppm .pgm .jp2".split()  # noqa: SIM905
)
FORMAT_NAMES = "JPEG, PNG, TIFF, WebP, HEIC, AVIF, BMP, GIF, PPM and JPEG 2000"
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SAMPLED_FRAMES = 8  # of a stack, for its range of tones


def load_image(image: ImageLike, channel: int | None = None, frame: int | None = None) -> np.ndarray:
    """uint8 [H, W, 3], as a viewer shows it. Takes a path, a file's bytes, an RGB or grey array, or a PIL image.

    `channel`, from 1, gives that channel alone, in grey. `frame`, from 0, is needed for a file with several pages.
    """
    if isinstance(image, np.ndarray):
        _check_frame(frame, 1, "the image")
        return render(Raster.from_array(image), channel)
    with _opened(image) as reader:
        _check_frame(frame, reader.frames, _name(image))
        return render(reader.read(frame or 0), channel, _stack_ranges(reader, channel), _name(image))


def stack_frames(path: PathLike, every: int = 1, channel: int | None = None) -> Iterator[tuple[int, np.ndarray]]:
    """Every Nth page with its number, each as `load_image` gives it."""
    with _opened(path) as reader:
        ranges = _stack_ranges(reader, channel)
        for frame in range(0, reader.frames, every):
            yield frame, render(reader.read(frame), channel, ranges, _name(path))


def image_size(image: PathLike | bytes) -> tuple[int, int]:
    """Width and height as a viewer shows them, from the header."""
    with _opened(image) as reader:
        return reader.size


def frame_count(image: PathLike | bytes) -> int:
    """The pages of a stack or an animation; channels and thumbnails are none."""
    with _opened(image) as reader:
        return reader.frames


def image_files(folder: Path) -> list[Path]:
    return files_under(folder, SUFFIXES)


def _check_frame(frame: int | None, frames: int, name: str) -> None:
    if frame is None and frames > 1:
        raise InputError(
            f"{name} is a stack of {frames} pages. `ssd-deploy count` counts them all; "
            f"elsewhere, give a frame from 0 to {frames - 1}, or save one page as a file of its own."
        )
    if frame is not None and not 0 <= frame < frames:
        raise InputError(f"{name} has no frame {frame}: it has {frames}, numbered from 0.")


def _stack_ranges(reader: Reader, channel: int | None) -> list[Range]:
    """Pages share their tones, or an empty page would be raised until its grain looks like objects."""
    if reader.frames == 1 or not needs_range(reader.read(0).values):
        return []
    sampled = np.unique(np.linspace(0, reader.frames - 1, SAMPLED_FRAMES).round().astype(int))
    measured = [reader.read(int(frame)).ranges(channel) for frame in sampled]
    return [joined(ranges) for ranges in zip(*measured, strict=False)]


def _name(image: ImageLike) -> str:
    return "the image" if isinstance(image, bytes | Image.Image) else str(image)


@contextmanager
def _opened(image: PathLike | bytes | Image.Image) -> Iterator[Reader]:
    name = _name(image)
    with _explained(name):
        if isinstance(image, Image.Image):
            check_size(*image.size, name)
            yield Photo(image)
            return
        with io.BytesIO(image) if isinstance(image, bytes) else Path(image).open("rb") as file:
            reader = _reader(file, name)
            check_size(*reader.size, name)
            yield reader


def _reader(file: BinaryIO, name: str) -> Reader:
    is_tiff = file.read(4) in TIFF_SIGNATURES
    file.seek(0)
    if is_tiff:
        from ssd_deploy.images.tiff import Tiff

        return Tiff(file, name)
    return Photo(Image.open(file, formats=FORMATS), file)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image, or its header is damaged. {FORMAT_NAMES} are read.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is past {PIXEL_LIMIT}.") from error
    except Exception as error:  # decoders fail on damaged bytes in ways that share no base class
        reason = getattr(error, "strerror", None) or f"it is truncated or damaged ({str(error).strip()})"
        raise InputError(f"{name} cannot be read: {reason}.") from error
