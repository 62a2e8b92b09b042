"""Any image as people have it -> upright 8-bit RGB, through Pillow."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from ssd_deploy.errors import InputError
from ssd_deploy.files import PathLike
from ssd_deploy.limits import MAX_IMAGE_PIXELS

ImageLike = PathLike | bytes | np.ndarray | Image.Image

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .tif .tiff .webp .heic .heif .hif .avif .bmp .gif .ppm .pgm .jp2".split()  # noqa: SIM905
)
# Named, because Pillow would also hand PostScript to an outside program.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF", "BMP", "GIF", "PPM", "JPEG2000")
LIMIT = f"the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels"
STRIP_PIXELS = 1 << 22

pillow_heif.register_heif_opener()
# Pillow's own guard lies below our limit, and would warn of photos that we accept.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, 2 * MAX_IMAGE_PIXELS)


def load_image(image: ImageLike) -> np.ndarray:
    """uint8 [H, W, 3], as a viewer shows it. Takes a path, a file's bytes, an RGB or grey array, or a PIL image."""
    if isinstance(image, np.ndarray):
        return _to_rgb8(image)
    if isinstance(image, Image.Image):
        with _explained("the image"):
            _check_size(*image.size, "the image")
            return _to_rgb8(_pixels(ImageOps.exif_transpose(image)))
    with _opened(image) as opened:
        low_bytes = _low_byte_tiles(opened)
        ImageOps.exif_transpose(opened, in_place=True)
        pixels = _pixels(opened)
    if low_bytes:
        with _opened(image) as opened:
            opened.tile = low_bytes  # type: ignore[attr-defined]
            pixels = pixels.astype(np.uint16) << 8 | _pixels(ImageOps.exif_transpose(opened))
    return _to_rgb8(pixels)


def image_size(image: PathLike | bytes) -> tuple[int, int]:
    """Width and height as a viewer shows them, from the header."""
    with _opened(image) as opened:
        # Pillow turns a TIFF's size itself. A PNG's getexif() would decode the pixels to look behind them.
        tagged = opened.format != "TIFF" and "exif" in opened.info
        turned = tagged and opened.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (opened.height, opened.width) if turned else opened.size


def image_files(folder: Path) -> list[Path]:
    return files_under(folder, SUFFIXES)


def files_under(folder: Path, suffixes: frozenset[str] | set[str]) -> list[Path]:
    """Sorted, in any letter case, through linked folders, and without hidden files such as macOS's `._photo.jpg`."""
    found: list[Path] = []
    visited: set[Path] = set()
    pending = [folder]
    while pending:
        current = pending.pop()
        if current.resolve() in visited:
            continue
        visited.add(current.resolve())
        for entry in current.iterdir():
            if entry.name.startswith((".", "__MACOSX")):
                continue
            if entry.is_dir():
                pending.append(entry)
            elif entry.suffix.lower() in suffixes:
                found.append(entry)
    return sorted(found)


@contextmanager
def _opened(source: PathLike | bytes) -> Iterator[Image.Image]:
    name = "the image" if isinstance(source, bytes) else str(source)
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    with _explained(name), Image.open(file, formats=FORMATS) as opened:
        _check_size(*opened.size, name)
        yield opened


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image, or its header is damaged.") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is past {LIMIT}.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or f"it is truncated or damaged ({str(error).strip()})"
        raise InputError(f"{name} cannot be read: {reason}.") from error


def _check_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise InputError(f"{name} is {width}x{height}, past {LIMIT}.")


def _low_byte_tiles(image: Image.Image) -> list | None:
    """Pillow keeps only the high byte of 16-bit colour, which is 4 bits of 12-bit data.

    Decoding again in the other byte order gives the low byte.
    """
    swapped = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B"}
    tiles = []
    for tile in getattr(image, "tile", ()) if image.mode in ("RGB", "RGBA") else ():
        raw, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if not isinstance(raw, str) or not raw.startswith("RGB") or raw[-4:] not in swapped:
            return None
        raw = raw[:-4] + swapped[raw[-4:]]
        tiles.append(tile._replace(args=(raw, *rest) if rest else raw))
    return tiles or None


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    pixels = np.empty((image.height, image.width, len(mode)), np.uint8)
    # In strips: converting a whole image would hold it in memory four times.
    rows = max(1, STRIP_PIXELS // image.width)
    for top in range(0, image.height, rows):
        strip = image if rows >= image.height else image.crop((0, top, image.width, min(top + rows, image.height)))
        pixels[top : top + rows] = np.asarray(strip if strip.mode == mode else strip.convert(mode))
    return pixels


def _to_rgb8(pixels: np.ndarray) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size or pixels.dtype.kind not in "buif":
        raise InputError(f"an image array must be numbers of shape [H, W] or [H, W, 1, 3 or 4], not {pixels.shape}.")
    _check_size(pixels.shape[1], pixels.shape[0], "the image")
    colour = _to_8_bits(pixels[..., :3])
    if pixels.shape[2] == 4 and (alpha := _to_8_bits(pixels[..., 3])).min() < 255:
        page = Image.new("RGB", alpha.shape[::-1], "white")
        page.paste(Image.fromarray(colour), mask=Image.fromarray(alpha))
        return np.array(page)
    return np.ascontiguousarray(np.broadcast_to(colour, (*colour.shape[:2], 3)))


def _to_8_bits(values: np.ndarray) -> np.ndarray:
    """White is the top of the smallest usual range that holds the data: 0..1, or 8, 10, 12, 14 or 16 bits."""
    if values.dtype == np.uint8:
        return values
    scaled = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    peak = float(scaled.max())
    # Resampled floats overshoot their white a little.
    whites = (1, 255, 1023, 4095, 16383, 65535)
    slack = 1.5 if values.dtype.kind == "f" else 1
    scaled *= 255 / next((white for white in whites if peak <= white * slack), peak)
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
