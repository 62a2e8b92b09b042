"""Paint one scene, and read its labels from what stays visible."""

import math

import cv2
import numpy as np

from ssd_deploy.training.scenes import grounds, layouts
from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.materials import Materials
from ssd_deploy.training.scenes.scene import Scene
from ssd_deploy.training.scenes.species import Look, Species, invent

MOST_OBJECTS = 700
COUNTED_FROM, EXEMPLAR_FROM = 0.08, 0.75  # the visible shares from which a person would count an object, or box it
CARELESS_SHARE, CARELESS_FROM = 0.15, 0.35  # in this share of the scenes, half-hidden objects are boxed too
EASY_SHARE = 0.14
BUNDLE_SHARE = 0.1  # of the scenes of round solids
FAINT_SHARE = 0.25  # of the scenes on bare ground have objects of nearly its colour
LEAST_CONTRAST = 7  # grey levels between an object and its ground; a person could not count fainter ones

Cast = list[tuple[np.ndarray, Species]]  # each object's row of a layout, and its species


def compose(dice: Dice, materials: Materials, species: Species, side: int, size: float, shunned: str = "") -> Scene:
    """`size` is the objects' typical side. No distractor is of the `shunned` family."""
    easy = dice.chance(EASY_SHARE)
    canvas, cluttered = _ground(dice, materials, species, side, size, easy)
    inside = grounds.add_plate(dice, canvas, size)
    _set_contrast(dice, canvas, inside, species, may_be_faint=not cluttered)
    if not easy and not cluttered:
        grounds.add_markings(dice, canvas, size, species.colour)
    bundled = not easy and species.family == "solid" and np.ptp(species.proportions) < 0.1 and dice.chance(BUNDLE_SHARE)
    layout = layouts.apart if easy else layouts.bundle if bundled else layouts.any_layout
    places = layout(dice, species, side, size)
    cast = [(place, species) for place in places[_on(inside, places)]]
    if bundled:
        _paint_shafts(dice, canvas, cast)
    # Beside an assortment, nobody could tell whether one more kind of thing is meant to count.
    for _ in range(0 if easy or species.is_assorted else dice.among(0, 0, 1, 1, 2)):
        if (other := invent(dice, materials)).family != shunned and species.is_plainly_unlike(other):
            cast = _with_distractors(dice, cast, other, inside, size)
    cast = cast[-MOST_OBJECTS:]

    owner = np.zeros((side, side), np.int32)
    shadow = 0 if species.opacity < 1 else dice.sometimes(0.6, 0.7)
    looks = [dice.choice(kind.looks) for _, kind in cast]
    areas = [_paint(dice, canvas, owner, i + 1, looks[i], *member, shadow) for i, member in enumerate(cast)]
    wanted = np.array([kind is species for _, kind in cast], bool)
    light = 1 + dice.sometimes(0.6, 0.2) * dice.clouds(side, 3)
    if species.grain:
        is_object = np.append(False, wanted)[owner, None]
        light *= 1 + species.grain * is_object * dice.clouds(side, round(side / dice.uniform(2, 6)))
    canvas *= light

    visible, centres, extents = _visible_parts(owner, len(cast))
    counted = (visible > COUNTED_FROM * np.array(areas)) & (visible >= 8)
    clear = counted & (visible > EXEMPLAR_FROM * np.array(areas))
    boxed = counted & (visible > CARELESS_FROM * np.array(areas)) if dice.chance(CARELESS_SHARE) else clear
    fair = wanted & (boxed if (wanted & boxed).sum() >= 3 else counted)
    return Scene(
        pixels=canvas.clip(0, 255).astype(np.uint8),
        points=centres[wanted & counted],
        extents=extents[wanted & counted],
        boxes=extents[fair],
        things=centres[clear],
        kinds=np.array([look.kind for look in looks], int)[clear],
        bare=np.empty((0, 2)) if cluttered else _bare_places(dice, owner, size),
    )


def _ground(
    dice: Dice, materials: Materials, species: Species, side: int, size: float, easy: bool
) -> tuple[np.ndarray, bool]:
    """The ground, and whether it shows things of its own."""
    if easy:
        return grounds.plain(dice, side), False
    odds = (4, 1, 1, 4) if species.family == "tuft" else (2.2, 2, 4, 1.8)
    (name,) = dice.choices(("clutter", "close up", "plain", "rough"), odds)
    if name == "clutter":
        return grounds.clutter(dice, materials, side, size), True
    if name == "close up":
        return grounds.close_up(dice, materials, side), True
    ground = grounds.plain(dice, side) if name == "plain" else grounds.rough(dice, side, size, species.colour)
    return ground, False


def _set_contrast(dice: Dice, canvas: np.ndarray, inside: np.ndarray, species: Species, may_be_faint: bool) -> None:
    ground, grain = (values.ravel() for values in cv2.meanStdDev(canvas, mask=inside.astype(np.uint8)))
    least = (LEAST_CONTRAST + grain.mean() / 2) / species.opacity
    too_faint = np.abs(ground - species.colour).max() < least
    if too_faint or (may_be_faint and dice.chance(FAINT_SHARE)):
        away = dice.arrays.normal(dice.among(-1, 1), 0.5, 3)
        away *= least * dice.uniform(1, 3) / np.abs(away).max()
        away *= 1 if 0 < (species.colour + away).mean() < 250 else -1
        canvas += (species.colour + away - ground).astype(np.float32)


def _with_distractors(dice: Dice, cast: Cast, other: Species, inside: np.ndarray, size: float) -> Cast:
    """Objects of another species take the places of some, or lie around and under them."""
    if dice.chance(0.35):
        share = dice.uniform(0.1, 0.6)
        return [(place, other if dice.chance(share) else kind) for place, kind in cast]
    extra = layouts.any_layout(dice, other, len(inside), max(16, size * dice.log_uniform(0.6, 2.5)))
    extra = extra[~_on(inside, extra)] if dice.chance(0.5) else dice.arrays.permutation(extra)[:5]
    return [(place, other) for place in extra] + cast


def _on(mask: np.ndarray, places: np.ndarray) -> np.ndarray:
    x, y = places[:, :2].astype(int).clip(0, len(mask) - 1).T
    return mask[y, x]


def _paint_shafts(dice: Dice, canvas: np.ndarray, cast: Cast) -> None:
    """The bars or logs whose ends the objects are. They fill the gaps between the ends."""
    recession = dice.arrays.normal(0, dice.among(0.3, 1.5, 3), 2)
    for (x, y, size, _), species in cast:
        far = np.array([x, y]) + recession * size
        colour = (species.colour * dice.uniform(0.05, 0.55)).tolist()
        cv2.line(canvas, (round(x), round(y)), far.round().astype(int).tolist(), colour, max(1, round(size)))


def _paint(
    dice: Dice,
    canvas: np.ndarray,
    owner: np.ndarray,
    number: int,
    look: Look,
    place: np.ndarray,
    species: Species,
    shadow: float,
) -> float:
    """Returns the area that the object would cover with nothing in front of it."""
    scale, stretch = place[2] / look.unit, math.exp(dice.gauss(0, species.stretch))
    matrix = layouts.rotation(species.heading + dice.uniform(-species.spin, species.spin)) * scale
    matrix *= [stretch, 1 / stretch]
    if look.sides is not None:
        _lay(canvas, owner, 0, look.sides, matrix, place, species.opacity, shadow)
    _lay(canvas, owner, number, look.pixels, matrix, place, species.opacity, shadow * (look.sides is None))
    return max(1.0, look.area * scale**2)


def _lay(
    canvas: np.ndarray,
    owner: np.ndarray,
    number: int,
    picture: np.ndarray,
    matrix: np.ndarray,
    place: np.ndarray,
    opacity: float,
    shadow: float,
) -> None:
    """`matrix` takes the picture's pixels to the canvas's, about its centre."""
    centre, size, brightness = place[:2], place[2], np.float32(place[3])
    while cv2.determinant(matrix) < 0.3 and min(picture.shape[:2]) >= 4:
        picture, matrix = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 2 * matrix
    half = np.array(picture.shape[1::-1]) / 2
    reach = np.abs(matrix) @ half + size / 5
    (left, top), (right, bottom) = np.array([centre - reach, centre + reach + 1]).clip(0, len(canvas)).astype(int)
    if min(right - left, bottom - top) > 1:
        shift = centre - (left, top) - matrix @ half
        warped = cv2.warpAffine(picture, np.column_stack([matrix, shift]), (right - left, bottom - top))
        alpha = warped[..., 3] * np.float32(opacity / 255)
        window = canvas[top:bottom, left:right]
        if shadow:
            blur = int(size / 5) + 2
            cast = cv2.blur(alpha, (blur, blur), anchor=(blur // 2, blur - 1), borderType=cv2.BORDER_CONSTANT)
            window *= _thrice(1 - shadow * cast)
        window += (cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB) * brightness - window) * _thrice(alpha)
        owner[top:bottom, left:right][warped[..., 3] > 127] = number


def _thrice(plane: np.ndarray) -> np.ndarray:
    """[H, W] -> [H, W, 3]. NumPy is several times slower at broadcasting over so short an axis."""
    return cv2.cvtColor(plane, cv2.COLOR_GRAY2RGB)


def _visible_parts(owner: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The area, centre and box of what shows of each object. `owner` numbers them from 1."""
    y, x = np.nonzero(owner)
    index = owner[y, x] - 1
    areas = np.bincount(index, minlength=count)
    centres = np.column_stack([np.bincount(index, axis + 0.5, count) for axis in (x, y)]) / areas.clip(1)[:, None]
    boxes = np.tile([len(owner), len(owner), 0, 0], (count, 1))
    for column, axis in enumerate((x, y)):
        np.minimum.at(boxes[:, column], index, axis)
        np.maximum.at(boxes[:, column + 2], index, axis + 1)
    return areas, centres, boxes.astype(float)


def _bare_places(dice: Dice, owner: np.ndarray, size: float) -> np.ndarray:
    half = min(round(0.7 * size), len(owner) // 2 - 1)
    tries = dice.arrays.integers(half, len(owner) - half, (12, 2))
    return tries[[not owner[y - half : y + half, x - half : x + half].any() for x, y in tries]].astype(float)
