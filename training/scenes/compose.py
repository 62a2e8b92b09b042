"""Paint one scene, and read its labels from what stays visible."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.layouts import arrange
from ssd_deploy.training.scenes.materials import Materials
from ssd_deploy.training.scenes.species import Species, invent

MOST_OBJECTS = 900
COUNTED_FROM = 0.15  # the visible share from which a person would count an object
EXEMPLAR_FROM = 0.75


@dataclass
class Scene:
    pixels: np.ndarray  # uint8 [H, W, 3]
    points: np.ndarray  # [N, 2]
    boxes: np.ndarray  # [M, 4]: objects that would make fair exemplars


def compose(dice: Dice, materials: Materials, species: Species, side: int, size: float, shunned: str = "") -> Scene:
    """`size` is the objects' typical side. No distractor is of the `shunned` family."""
    canvas = _ground(dice, materials, side, size)
    places = arrange(dice, species, side, size)
    inside = _patch(dice, canvas, size)
    places = places[_on(inside, places)]
    others = [invent(dice, materials) for _ in range(dice.among(0, 0, 1, 1, 2))]
    others = [other for other in others if other.family not in (species.family, shunned)]

    cast = [(place, species) for place in places]
    for other in others:
        if dice.chance(0.35):
            share = dice.uniform(0.1, 0.6)
            cast = [(place, other if dice.chance(share) else kind) for place, kind in cast]
        else:
            extra = arrange(dice, other, side, max(16, size * dice.log_uniform(0.6, 2.5)))
            extra = extra[~_on(inside, extra)] if dice.chance(0.5) else dice.arrays.permutation(extra)[:5]
            cast = [(place, other) for place in extra] + cast
    cast = cast[-MOST_OBJECTS:]

    owner = np.zeros((side, side), np.int32)
    shadow = dice.sometimes(0.7, 0.7)
    areas = [_paint(dice, canvas, owner, number, *member, shadow) for number, member in enumerate(cast, 1)]
    canvas *= 1 + dice.sometimes(0.6, 0.2) * dice.clouds(side, 3)
    wanted = np.array([False] + [kind is species for _, kind in cast])
    return Scene(canvas.clip(0, 255).astype(np.uint8), *_labels(owner, np.array([1, *areas]), wanted))


def _ground(dice: Dice, materials: Materials, side: int, size: float) -> np.ndarray:
    roll = dice.random()
    if roll < 0.25:
        # Whole photos, shrunk until the things in them are about as large as the objects: real clutter.
        tiles = int(np.clip(round(side / size / dice.uniform(3, 10)), 1, 4))
        rows = [
            [materials.texture(dice, side // tiles + 1, side // tiles + 1, 0.6) for _ in range(tiles)]
            for _ in range(tiles)
        ]
        return np.vstack([np.hstack(row) for row in rows])[:side, :side].copy()
    if roll < 0.52:
        return cv2.blur(materials.texture(dice, side, side, 0.15), (dice.among(1, 1, 5, 15),) * 2)
    if roll < 0.66:
        return np.full((side, side, 3), dice.among(255, 245, 128, 8), np.float32)
    grain = dice.sometimes(0.5, 0.12) * dice.clouds(side, side // 4)
    ground = dice.colour() * (1 + dice.uniform(0, 0.2) * dice.clouds(side, 4) + grain)
    if dice.chance(0.3):
        shelves = (np.arange(side) + dice.randrange(side)) % dice.randint(20, 140) < dice.randint(1, 6)
        ground[shelves] = dice.colour()
    return ground


def _patch(dice: Dice, canvas: np.ndarray, size: float) -> np.ndarray:
    """The mask of where objects lie: everywhere, or on a plate or tray that may be small in an empty scene."""
    side = len(canvas)
    if dice.chance(0.42):
        return np.ones((side, side), bool)
    y, x = np.ogrid[:side, :side]
    reach = dice.among(0.2, 0.4, 0.5, 0.5) * side
    offsets = [
        np.abs(axis - dice.uniform(0.3, 0.7) * side) / max(dice.uniform(0.6, 1.1) * reach, 1.2 * size)
        for axis in (x, y)
    ]
    distance = np.maximum(*offsets) if dice.chance(0.5) else np.hypot(*offsets)
    if dice.chance(0.5):
        edge = 1 + dice.uniform(0.4, 1) * size / reach
        canvas[distance < edge + dice.uniform(0.02, 0.1)] = dice.colour()
        canvas[distance < edge] = dice.colour()
    return distance < 1


def _on(mask: np.ndarray, places: np.ndarray) -> np.ndarray:
    x, y = places[:, :2].astype(int).clip(0, len(mask) - 1).T
    return mask[y, x]


def _paint(
    dice: Dice, canvas: np.ndarray, owner: np.ndarray, number: int, place: np.ndarray, species: Species, shadow: float
) -> float:
    """Returns the area that the object would cover with nothing in front of it."""
    look = dice.choice(species.looks)
    size = place[2] * math.exp(dice.gauss(0, species.size_spread))
    while size < 0.55 * math.sqrt(look.shape[0] * look.shape[1]) and min(look.shape[:2]) >= 4:
        look = cv2.resize(look, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    half = np.array(look.shape[1::-1]) / 2
    scale, stretch = size / (2 * math.sqrt(half.prod())), math.exp(dice.gauss(0, species.stretch))
    angle = species.heading + dice.uniform(-species.spin, species.spin)
    matrix = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * scale
    matrix *= [stretch, 1 / stretch]

    reach = np.abs(matrix) @ half + size / 5
    (left, top), (right, bottom) = np.array([place[:2] - reach, place[:2] + reach + 1]).clip(0, len(canvas)).astype(int)
    if min(right - left, bottom - top) > 1:
        shift = place[:2] - (left, top) - matrix @ half
        warped = cv2.warpAffine(look, np.column_stack([matrix, shift]), (right - left, bottom - top))
        alpha = warped[..., 3:] * np.float32(1 / 255)
        window = canvas[top:bottom, left:right]
        if shadow:
            blur = int(size / 5) + 2
            cast = cv2.blur(alpha, (blur, blur), anchor=(blur // 2, blur - 1), borderType=cv2.BORDER_CONSTANT)
            window *= 1 - shadow * cast[..., None]
        window += (warped[..., :3] * np.float32(place[3]) - window) * alpha
        owner[top:bottom, left:right][warped[..., 3] > 127] = number
    return max(1.0, np.count_nonzero(look[..., 3] > 127) * scale**2)


def _labels(owner: np.ndarray, areas: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre of each wanted object's visible part, and the boxes of the least hidden."""
    y, x = np.nonzero(wanted[owner])
    numbers = owner[y, x]
    visible = np.bincount(numbers, minlength=len(areas))
    counted = (visible > COUNTED_FROM * areas) & (visible >= 8)
    centres = np.column_stack([np.bincount(numbers, axis + 0.5, len(areas)) for axis in (x, y)])
    boxes = np.tile([len(owner), len(owner), 0, 0], (len(areas), 1))
    for column, axis in enumerate((x, y)):
        np.minimum.at(boxes[:, column], numbers, axis)
        np.maximum.at(boxes[:, column + 2], numbers, axis + 1)
    clear = counted & (visible > EXEMPLAR_FROM * areas)
    return centres[counted] / visible[counted, None], boxes[clear if clear.sum() >= 3 else counted].astype(float)
