"""What a camera and a user's hand do to a scene."""

from dataclasses import dataclass

import cv2
import numpy as np

from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.scene import Scene
from ssd_deploy.training.scenes.species import recolour

SHOTS = 3


@dataclass(frozen=True)
class Camera:
    hue: float  # in turns
    saturation: float
    exposure: float
    haze: float  # the share of the contrast that is lost
    blur: float  # the photo was taken at this many times fewer pixels a side
    grain: float
    jpeg_quality: int | None

    @classmethod
    def pick(cls, dice: Dice, object_size: float, hue: float, gentle: bool) -> "Camera":
        """A `gentle` camera keeps a real photo's look: its colours may be what tells its classes apart."""
        if gentle:
            return cls(hue, dice.uniform(0.8, 1.2), dice.uniform(0.8, 1.15), 0, 1 + dice.sometimes(0.25, 1), 0, None)
        return cls(
            hue=hue,
            saturation=0 if dice.chance(0.05) else dice.uniform(0.6, 1.3),
            exposure=dice.uniform(0.65, 1.25),
            haze=dice.sometimes(0.25, 0.6),
            blur=1 + dice.sometimes(0.6, min(3, object_size / 9)),
            grain=dice.sometimes(0.5, 6),
            jpeg_quality=dice.among(None, dice.randint(35, 95)),
        )

    def shoot(self, dice: Dice, pixels: np.ndarray) -> np.ndarray:
        size = pixels.shape[1::-1]
        pixels = recolour(pixels, self.hue, self.saturation, self.exposure)
        pixels = cv2.convertScaleAbs(pixels, alpha=1 - self.haze, beta=self.haze * dice.uniform(30, 230))
        pixels = cv2.resize(pixels, None, fx=1 / self.blur, fy=1 / self.blur, interpolation=cv2.INTER_AREA)
        if self.grain:
            noise = self.grain * dice.arrays.standard_normal((*pixels.shape[:2], 1), np.float32)
            pixels = (pixels + noise).clip(0, 255).astype(np.uint8)
        pixels = cv2.resize(pixels, size, interpolation=dice.among(cv2.INTER_LINEAR, cv2.INTER_CUBIC))
        if self.jpeg_quality:
            compressed = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality])[1]
            pixels = np.asarray(cv2.imdecode(compressed, cv2.IMREAD_COLOR))
        return pixels


def drawn_boxes(dice: Dice, scene: Scene, shots: int) -> np.ndarray:
    """Exemplars as a hand draws them, a little loose or tight. Sometimes all are one box, which trains one-shot use."""
    distinct = min(1 if dice.chance(0.05) else shots, len(scene.boxes))
    boxes = dice.arrays.permutation(scene.boxes)[:distinct]
    margin = dice.among(dice.uniform(-0.03, 0.05), dice.uniform(0, dice.among(-0.15, 0.1, 0.16, 0.35)))
    looseness = margin * np.array([-1, -1, 1, 1])
    boxes = boxes + np.tile(boxes[:, 2:] - boxes[:, :2], 2) * dice.arrays.normal(looseness, 0.035, boxes.shape)
    return np.resize(boxes, (shots, 4)).clip(0, np.tile(scene.pixels.shape[1::-1], 2))
