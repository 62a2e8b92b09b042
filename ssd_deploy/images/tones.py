"""Values of any depth -> 8 bits, by a range that hot pixels and no-data areas do not move."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
OVERSHOOT = 1.1  # resampled floats pass their white a little
OUTLYING_SHARE = 1e-4  # small, since a few cells in a large field are no outliers
LEAST_SPAN_IN_NOISE = 25  # so that grain stays faint where there is nothing else
BLANK_SPAN_IN_NOISE = 6
SAMPLED_PIXELS = 1 << 20


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    noise: float  # the standard deviation from pixel to pixel
    full_span: float  # of all that is larger than a speck, however rare

    @property
    def is_blank(self) -> bool:
        return self.full_span <= BLANK_SPAN_IN_NOISE * self.noise

    @property
    def black_and_white(self) -> tuple[float, float]:
        span = self.high - self.low
        for white in USUAL_WHITES:
            fits = self.low >= white * (1 - OVERSHOOT) and self.high <= white * OVERSHOOT
            if fits and span >= white / 2:  # a well exposed photo keeps its own tones
                return 0, white
        if not span:  # one flat tone, which may be white paper as well as darkness
            return min(0, self.low), next((white for white in USUAL_WHITES if self.high <= white), self.high)
        black = 0 if 0 <= self.low <= span / 4 else self.low
        return black, max(self.high, black + LEAST_SPAN_IN_NOISE * self.noise)


def needs_range(values: np.ndarray) -> bool:
    return values.dtype != np.uint8


def joined(ranges: Sequence[Range]) -> Range:
    low, high = min(r.low for r in ranges), max(r.high for r in ranges)
    return Range(low, high, max(r.noise for r in ranges), max(r.full_span for r in ranges))


def measure(plane: np.ndarray, no_data: float | None = None) -> Range:
    import cv2

    values, missing = _with_gaps(plane, no_data)
    if missing.all():
        return Range(0, 0, 0, 0)
    values[missing] = np.median(_sample(values[~missing]))
    # A median takes out hot pixels and hot columns, however many there are.
    smooth = cv2.medianBlur(np.pad(values, 1, "reflect"), 3)[1:-1, 1:-1][~missing]
    low, high = np.quantile(_sample(smooth), [OUTLYING_SHARE, 1 - OUTLYING_SHARE])
    noise = _noise(values, missing)
    if low == high:  # specks on a perfectly flat ground are the picture itself, unless they are single counts
        low, high = values.min(), values.max()
        noise = max(noise, 1 if plane.dtype.kind in "ui" else 0)
    return Range(float(low), float(high), noise, float(smooth.max()) - float(smooth.min()))


def to_8_bits(plane: np.ndarray, tones: Range, no_data: float | None = None) -> np.ndarray:
    values, missing = _with_gaps(plane, no_data)
    black, white = tones.black_and_white
    # A gap blends into the scene. One that is most of the picture is its ground, and must stay apart from it.
    if 0 < missing.mean() < 0.5:
        values[missing] = np.median(_sample(values[~missing]))
    np.nan_to_num(values, copy=False, nan=black).clip(black, white, out=values)
    values -= black
    values *= 255 / (white - black)
    return np.rint(values, out=values).astype(np.uint8)


def _with_gaps(plane: np.ndarray, no_data: float | None) -> tuple[np.ndarray, np.ndarray]:
    """A float32 copy, and where it holds no measurement."""
    with np.errstate(over="ignore"):
        values = plane.astype(np.float32, order="C")
        missing = ~np.isfinite(values)
        if no_data is not None:
            missing |= values == np.float32(no_data)
    for extreme in (np.max, np.min):
        if not missing.all() and _is_filler(value := float(extreme(values[~missing])), values, missing):
            missing |= values == value
    return values, missing


def _is_filler(value: float, values: np.ndarray, missing: np.ndarray) -> bool:
    """An unstated no-data value runs along the edge, and lies farther from the others than they spread."""
    if (_rim(values) == value).mean() < 0.05 or not _hugs_the_edge(values == value):
        return False
    others = _sample(values[~missing & (values != value)])
    if not others.size:
        return False
    low, high = np.quantile(others.astype(float), [0.001, 0.999])
    return 0 < high - low < max(low - value, value - high)


def _hugs_the_edge(area: np.ndarray) -> bool:
    """Saturated objects share one value too, but most of them lie apart from the edge."""
    import cv2

    _, parts = cv2.connectedComponents(area.view(np.uint8))
    return bool(np.isin(parts[area], _rim(parts)).mean() > 0.9)


def _rim(plane: np.ndarray) -> np.ndarray:
    return np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])


def _noise(values: np.ndarray, missing: np.ndarray) -> float:
    """From the typical step between neighbours, which edges hardly move."""
    rows = slice(None, None, math.ceil(values.size / SAMPLED_PIXELS))
    steps = np.abs(np.diff(values[rows]))[~missing[rows, 1:]]
    return float(np.median(steps)) / 0.954 if steps.size else 0  # 0.954: that median for unit Gaussian noise


def _sample(values: np.ndarray) -> np.ndarray:
    if values.size <= SAMPLED_PIXELS:
        return values
    return values[np.random.default_rng(0).integers(values.size, size=SAMPLED_PIXELS)]
