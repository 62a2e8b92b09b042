"""All the randomness of one training example, from one seed."""

import math
import random

import cv2
import numpy as np


class Dice(random.Random):
    def __init__(self, seed: int | str) -> None:
        super().__init__(seed)
        self.arrays = np.random.default_rng(self.getrandbits(64))

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def among[T](self, *options: T) -> T:
        return self.choice(options)

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def sometimes(self, probability: float, most: float) -> float:
        """The strength of an effect that is often absent."""
        return self.uniform(0, most) if self.chance(probability) else 0.0

    def kind(self) -> int:
        """A number that names a new kind of thing."""
        return self.getrandbits(48)

    def colour(self) -> np.ndarray:
        saturation = self.uniform(0, 0.2) if self.chance(0.3) else self.uniform(0.3, 1)
        hsv = np.array([[[self.uniform(0, 360), saturation, self.uniform(0.01, 1) ** 0.55]]], np.float32)
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0] * 255

    def clouds(self, side: int, bumps: int) -> np.ndarray:
        """Smooth noise of about unit deviation, [side, side, 1]."""
        coarse = self.arrays.standard_normal((bumps, bumps), np.float32)
        return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)[..., None]
