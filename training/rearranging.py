"""New arrangements of a photo's objects, so that a few photos also teach other poses, sizes and crowds."""

import math
from dataclasses import replace

import cv2
import numpy as np

from ssd_deploy.runtime.counting.tiling import cut
from ssd_deploy.training.photos import inside, objects_within
from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.scene import Scene
from ssd_deploy.training.scenes.specimens import oval_mask

MOST_GROWTH = 0.8  # the logarithm of how much larger a warp makes things at one edge than at the other
EDGE_SLACK = 4  # pixels of an exemplar that a turn may cut off
NEAREST, FARTHEST = 0.6, 0.95  # box sides between a pasted copy and its neighbour
MOST_COPIES, TRIES = 22, 20
LEAST_COPIED_SIDE = 6


def warped(dice: Dice, scene: Scene) -> Scene:
    """Enlarged towards one corner and shrunk towards the opposite one. Boxes stay exact: each axis bends alone."""
    size = np.array(scene.pixels.shape[1::-1])
    growth = dice.uniform(0.1, MOST_GROWTH) * np.array([dice.among(-1, 1), dice.among(-1, 1)])
    x, y = (
        side * np.log1p((np.arange(side) + 0.5) / side * np.expm1(rate)) / rate - 0.5
        for side, rate in zip(size, growth, strict=True)
    )
    sources = np.meshgrid(x.astype(np.float32), y.astype(np.float32))
    pixels = cv2.remap(scene.pixels, sources[0], sources[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return scene.moved(pixels, lambda points: size * np.expm1(points / size * growth) / np.expm1(growth))


def turned(scene: Scene, degrees: float) -> Scene:
    """About its middle, with black corners. A scene that would lose all its exemplars stays as it is."""
    size = scene.pixels.shape[1::-1]
    matrix = cv2.getRotationMatrix2D(((size[0] - 1) / 2, (size[1] - 1) / 2), degrees, 1)
    rotation, middle = matrix[:, :2], np.divide(size, 2)

    def move(points: np.ndarray) -> np.ndarray:
        return (points - middle) @ rotation.T + middle

    def move_boxes(boxes: np.ndarray) -> np.ndarray:
        """Each object is taken for the ellipse within its box. The box around its turned corners would be loose."""
        centres = move((boxes[:, :2] + boxes[:, 2:]) / 2)
        halves = np.sqrt(np.square(boxes[:, 2:] - boxes[:, :2]) @ np.square(rotation).T) / 2
        return np.hstack([centres - halves, centres + halves])

    window, things, boxes = np.array([0, 0, *size]), move(scene.things), move_boxes(scene.boxes)
    whole = inside(boxes[:, :2] + EDGE_SLACK, window) & inside(boxes[:, 2:] - EDGE_SLACK, window)
    if len(boxes) and not whole.any():
        return scene
    points, extents = objects_within(move(scene.points), move_boxes(scene.extents), window)
    return Scene(
        pixels=cv2.warpAffine(scene.pixels, matrix, size),
        points=points,
        extents=extents,
        boxes=boxes[whole].clip(0, np.tile(size, 2)),
        things=things[inside(things, window)],
        kinds=scene.kinds[inside(things, window)],
    )


def crowded(dice: Dice, scene: Scene) -> Scene:
    """With up to as many objects again: oval copies of its exemplars, pasted so that they overlap the others."""
    boxes = np.rint(scene.boxes).astype(int)
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).min(1) >= LEAST_COPIED_SIDE]
    if not len(boxes) or not len(scene.points):
        return scene
    pixels, points, extents = scene.pixels.copy(), scene.points, scene.extents
    for _ in range(dice.randint(1, min(len(points) + 2, MOST_COPIES))):
        left, top, right, bottom = dice.choice(list(boxes))
        copy = scene.pixels[top:bottom, left:right][:: dice.among(1, -1), :: dice.among(1, -1)]
        sides = np.array(copy.shape[1::-1])
        if (corner := _beside_one(dice, points, sides, pixels.shape[1::-1])) is not None:
            box = (*corner, *(corner + sides))
            window, alpha = cut(pixels, box), oval_mask(*sides)[..., None]
            window[:] = window * (1 - alpha) + copy * alpha
            points, extents = np.vstack([points, corner + sides / 2]), np.vstack([extents, box])
    return replace(scene, pixels=pixels, points=points, extents=extents)


def _beside_one(dice: Dice, points: np.ndarray, sides: np.ndarray, size: tuple[int, ...]) -> np.ndarray | None:
    """The top left corner of a box that lies in the image, near one of the points and on none."""
    for _ in range(TRIES):
        angle = dice.uniform(0, 2 * math.pi)
        step = np.array([math.cos(angle), math.sin(angle)]) * sides * dice.uniform(NEAREST, FARTHEST)
        corner = np.rint(points[dice.randrange(len(points))] + step - sides / 2).astype(int)
        clearance = np.linalg.norm((points - corner - sides / 2) / sides, axis=1).min()
        if clearance >= NEAREST and corner.min() >= 0 and (corner + sides <= size).all():
            return corner
    return None
