"""The size at which the network sees a photo, which the exemplars decide, and the one resample that gets it there."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ssd_deploy.config import Config
from ssd_deploy.errors import InputError
from ssd_deploy.limits import MAX_ENLARGED_PIXELS, MAX_IMAGE_PIXELS, SIDE_MULTIPLE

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
    """A photo resampled to `content` and placed at `origin` on a black `canvas`. All are (x, y) in pixels."""

    photo: tuple[int, int]
    content: tuple[int, int]
    canvas: tuple[int, int]
    origin: tuple[int, int] = (0, 0)
    shrinks: bool = False  # by the scale asked for, which rounding the sides does not change

    @property
    def factors(self) -> np.ndarray:
        return np.divide(self.content, self.photo)

    @property
    def scale(self) -> float:
        return math.sqrt(self.factors.prod())

    def to_canvas(self, coordinates: np.ndarray) -> np.ndarray:
        """Points [N, 2] or boxes [N, 4]."""
        return (coordinates.reshape(-1, 2) * self.factors + self.origin).reshape(coordinates.shape)

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        return ((points - self.origin) / self.factors).clip(0, self.photo)

    def render(self, pixels: np.ndarray) -> np.ndarray:
        if self.content != self.photo:
            pixels = cv2.resize(pixels, self.content, interpolation=cv2.INTER_AREA if self.shrinks else cv2.INTER_LINEAR)
        if self.canvas == self.content:
            return pixels
        (left, top), (right, bottom) = self.origin, np.subtract(self.canvas, self.content) - self.origin
        return np.pad(pixels, ((top, bottom), (left, right), (0, 0)))


def view_at(photo: tuple[int, int], scale: float) -> View:
    """The photo at about `scale`, within the bound on enlargement, with sides that are multiples of 32."""
    width, height = photo
    scale = min(max(scale, MIN_SHORT_SIDE / min(photo)), max(1, math.sqrt(MAX_ENLARGED_PIXELS / (width * height))))
    size = _rounded(width * scale), _rounded(height * scale)
    if size[0] * size[1] > 1.1 * MAX_IMAGE_PIXELS:
        raise InputError(f"the image is {width}x{height}, which is too thin to count in.")
    return View(photo, size, size, shrinks=scale < 1)


def paper_view(photo: tuple[int, int], enlargement: float = 1.0) -> View:
    """The authors' FSC-147 input: each side rounded to 16 and capped, centred on 576x384, then enlarged."""
    canvas = np.array([_rounded(side * enlargement) for side in PAPER_CANVAS])
    fitted = np.minimum([_rounded(side, 16) for side in photo], PAPER_CANVAS)
    content = np.rint(fitted * canvas / PAPER_CANVAS).astype(int)
    origin = (canvas - content) // 2
    return View(photo, _pair(content), _pair(canvas), _pair(origin), shrinks=bool((content < photo).all()))


def rule_scale(config: Config, boxes: np.ndarray) -> float:
    """The scale that these boxes call for, whatever the photo's size."""
    if not config.dynamic_scale:
        return 1.0
    return compact_scale(boxes) if config.scale_rule == "compact" else dynamic_image_scale(boxes)


def choose_view(config: Config, photo: tuple[int, int], boxes: np.ndarray) -> View:
    # The paper's canvas is for FSC-147, whose photos are 384 high. It would crush the objects of a larger photo.
    if config.scale_rule == "paper" and photo[1] <= PAPER_CANVAS[1] + 16:
        return paper_view(photo, rule_scale(config, paper_view(photo).to_canvas(boxes)))
    return view_at(photo, rule_scale(config, boxes))


def _rounded(side: float, multiple: int = SIDE_MULTIPLE) -> int:
    return max(1, round(side / multiple)) * multiple


def _pair(values: np.ndarray) -> tuple[int, int]:
    return int(values[0]), int(values[1])
