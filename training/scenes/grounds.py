"""What objects lie on. A ground is float RGB, [side, side, 3]."""

import string

import cv2
import numpy as np

from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.materials import Materials


def clutter(dice: Dice, materials: Materials, side: int, size: float) -> np.ndarray:
    """Whole photos, shrunk until the things in them are about as large as the objects."""
    tiles = int(np.clip(round(side / size / dice.uniform(3, 10)), 1, 4))
    tile = side // tiles + 1
    rows = [np.hstack([materials.texture(dice, tile, tile, 0.6) for _ in range(tiles)]) for _ in range(tiles)]
    return np.vstack(rows)[:side, :side].copy()


def close_up(dice: Dice, materials: Materials, side: int) -> np.ndarray:
    return cv2.blur(materials.texture(dice, side, side, 0.15), (dice.among(1, 1, 5, 15),) * 2)


def plain(dice: Dice, side: int) -> np.ndarray:
    if dice.chance(0.3):
        return np.full((side, side, 3), dice.among(255, 245, 128, 8), np.float32)
    grain = dice.sometimes(0.6, 0.12) * dice.clouds(side, side // dice.among(2, 4))
    return dice.colour() * (1 + dice.uniform(0, 0.15) * dice.clouds(side, 4) + grain)


def rough(dice: Dice, side: int, size: float, object_colour: np.ndarray) -> np.ndarray:
    """Scrub, soil or tissue: grainy blotches of no regular shape, some in nearly the objects' colour."""
    grain = 1 + dice.uniform(0.05, 0.25) * dice.clouds(side, side // dice.randint(2, 6))
    base = dice.colour()
    base += (object_colour - base) * dice.sometimes(0.6, 0.7)
    ground = base * (1 + dice.uniform(0, 0.18) * dice.clouds(side, dice.randint(6, 30)))
    for _ in range(dice.randint(0, 3)):
        colour = dice.among(dice.colour(), base * dice.uniform(0.3, 0.7), (base + object_colour) / 2)
        field = dice.clouds(side, round(side / (size * dice.log_uniform(0.12, 0.45)))) + 2 * (grain - 1)
        ground += (colour - ground) * ((field - dice.uniform(0.4, 1.2)) * dice.uniform(1.5, 5)).clip(0, 1)
    return ground * grain


def add_markings(dice: Dice, ground: np.ndarray, size: float, object_colour: np.ndarray) -> None:
    """Things that are no objects, though they may pass for them: specks, writing, rules, scratches and rims."""
    side, ink = len(ground), dice.colour().tolist()
    marks = ground.clip(0, 255).astype(np.uint8)
    if dice.chance(0.25):
        colour = dice.among(dice.colour(), object_colour, ground[0, 0] * 1.3).clip(0, 255).tolist()
        largest = size * dice.uniform(0.04, 0.13)
        for x, y in dice.arrays.integers(0, side, (round(dice.log_uniform(20, 900)), 2)).tolist():
            cv2.circle(marks, (x, y), round(largest * dice.uniform(0.4, 1)), colour, -1, cv2.LINE_AA)
    if dice.chance(0.15):
        for _ in range(dice.randint(1, 4)):
            text = "".join(dice.choices(string.ascii_letters + string.digits, k=dice.randint(2, 9)))
            at = dice.randint(-30, side), dice.randrange(side)
            cv2.putText(marks, text, at, cv2.FONT_HERSHEY_SIMPLEX, size / dice.uniform(18, 60), ink, dice.randint(1, 4))
    if dice.chance(0.2):
        pitch, width = round(size * dice.log_uniform(0.6, 4)), dice.randint(1, 5)
        ruled = (np.arange(side) + dice.randrange(pitch)) % pitch < width
        marks[ruled] = ink
        if dice.chance(0.5):
            marks[:, ruled] = ink
    if dice.chance(0.12):
        for start, stop in dice.arrays.integers(0, side, (dice.randint(1, 12), 2, 2)).tolist():
            cv2.line(marks, start, stop, ink, dice.randint(1, 2), cv2.LINE_AA)
    if dice.chance(0.12):
        centre, radius = dice.arrays.integers(0, side, 2).tolist(), side * dice.uniform(0.3, 1)
        for _ in range(dice.randint(1, 4)):
            cv2.circle(marks, centre, round(radius + dice.uniform(0, size)), ink, dice.randint(1, 3), cv2.LINE_AA)
    ground += (marks - ground) * np.float32(dice.uniform(0.5, 1))


def add_plate(dice: Dice, ground: np.ndarray, size: float) -> np.ndarray:
    """The mask of where objects lie: everywhere, or in a patch that may be a dish or tray, and may be small."""
    side = len(ground)
    if dice.chance(0.45):
        return np.ones((side, side), bool)
    x = np.arange(side, dtype=np.float32)
    reach = dice.among(0.2, 0.35, 0.5, 0.7) * side
    offsets = [
        np.abs(axis - dice.uniform(0.25, 0.75) * side) / max(dice.uniform(0.6, 1.1) * reach, 1.2 * size)
        for axis in (x, x[:, None])
    ]
    distance = np.maximum(*offsets) if dice.chance(0.5) else np.hypot(*offsets)
    if dice.chance(0.5):
        _paint_plate(dice, ground, distance, edge=1 + dice.uniform(-0.7, 1) * min(size / reach, 0.3))
    return distance < 1


def _paint_plate(dice: Dice, ground: np.ndarray, distance: np.ndarray, edge: float) -> None:
    """With an `edge` under 1, some objects lie on the rim. A clear dish's rim is a shade of its floor."""
    floor, is_clear = plain(dice, len(ground)), dice.chance(0.4)
    for width in sorted((dice.uniform(0.02, 0.15) for _ in range(dice.randint(1, 3))), reverse=True):
        shade = floor[0, 0] * dice.uniform(0.6, 1.3) if is_clear else dice.colour()
        ground[(distance >= edge) & (distance < edge + width)] = shade
    cv2.copyTo(floor, (distance < edge).view(np.uint8), ground)
