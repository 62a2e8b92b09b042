"""The size at which the network sees a photo, which the exemplars decide, and the one resample that gets it there."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ssd_deploy.config import Config
from ssd_deploy.errors import InputError
from ssd_deploy.limits import MAX_ENLARGED_PIXELS, MAX_IMAGE_PIXELS, SIDE_MULTIPLE
from ssd_deploy.runtime.counting.tiling import Rectangle

MAX_ENLARGEMENT = 3.0
MIN_SHORT_SIDE = 192
PAPER_CANVAS = (576, 384)  # width, height


def object_size(boxes: np.ndarray) -> float:
    return float(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)).mean())


def compact_scale(boxes: np.ndarray) -> float:
    """Enlarge until the boxes' shorter side is 24 pixels, or shrink until their size is 48."""
    shorter = (boxes[:, 2:] - boxes[:, :2]).min(1).mean()
    return float(min(max(24 / shorter, min(1, 48 / object_size(boxes))), MAX_ENLARGEMENT))


def dynamic_image_scale(boxes: np.ndarray, most: float = MAX_ENLARGEMENT) -> float:
    """The paper's rule (3.7), with gamma = 32 and eta = 12."""
    smaller = (boxes[:, 2:] - boxes[:, :2]).mean(0).min()
    return float(np.clip((32 - smaller) / 12 + 1, 1, most))


@dataclass(frozen=True)
class View:
    """The `photo`-sized part at `corner` of a photo, resampled to `content` and placed at `origin` on a black `canvas`.

    All are (x, y) in pixels.
    """

    photo: tuple[int, int]
    content: tuple[int, int]
    canvas: tuple[int, int]
    origin: tuple[int, int] = (0, 0)
    corner: tuple[int, int] = (0, 0)
    shrinks: bool = False  # by the scale asked for, which rounding the sides does not change

    @property
    def factors(self) -> np.ndarray:
        return np.divide(self.content, self.photo)

    @property
    def scale(self) -> float:
        return math.sqrt(self.factors.prod())

    def to_canvas(self, coordinates: np.ndarray) -> np.ndarray:
        """Points [N, 2] or boxes [N, 4]."""
        return ((coordinates.reshape(-1, 2) - self.corner) * self.factors + self.origin).reshape(coordinates.shape)

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        return ((points - self.origin) / self.factors).clip(0, self.photo) + self.corner

    def render(self, pixels: np.ndarray) -> np.ndarray:
        (left, top), (right, bottom) = self.corner, np.add(self.corner, self.photo)
        pixels = pixels[top:bottom, left:right]
        if self.content != self.photo:
            pixels = cv2.resize(
                pixels, self.content, interpolation=cv2.INTER_AREA if self.shrinks else cv2.INTER_LINEAR
            )
        if self.canvas == self.content:
            return pixels
        (left, top), (right, bottom) = self.origin, np.subtract(self.canvas, self.content) - self.origin
        return np.pad(pixels, ((top, bottom), (left, right), (0, 0)))


def view_at(window: Rectangle, scale: float, least_side: int = MIN_SHORT_SIDE) -> View:
    """Part of a photo at about `scale`, within the bound on enlargement, with sides that are multiples of 32."""
    photo = width, height = window[2] - window[0], window[3] - window[1]
    scale = min(
        max(scale, min(least_side / min(photo), MAX_ENLARGEMENT)),
        max(1, math.sqrt(MAX_ENLARGED_PIXELS / (width * height))),
    )
    size = _rounded(width * scale), _rounded(height * scale)
    if size[0] * size[1] > 1.1 * MAX_IMAGE_PIXELS:
        raise InputError(f"the image is {width}x{height}, which is too thin to count in.")
    return View(photo, size, size, corner=window[:2], shrinks=scale < 1)


def fits_paper_canvas(photo: tuple[int, int]) -> bool:
    """The canvas is for FSC-147, whose photos are 384 high. It would crush the objects of a larger photo."""
    return photo[1] <= PAPER_CANVAS[1] + 16


def paper_view(photo: tuple[int, int], enlargement: float = 1.0) -> View:
    """The authors' FSC-147 input: each side rounded to 16 and capped, centred on 576x384, then enlarged."""
    canvas = np.array([_rounded(side * enlargement) for side in PAPER_CANVAS])
    fitted = np.minimum([_rounded(side, 16) for side in photo], PAPER_CANVAS)
    content = np.rint(fitted * canvas / PAPER_CANVAS).astype(int)
    origin = (canvas - content) // 2
    return View(photo, pair(content), pair(canvas), pair(origin), shrinks=bool((content < photo).all()))


def rule_scale(config: Config, boxes: np.ndarray) -> float:
    """The scale that these boxes call for, whatever the photo's size."""
    if not config.dynamic_scale:
        return 1.0
    return compact_scale(boxes) if config.scale_rule == "compact" else dynamic_image_scale(boxes)


def choose_view(config: Config, window: Rectangle, boxes: np.ndarray, scale: float | None = None) -> View:
    """For a photo that its own exemplars are drawn on. `scale` replaces the one that they call for."""
    photo = window[2:]
    if config.scale_rule == "paper" and window[:2] == (0, 0) and fits_paper_canvas(photo):
        return paper_view(photo, rule_scale(config, paper_view(photo).to_canvas(boxes)))
    return view_at(window, scale or rule_scale(config, boxes))


def _rounded(side: float, multiple: int = SIDE_MULTIPLE) -> int:
    return max(1, round(side / multiple)) * multiple


def pair(values: np.ndarray) -> tuple[int, int]:
    return int(values[0]), int(values[1])
