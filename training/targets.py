"""What the locator is trained towards, made from a scene's labels."""

from collections.abc import Sequence

import numpy as np

from ssd_deploy.config import LOCATOR_STRIDE
from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.scene import Scene

SIGMAS_ACROSS = 6  # an object is this many standard deviations of its Gaussian wide
LEAST_SIGMA = 0.6  # cells
OWNED_FROM = 0.1  # closeness
THINGS, GROUND_THINGS = 24, 4  # places in each image whose appearance is compared
UNUSED, GROUND = -1, -2  # kinds


def centre_targets(scenes: Sequence[Scene], usual_sizes: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """Closeness to the nearest object's centre, and that object's number in the batch. Both are [B, h, w].

    An object with no box is taken to have its scene's usual size.
    """
    shape = len(scenes), *np.floor_divide(scenes[0].pixels.shape[:2], LOCATOR_STRIDE)
    closeness, owners, number = np.zeros(shape, np.float32), np.full(shape, -1), 0
    for image, (scene, usual) in enumerate(zip(scenes, usual_sizes, strict=True)):
        sides = np.nan_to_num(scene.extents[:, 2:] - scene.extents[:, :2], nan=usual)
        sigmas = np.maximum(sides / LOCATOR_STRIDE / SIGMAS_ACROSS, LEAST_SIGMA)
        for (x, y), (sigma_x, sigma_y) in zip(scene.points / LOCATOR_STRIDE, sigmas, strict=True):
            (rows, down), (columns, across) = _bell(y, sigma_y, shape[1]), _bell(x, sigma_x, shape[2])
            bell, so_far = np.outer(down, across), closeness[image, rows, columns]
            owners[image, rows, columns][bell > np.maximum(so_far, OWNED_FROM)] = number
            np.maximum(so_far, bell, out=so_far)
            number += 1
    return closeness, owners


def _bell(centre: float, sigma: float, cells: int) -> tuple[slice, np.ndarray]:
    """Along one axis: the cells that a Gaussian reaches, and its values there, of which the largest is 1."""
    centre = min(max(centre, 0), cells - 0.5)
    start, stop = max(0, int(centre - 3 * sigma)), min(cells, int(centre + 3 * sigma) + 1)
    values = np.exp(-0.5 * ((np.arange(start, stop) + 0.5 - centre) / sigma) ** 2)
    return slice(start, stop), values / values.max()


def sample_things(dice: Dice, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """`THINGS` places and their kinds: a little of the ground, then objects, with rare kinds favoured, then unused."""
    _, kind_index, frequency = np.unique(scene.kinds, return_inverse=True, return_counts=True)
    chosen = np.argsort(dice.arrays.random(len(scene.kinds)) * frequency[kind_index])
    bare = scene.bare[:GROUND_THINGS]
    places = np.vstack([bare, scene.things[chosen], np.zeros((THINGS, 2))])
    kinds = np.concatenate([np.full(len(bare), GROUND), scene.kinds[chosen], np.full(THINGS, UNUSED)])
    # A found object's point is never exactly its centre.
    return places[:THINGS] + dice.arrays.normal(0, 1.5, (THINGS, 2)), kinds[:THINGS]
