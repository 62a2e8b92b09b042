"""Small pictures with a known count."""

import cv2
import numpy as np

RED, ORANGE, BLUE, WHITE = (200, 35, 45), (245, 145, 25), (45, 85, 205), (240, 240, 235)


def table(size=(384, 288), colour=(120, 125, 120), seed=0):
    grain = np.random.default_rng(seed).normal(0, 3, (size[1], size[0], 1))
    return (np.add(colour, grain)).clip(0, 255).astype(np.uint8)


def places(pixels, pitch, seed=0):
    """The cells of a grid, shaken and shuffled."""
    random = np.random.default_rng(seed)
    x, y = np.meshgrid(*(np.arange(pitch / 2, side - pitch / 2 + 1, pitch) for side in pixels.shape[1::-1]))
    grid = np.column_stack([x.ravel(), y.ravel()])
    return random.permutation(grid + random.uniform(-0.07, 0.07, grid.shape) * pitch)


def marbles(pixels, centres, radius, colour):
    """Paints them lit from the upper left, and returns their boxes."""
    for x, y in centres:
        for share in np.linspace(1, 0.2, 6):
            centre = np.array([x, y]) - 0.3 * radius * (1 - share)
            shade = np.multiply(colour, 1.15 - 0.45 * share).clip(0, 255).tolist()
            cv2.circle(pixels, (centre * 16).astype(int).tolist(), int(radius * share * 16), shade, -1, cv2.LINE_AA, 4)
    return np.hstack([np.subtract(centres, radius), np.add(centres, radius)])


def scattered(*kinds, size=(384, 288), seed=0):
    """Each kind is a number, a radius and a colour. Returns the picture, and then each kind's boxes."""
    pixels = table(size, seed=seed)
    free = iter(places(pixels, 3 * max(radius for _, radius, _ in kinds), seed))
    return pixels, *(marbles(pixels, [next(free) for _ in range(number)], *look) for number, *look in kinds)


def centres(boxes):
    return np.reshape(boxes, (-1, 2, 2)).mean(1)
