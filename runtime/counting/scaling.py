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
LEAST_SIDE, MOST_SIZE, MOST_LENGTH = 24, 48, 128  # of an object as the network sees it
MOST_ASPECT = 3.0
PAPER_CANVAS = (576, 384)  # width, height


def object_size(boxes: np.ndarray) -> float:
    return float(np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1)).mean())


def compact_zoom(boxes: np.ndarray) -> np.ndarray:
    """Along x and y. Boxes that are all long along one axis are squeezed along it, so that each is seen whole."""
    sides = boxes[:, 2:] - boxes[:, :2]
    squeeze = np.minimum(1, MOST_ASPECT * (sides[:, ::-1] / sides).max(0))
    sides = sides * squeeze
    to_least_side = min(LEAST_SIDE / sides.min(1).mean(), MOST_LENGTH / sides.max(1).mean())
    to_most_size = min(1, MOST_SIZE / np.sqrt(sides.prod(1)).mean())
    return squeeze * min(max(to_least_side, to_most_size), MAX_ENLARGEMENT)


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

    @classmethod
    def of(cls, window: Rectangle, zoom: np.ndarray) -> "View":
        """With sides that are multiples of 32."""
        photo = window[2] - window[0], window[3] - window[1]
        size = _rounded(photo[0] * zoom[0]), _rounded(photo[1] * zoom[1])
        return cls(photo, size, size, corner=window[:2], shrinks=bool(zoom.min() < 1))

    @property
    def factors(self) -> np.ndarray:
        return np.divide(self.content, self.photo)

    @property
    def scale(self) -> float:
        return math.sqrt(self.factors.prod())

    def to_canvas(self, coordinates: np.ndarray) -> np.ndarray:
        """Points [N, 2] or boxes [N, 4]."""
        return ((coordinates.reshape(-1, 2) - self.corner) * self.factors + self.origin).reshape(coordinates.shape)

    def to_photo(self, coordinates: np.ndarray) -> np.ndarray:
        points = ((coordinates.reshape(-1, 2) - self.origin) / self.factors).clip(0, self.photo) + self.corner
        return points.reshape(coordinates.shape)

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


def view_at(config: Config, window: Rectangle, zoom: np.ndarray, object_size: float) -> View:
    """Part of a photo at about `zoom`, within the bounds on a view's size. `object_size` is in the photo's pixels."""
    photo = np.subtract(window[2:], window[:2])
    scale = math.sqrt(zoom.prod())
    # A small photo is enlarged, since the network's norms want some surroundings, but not its objects past knowing.
    least = min(MIN_SHORT_SIDE / photo.min(), MAX_ENLARGEMENT, MOST_SIZE / object_size if config.locator else math.inf)
    most = max(1, math.sqrt(MAX_ENLARGED_PIXELS / photo.prod()))
    view = View.of(window, zoom * min(max(1, least / zoom.max()), most / scale))
    if math.prod(view.canvas) > 1.1 * MAX_IMAGE_PIXELS:
        raise InputError("the image is {}x{}, which is too thin to count in.".format(*photo))
    return view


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


def rule_zoom(config: Config, boxes: np.ndarray) -> np.ndarray:
    """The factors along x and y that these boxes call for, whatever the photo's size."""
    if not config.dynamic_scale:
        return np.ones(2)
    return compact_zoom(boxes) if config.scale_rule == "compact" else np.full(2, dynamic_image_scale(boxes))


def choose_view(config: Config, photo: tuple[int, int], boxes: np.ndarray, zoom: np.ndarray | None = None) -> View:
    """For a photo that its own exemplars are drawn on. `zoom` replaces the one that they call for."""
    if config.scale_rule == "paper" and fits_paper_canvas(photo):
        return paper_view(photo, rule_zoom(config, paper_view(photo).to_canvas(boxes))[0])
    return view_at(config, (0, 0, *photo), rule_zoom(config, boxes) if zoom is None else zoom, object_size(boxes))


def _rounded(side: float, multiple: int = SIDE_MULTIPLE) -> int:
    return max(1, round(side / multiple)) * multiple


def pair(values: np.ndarray) -> tuple[int, int]:
    return int(values[0]), int(values[1])
