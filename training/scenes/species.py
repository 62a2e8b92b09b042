"""Kinds of object to count: a few RGBA looks, and how much the individuals differ."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.materials import Materials

SIDE = 64
LOOKS = 8


@dataclass
class Species:
    family: str  # two species of one family may be too alike to tell apart
    looks: list[np.ndarray]
    heading: float
    spin: float  # the most that an individual turns from the heading, in radians
    size_spread: float
    stretch: float

    @property
    def proportions(self) -> np.ndarray:
        """The width and height of an individual of size 1."""
        sides = np.mean([look.shape[1::-1] for look in self.looks], axis=0)
        return sides / math.sqrt(sides.prod()) if self.spin < 0.5 and not self.heading else np.ones(2)


def invent(dice: Dice, materials: Materials) -> Species:
    spin, heading = dice.among(0, 0.1, 0.4, math.pi, math.pi), dice.sometimes(0.25, 2 * math.pi)
    if materials.families and dice.chance(0.45):
        (index,) = dice.choices(range(len(materials.families)), [len(f) ** 0.5 for f in materials.families])
        family, looks = f"cutouts {index}", dice.choices(materials.families[index], k=dice.among(1, 1, 1, 1, 5))
    elif dice.chance(0.72):
        # A solid turns inside its own picture, so that the light stays where it is.
        family, looks, spin, heading = "solid", _solids(dice, materials, spin), min(spin, 0.25), 0
    else:
        family, looks, spin = "panel", _panels(dice, materials), dice.among(0, 0, 0.05, spin)
    hue, tone = dice.among(0, 0.01, 0.03, 0.08, 0.5, 0.5), dice.uniform(0, 0.3)
    looks = [
        recolour(
            looks[i % len(looks)], dice.uniform(-hue, hue), *(1 + dice.uniform(-tone - hue / 2, tone) for _ in "sv")
        )
        for i in range(LOOKS)
    ]
    return Species(family, looks, heading, spin, dice.among(0.02, 0.06, 0.12, 0.22), dice.among(0, 0.05, 0.14))


def recolour(pixels: np.ndarray, hue_turns: float, saturation: float, value: float) -> np.ndarray:
    """uint8 RGB or RGBA."""
    ramp = np.arange(256)
    table = np.stack([(ramp + round(hue_turns * 256)) % 256, ramp * saturation, ramp * value], axis=-1)
    hsv = cv2.cvtColor(np.ascontiguousarray(pixels[..., :3]), cv2.COLOR_RGB2HSV_FULL)
    rgb = cv2.cvtColor(cv2.LUT(hsv, table.clip(0, 255).astype(np.uint8)[None]), cv2.COLOR_HSV2RGB_FULL)
    return np.dstack([rgb, pixels[..., 3:]])


def _solids(dice: Dice, materials: Materials, spin: float) -> list[np.ndarray]:
    """Shaded rounded bodies, from balls and pills to rods, with spots, rings or two-tone halves."""
    y, x = np.mgrid[-1.1 : 1.1 : SIDE * 1j, -1.1 : 1.1 : SIDE * 1j].astype(np.float32)[..., None]
    thinness = dice.among(1, 1, dice.uniform(0.7, 1), dice.uniform(0.4, 1), dice.uniform(0.1, 0.4))
    squareness, dome = dice.among(2, 2, 2, dice.uniform(2, 7)), dice.among(1, 1, dice.uniform(0.15, 1))
    light = np.array([dice.uniform(-0.7, 0.7), dice.uniform(-0.9, 0.3), 0.8], np.float32)
    light /= np.linalg.norm(light)
    ambient, gloss, polish = dice.uniform(0.15, 0.75), dice.sometimes(0.6, 220), dice.log_uniform(8, 120)
    body, ink, pattern = dice.colour(), dice.colour(), dice.sometimes(0.7, 0.7)
    lumps, blush, bend = dice.sometimes(0.5, 0.07), dice.sometimes(0.5, 0.4), dice.sometimes(0.25, 0.4)
    mark, mark_at, heading = (
        dice.among("", "", "spot", "ring", "core", "half"),
        dice.uniform(0.2, 0.8),
        dice.among(0, 1.57, dice.uniform(0, 3.2)),
    )
    looks = []
    for _ in range(LOOKS - 2):
        angle = heading + dice.uniform(-spin, spin)
        cos, sin = math.cos(angle), math.sin(angle)
        along = (x * cos + y * sin) * (1.3 if squareness > 2.4 else 1)
        across = ((y * cos - x * sin) * (1.3 if squareness > 2.4 else 1) - bend * (1 - thinness) * along**2) / thinness
        radius = (np.abs(along) ** squareness + np.abs(across) ** squareness) ** (1 / squareness)
        radius = radius + lumps * dice.clouds(SIDE, 4)
        marked = {
            "": 0.0,
            "spot": np.hypot(along - dice.gauss(0, 0.3), across - dice.gauss(0, 0.3)) < mark_at / 3,
            "ring": np.abs(radius - mark_at) < 0.08,
            "core": radius < mark_at,
            "half": along > mark_at - 0.4,
        }[mark]
        inked = (0.85 * np.float32(marked) + blush * dice.clouds(SIDE, 3).clip(0)).clip(0, 1)
        albedo = (body * (1 - pattern) + pattern * materials.texture(dice, SIDE, SIDE)) * (1 - inked) + ink * inked
        slope = dome * radius.clip(0, 1) ** (2 / dome - 1) / (np.hypot(along, across) + 1e-3)
        normal = np.dstack([(along * cos - across * sin) * slope, (along * sin + across * cos) * slope])
        normal = np.dstack([normal, np.sqrt((1 - (normal**2).sum(-1)).clip(0))])
        lit = (normal @ light).clip(0, 1)[..., None]
        rgb = albedo * (ambient + (1.1 - ambient) * lit) + gloss * lit**polish
        look = np.dstack([rgb, (1 - radius) * thinness * 255 * SIDE / 3]).clip(0, 255).astype(np.uint8)
        left, top, width, height = cv2.boundingRect(look[..., 3])
        looks.append(look[top : top + height, left : left + width])
    return looks


def _panels(dice: Dice, materials: Materials) -> list[np.ndarray]:
    """Rectangles with one frame and different faces: keys, stamps, spines of books, windows."""
    short = round(SIDE / dice.among(dice.log_uniform(1, 2.5), dice.log_uniform(1, 2.5), dice.log_uniform(2.5, 10)))
    width, height = dice.among((SIDE, short), (short, SIDE))
    rim, face, ink = dice.colour(), dice.colour(), dice.colour()
    picture, border, lettered = dice.among(1, dice.random(), 0.1), min(dice.randint(0, 5), short // 4), dice.chance(0.4)
    looks = []
    for _ in range(LOOKS):
        look = np.full((height, width, 4), 255, np.uint8)
        look[..., :3] = rim
        inner = look[border : height - border, border : width - border, :3]
        inner[:] = face * (1 - picture) + picture * materials.texture(dice, inner.shape[1], inner.shape[0], 0.15)
        if lettered:
            letter, at = chr(dice.randint(ord("A"), ord("Z"))), (width // 4, 2 * height // 3)
            cv2.putText(look, letter, at, cv2.FONT_HERSHEY_SIMPLEX, short / 55, (*ink.tolist(), 255), 2)
        look[..., 3] = 255
        looks.append(look)
    return looks
