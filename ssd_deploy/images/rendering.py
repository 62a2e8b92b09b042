"""A raster -> the RGB picture that is counted: its channels combined, on a ground where it is transparent."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from ssd_deploy.errors import InputError
from ssd_deploy.images.raster import Raster
from ssd_deploy.images.tones import USUAL_WHITES, Range, joined, needs_range, to_8_bits

MOST_COMBINED_CHANNELS = 6
GROUNDS = (255, 0, 128)  # white, unless that would hide what is drawn
HIDDEN_WITHIN = 48  # grey levels of the ground


def render(
    raster: Raster, channel: int | None = None, stack_ranges: Sequence[Range] = (), name: str = "the image"
) -> np.ndarray:
    """uint8 [H, W, 3]"""
    channels = raster.values.shape[2]
    if channel is not None and not 1 <= channel <= channels:
        raise InputError(f"{name} has no channel {channel}: it has {channels}, numbered from 1.")
    pixels = raster.shown(channel)
    are_bands = pixels.shape[2] > 1 and not raster.is_colour
    if are_bands and pixels.shape[2] > MOST_COMBINED_CHANNELS:
        raise InputError(f"{name} has {channels} channels, too many to combine. Choose one with --channel.")
    if needs_range(pixels) or are_bands:
        pixels = _toned(raster, channel, stack_ranges, are_bands)
    pixels = _as_rgb(pixels)
    if raster.has_alpha and channel is None:
        return _on_a_ground(pixels, _opacity(raster.values[..., -1]))
    return pixels


def _toned(raster: Raster, channel: int | None, stack_ranges: Sequence[Range], are_bands: bool) -> np.ndarray:
    """The shown channels in 8 bits, less any band that holds nothing."""
    ranges = raster.ranges(channel)
    if len(stack_ranges) == len(ranges):
        ranges = [joined(pair) for pair in zip(ranges, stack_ranges, strict=True)]
    planes = list(zip(np.moveaxis(raster.shown(channel), 2, 0), ranges, strict=True))
    if are_bands:
        planes = [(plane, tones) for plane, tones in planes if not tones.is_blank] or planes
    return np.dstack([to_8_bits(p, tones, raster.no_data) if needs_range(p) else p for p, tones in planes])


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    """One channel is grey, two are magenta and green, three are RGB, and more share a colour with a neighbour."""
    channels = pixels.shape[2]
    if channels > 3:
        return np.dstack([group.mean(2, np.float32).round().astype(np.uint8) for group in np.array_split(pixels, 3, 2)])
    return np.ascontiguousarray(pixels if channels == 3 else pixels[..., [0, channels - 1, 0]])


def _opacity(alpha: np.ndarray) -> np.ndarray:
    if not needs_range(alpha):
        return alpha
    values = np.nan_to_num(alpha.astype(np.float32), posinf=0).clip(0)
    opaque = next((white for white in USUAL_WHITES if values.max() <= white), values.max())
    return np.rint(values * (255 / opaque)).astype(np.uint8)


def _on_a_ground(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    if alpha.min() == 255 or not _is_transparency(pixels, alpha):
        return pixels
    page = Image.new("RGB", alpha.shape[::-1], (_ground_for(pixels[alpha > alpha.max() // 2]),) * 3)
    page.paste(Image.fromarray(pixels), mask=Image.fromarray(np.ascontiguousarray(alpha)))
    return np.array(page)


def _is_transparency(pixels: np.ndarray, alpha: np.ndarray) -> bool:
    """What is drawn is largely opaque. A band that was only tagged as alpha, such as infrared, hardly ever is."""
    drawn = np.count_nonzero(alpha)
    if not drawn:
        return False
    is_largely_opaque = bool(np.count_nonzero(alpha >= 254) >= drawn / 10)
    return is_largely_opaque or _is_one_colour(pixels[alpha > 0])


def _is_one_colour(colours: np.ndarray) -> bool:
    return bool((colours == colours[0]).all())


def _ground_for(colours: np.ndarray) -> int:
    """The ground that hides the least of these colours [N, 3]."""
    sample = colours[:: len(colours) // 100_000 + 1].astype(int)

    def hidden_twentieths(ground: int) -> int:
        return int(20 * (np.abs(sample - ground).max(1) < HIDDEN_WITHIN).mean())

    return min(GROUNDS, key=hidden_twentieths)
