"""Where objects lie. A layout is rows of x, y, size and brightness, in the order in which they are painted."""

import math

import numpy as np

from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.species import Species

SMALLEST = 7  # pixels; the far end of a receding pile stops shrinking here


def arrange(dice: Dice, species: Species, side: int, size: float) -> np.ndarray:
    # Sizes grow by the factor exp(perspective) from the top of the image to its bottom.
    perspective = dice.among(0, 0, dice.uniform(0, 0.7), dice.uniform(0, 1.3), dice.uniform(1, 2.4))
    odds = (6, 1, 2) if species.family == "panel" else (2, 3, 2.5)
    (layout,) = dice.choices((_rows, _pile, _scatter), odds)
    places = layout(dice, species, side, size, perspective)
    return places[(np.abs(places[:, :2] - side / 2) < (side + places[:, 2:3]) / 2).all(1)]


def _size_at(y: np.ndarray | float, side: int, size: float, perspective: float) -> np.ndarray:
    return np.maximum(size * np.exp(perspective * (np.clip(y / side, 0, 1) - 0.5)), SMALLEST)


def _rows(dice: Dice, species: Species, side: int, size: float, perspective: float) -> np.ndarray:
    gaps = dice.among(1.0, dice.uniform(1, 1.7)), dice.among(dice.uniform(0.5, 1), 1.0, dice.uniform(1, 1.9))
    pitch = species.proportions * gaps
    stagger, slant, wobble = (
        dice.among(0, 0, 0.5, dice.random()),
        dice.gauss(0, dice.among(0, 0.06, 0.25)),
        dice.sometimes(0.6, 0.08),
    )
    rows: list[np.ndarray] = []
    y = -side * 0.2 - dice.uniform(0, size)
    while y < side * 1.2:
        here = float(_size_at(y, side, size, perspective))
        reach = math.ceil(side / 2 / (here * pitch[0])) + 1
        x = (np.arange(-reach, reach + 1) + stagger * (len(rows) % 2)) * here * pitch[0]
        rows.append(np.column_stack([x + side / 2, y + slant * x, np.full_like(x, here), np.ones_like(x)]))
        y += here * pitch[1]
    places = np.concatenate(rows)
    places[:, :2] += dice.arrays.normal(0, wobble, (len(places), 2)) * places[:, 2:3]
    return places[dice.arrays.random(len(places)) >= dice.sometimes(0.45, 0.35)]


def _pile(dice: Dice, _: Species, side: int, size: float, perspective: float) -> np.ndarray:
    """Up to three packed layers, the lower ones in shadow."""
    shades = dice.among([1.0], [0.65, 1.0], [0.8, 1.0], [0.45, 0.75, 1.0])
    flatten = dice.among(1, 1, dice.uniform(0.5, 1))
    layers = [_spaced(dice, side, size, perspective, 5, dice.uniform(0.6, 1.0), flatten) for _ in shades]
    return np.concatenate([layer * [1, 1, 1, shade] for layer, shade in zip(layers, shades, strict=True)])


def _scatter(dice: Dice, _: Species, side: int, size: float, perspective: float) -> np.ndarray:
    return _spaced(dice, side, size, perspective, dice.log_uniform(0.03, 2), dice.uniform(0.55, 1.5), 1)


def _spaced(
    dice: Dice, side: int, size: float, perspective: float, crowding: float, gap: float, flatten: float
) -> np.ndarray:
    """Throw darts, and keep each that is `gap` object sizes from those kept before. Far objects come first."""
    darts = min(2000, 3 + round(crowding * (1 + perspective) * (side / size) ** 2))
    spots = dice.arrays.uniform(-0.03 * side, 1.03 * side, (darts, 2))
    places = np.column_stack(
        [spots, _size_at(spots[:, 1], side, size, perspective), dice.arrays.uniform(0.85, 1, darts)]
    )
    kept = []
    while len(places):
        kept.append(places[0])
        offsets = places - places[0]
        places = places[np.hypot(offsets[:, 0], offsets[:, 1] / flatten) > gap * places[0, 2]]
    return np.array(sorted(kept, key=lambda place: place[1]) if perspective else kept)
