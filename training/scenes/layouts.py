"""Where objects lie. A layout is rows of x, y, size and brightness, in the order in which they are painted."""

import math

import numpy as np

from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.species import Species

SMALLEST = 7  # pixels; the far end of a receding pile stops shrinking here
MOST_DARTS = 1500
# Of rows, a pile, a scatter, foam and clumps.
ODDS = {"panel": (6, 1, 2, 0, 0), "rod": (5, 0.5, 3, 0, 0), "tuft": (1, 0.3, 4, 0.7, 3)}


def any_layout(dice: Dice, species: Species, side: int, size: float) -> np.ndarray:
    # Sizes grow by the factor exp(perspective) from the top of the image to its bottom.
    perspective = dice.among(0, 0, 0, dice.uniform(0, 0.7), dice.uniform(0, 1.3), dice.uniform(1, 2.2))
    odds = ODDS.get(species.family, (1.7, 2.5, 3, 1, 1.8))
    (layout,) = dice.choices((_rows, _pile, _scatter, _foam, _clumps), odds)
    return _in_view(layout(dice, species, side, size, perspective), side)


def apart(dice: Dice, species: Species, side: int, size: float) -> np.ndarray:
    """A few objects, or many, that do not touch."""
    darts = _darts(dice, species, side, size, 0, dice.log_uniform(0.02, 1.2))
    return _thinned(darts, species.proportions.max() * dice.uniform(1.1, 1.7))


def bundle(dice: Dice, species: Species, side: int, size: float) -> np.ndarray:
    """Round ends packed like a honeycomb, some of them set back in the shade."""
    pitch = np.array([1, 0.87]) * dice.uniform(1, 1.25)
    places = _grid(dice, side, size, 0, pitch, stagger=0.5, wobble=dice.uniform(0.02, 0.12), angle=dice.gauss(0, 0.3))
    places[:, 2] *= _size_factors(dice, min(species.size_spread, 0.1), len(places))
    places[:, 3] = 1 - dice.uniform(0.1, 0.6) * dice.arrays.random(len(places)) ** 2
    return _in_view(places[dice.arrays.random(len(places)) >= dice.uniform(0, 0.15)], side)


def rotation(angle: float) -> np.ndarray:
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


def _rows(dice: Dice, species: Species, side: int, size: float, perspective: float) -> np.ndarray:
    gaps = dice.among(1.0, dice.uniform(1, 1.7)), dice.among(dice.uniform(0.5, 1), 1.0, dice.uniform(1, 1.9))
    if species.family == "rod":
        gaps = dice.uniform(1.03, 1.6), dice.log_uniform(1.15, 3.5)
    angle = (species.heading if species.spin < 0.5 else 0) + dice.gauss(0, dice.among(0, 0.06, 0.25))
    stagger, wobble = dice.among(0, 0, 0.5, dice.random()), dice.sometimes(0.6, 0.08)
    places = _grid(dice, side, size, perspective, species.proportions * gaps, stagger, wobble, angle)
    places[:, 2] *= _size_factors(dice, min(species.size_spread, 0.15), len(places))
    return places[dice.arrays.random(len(places)) >= dice.sometimes(0.5, 0.5)]


def _pile(dice: Dice, species: Species, side: int, size: float, perspective: float) -> np.ndarray:
    """Up to three packed layers, the lower ones in shadow."""
    flatten, layers = dice.among(1, 1, dice.uniform(0.5, 1)), []
    for shade in dice.among([1.0], [1.0], [0.65, 1.0], [0.8, 1.0], [0.45, 0.75, 1.0]):
        darts = _darts(dice, species, side, size, perspective, 5)
        layers.append(_far_first(_thinned(darts, dice.uniform(0.6, 1.0), flatten)) * [1, 1, 1, shade])
    return np.concatenate(layers)


def _scatter(dice: Dice, species: Species, side: int, size: float, perspective: float) -> np.ndarray:
    darts = _darts(dice, species, side, size, perspective, dice.log_uniform(0.03, 2))
    return _far_first(_thinned(darts, dice.uniform(0.55, 1.4)))


def _clumps(dice: Dice, species: Species, side: int, size: float, perspective: float) -> np.ndarray:
    """Small groups that touch and overlap, with open ground between them."""
    seeds = _darts(dice, species, side, size, perspective, dice.log_uniform(0.04, 0.25))
    places = seeds.repeat(dice.arrays.geometric(0.35, len(seeds)), axis=0)
    places[:, 2] = (places[:, 2] * _size_factors(dice, species.size_spread / 2, len(places))).clip(SMALLEST)
    places[:, :2] += dice.arrays.normal(0, 0.6, (len(places), 2)) * places[:, 2:3]
    return _thinned(places, dice.uniform(0.45, 0.8))


def _foam(dice: Dice, species: Species, side: int, size: float, perspective: float) -> np.ndarray:
    """Objects of many sizes, with the small ones in the gaps between the large."""
    darts = _darts(dice, species, side, size, 0, 12)
    darts[:, 2] = size * np.exp(np.linspace(1, 0, len(darts)) ** 4 * dice.uniform(1, 1.9) - 0.7)
    return _thinned(darts, dice.uniform(0.8, 1))


def _grid(
    dice: Dice,
    side: int,
    size: float,
    perspective: float,
    pitch: np.ndarray,
    stagger: float,
    wobble: float,
    angle: float,
) -> np.ndarray:
    """Rows that cover the image at any angle."""
    reach, rows = 0.75 * side, list[np.ndarray]()
    y, offset = -reach - dice.uniform(0, size), dice.random()
    while y < reach:
        here = float(_size_at(y + side / 2, side, size, perspective))
        columns = math.ceil(reach / (here * pitch[0]))
        x = (np.arange(-columns, columns + 1) + offset + stagger * (len(rows) % 2)) * here * pitch[0]
        rows.append(np.column_stack(np.broadcast_arrays(x, y, here, 1.0)))
        y += here * pitch[1]
    places = np.concatenate(rows)
    places[:, :2] += dice.arrays.normal(0, wobble, (len(places), 2)) * places[:, 2:3] * pitch
    places[:, :2] = places[:, :2] @ rotation(angle).T + side / 2
    return places


def _darts(dice: Dice, species: Species, side: int, size: float, perspective: float, crowding: float) -> np.ndarray:
    """Random places, `crowding` of them for each object's worth of area."""
    count = min(MOST_DARTS, 3 + round(crowding * (1 + perspective) * (side / size) ** 2))
    spots = dice.arrays.uniform(-0.3 * size, side + 0.3 * size, (count, 2))
    sizes = _size_at(spots[:, 1], side, size, perspective) * _size_factors(dice, species.size_spread, count)
    return np.column_stack([spots, sizes.clip(SMALLEST), dice.arrays.uniform(0.85, 1, count)])


def _thinned(places: np.ndarray, gap: float, flatten: float = 1) -> np.ndarray:
    """Keep each place that is `gap` object sizes from those kept before."""
    kept = []
    while len(places):
        kept.append(first := places[0])
        distances = np.hypot(places[:, 0] - first[0], (places[:, 1] - first[1]) / flatten)
        places = places[distances > gap * (places[:, 2] + first[2]) / 2]
    return np.array(kept)


def _size_factors(dice: Dice, spread: float, count: int) -> np.ndarray:
    return np.exp(spread * dice.arrays.standard_normal(count).clip(-2, 2))


def _size_at(y: np.ndarray | float, side: int, size: float, perspective: float) -> np.ndarray:
    return np.maximum(size * np.exp(perspective * (np.clip(y / side, 0, 1) - 0.5)), SMALLEST)


def _far_first(places: np.ndarray) -> np.ndarray:
    return places[np.argsort(places[:, 1])]


def _in_view(places: np.ndarray, side: int) -> np.ndarray:
    return places[(np.abs(places[:, :2] - side / 2) < (side + places[:, 2:3]) / 2).all(1)]
