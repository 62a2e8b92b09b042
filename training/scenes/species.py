"""Kinds of object to count: a few RGBA looks, and how much the individuals differ."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.materials import Materials
from ssd_deploy.training.scenes.shapes import Design, Panel, Rod, Solid, Tuft, sides_of

LOOKS = 8
DESIGNS: dict[str, type[Design]] = {"solid": Solid, "panel": Panel, "tuft": Tuft, "rod": Rod}
DESIGN_ODDS = (10, 3, 4, 1.7)
SPECIMEN = "specimen"  # the family of the objects from labelled photos
SPECIMEN_SHARE, CUTOUT_SHARE = 0.15, 0.28  # the second is of the others
ASSORTED_SHARE = 0.22  # of the solids and panels have a design and a size for each look, as mixed sweets do
VARIED_SHARE = 0.3  # of the others differ a little in every trait, as living things do; of tufts, twice as many
DEEP_SHARES = {"solid": 0.12, "panel": 0.5}  # these also show their sides, as tins and cartons do
SIZE_SPREADS = {  # deviations of the logarithm; cut-outs vary as solids do
    "solid": (0.02, 0.06, 0.12, 0.25, 0.4, 0.55),
    "tuft": (0.12, 0.25, 0.4, 0.55, 0.7),
    "panel": (0.02, 0.06, 0.12),
    "rod": (0.02, 0.06, 0.12),
}
UNLIKE_COLOUR, UNLIKE_ASPECT = 70, 1.7  # grey levels in some channel, and a factor
SIZED_SHARE = 0.12  # of the drawn species also come in a second, smaller size


@dataclass
class Look:
    pixels: np.ndarray  # uint8 RGBA
    kind: int  # equal for the looks that a person would sort into one heap
    unit: float  # the pixels of this picture that make one object size
    sides: np.ndarray | None = None  # RGBA, painted behind it; they are no objects, and its box leaves them out

    @cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.pixels[..., 3] > 127))


@dataclass
class Species:
    family: str  # two species of one family may be too alike to tell apart
    looks: list[Look]
    heading: float = 0
    spin: float = 0  # the most that an individual turns from the heading, in radians
    size_spread: float = 0
    stretch: float = 0
    opacity: float = 1
    grain: float = 0  # of a texture that is as fine on a large individual as on a small one, as leaves are
    is_assorted: bool = False

    @property
    def proportions(self) -> np.ndarray:
        """The width and height of an individual of size 1, before it is turned to the heading."""
        sides = np.mean([np.divide(look.pixels.shape[1::-1], look.unit) for look in self.looks], axis=0)
        return sides if self.spin < 0.5 else np.full(2, math.sqrt(sides.prod()))

    @cached_property
    def colour(self) -> np.ndarray:
        pixels = self.looks[0].pixels
        return np.array(cv2.mean(pixels, pixels[..., 3])[:3], np.float32)

    @cached_property
    def slenderness(self) -> float:
        """Length over breadth, however an individual lies."""
        sides = cv2.minAreaRect(cv2.findNonZero(self.looks[0].pixels[..., 3]))[1]
        return (max(sides) + 1) / (min(sides) + 1)

    def is_plainly_unlike(self, other: "Species") -> bool:
        """Whether anyone who was shown this kind would leave the other out, as price tags beside packets."""
        if other.family != self.family and {self.family, other.family} != {"solid", SPECIMEN}:
            return True
        if self.family not in (*DESIGNS, SPECIMEN) or other.is_assorted:
            return False
        other_colour = np.abs(self.colour - other.colour).max() > UNLIKE_COLOUR
        other_shape = abs(math.log(self.slenderness / other.slenderness)) > math.log(UNLIKE_ASPECT)
        return bool(other_colour and other_shape)


def invent(dice: Dice, materials: Materials) -> Species:
    spin, heading = dice.among(0, 0.1, 0.4, math.pi, math.pi), dice.sometimes(0.2, 2 * math.pi)
    is_assorted = False
    if materials.specimens and dice.chance(SPECIMEN_SHARE):
        cutouts, kind = dice.choices(dice.choice(materials.specimens), k=LOOKS), dice.kind()
        family, looks = SPECIMEN, [Look(cutout, kind, _size(cutout)) for cutout in cutouts]
    elif materials.families and dice.chance(CUTOUT_SHARE):
        (index,) = dice.choices(range(len(materials.families)), [len(f) ** 0.5 for f in materials.families])
        cutouts = dice.choices(materials.families[index], k=dice.among(1, 1, 1, 1, 4))
        family, looks = f"cutouts {index}", [Look(cutout, dice.kind(), _size(cutout)) for cutout in cutouts]
    else:
        (family,) = dice.choices(list(DESIGNS), DESIGN_ODDS)
        is_assorted = family in ("solid", "panel") and dice.chance(ASSORTED_SHARE)
        looks = _drawn(dice, materials, DESIGNS[family], spin, is_assorted)
        spin, heading = {
            "solid": (min(spin, 0.25), 0),
            "tuft": (0.3, 0),
            "panel": (dice.among(0, 0, 0.05, spin), dice.among(0, 0, 0, heading)),
            "rod": (dice.among(0, 0, 0.04, 0.15, math.pi), dice.among(0, math.pi / 2, dice.uniform(0, math.pi))),
        }[family]
    looks = _tinted(dice, looks)
    if dice.chance(DEEP_SHARES.get(family, 0)):
        depth, shade = dice.arrays.normal(0, 0.3, 2).clip(-0.6, 0.6), dice.uniform(0.45, 1.05)
        looks = [replace(look, sides=sides_of(look.pixels, depth * dice.uniform(0.6, 1.2), shade)) for look in looks]
    return Species(
        family,
        looks,
        heading,
        spin,
        size_spread=dice.choice(SIZE_SPREADS.get(family, SIZE_SPREADS["solid"])),
        stretch=dice.among(0, 0.05, 0.12),
        opacity=dice.uniform(0.25, 0.9) if family == "solid" and dice.chance(0.22) else 1,
        grain=dice.sometimes(0.7, 0.3) if family == "tuft" else dice.sometimes(0.15, 0.15),
        is_assorted=is_assorted,
    )


def _drawn(dice: Dice, materials: Materials, form: type[Design], spin: float, is_assorted: bool) -> list[Look]:
    """Individuals of one design, or of it and of look-alikes that differ in a trait or two."""
    designs = [form.pick(dice)]
    for _ in range(dice.among(0, 0, 0, 1, 1, 2, 3)):
        other = form.pick(dice)
        traits = {trait: getattr(other, trait) for trait in dice.sample(form.TELLING, dice.among(1, 2))}
        designs.append(replace(designs[0], **traits))
    variety = dice.sometimes(VARIED_SHARE * (2 if form is Tuft else 1), 0.7)
    sizes = [1.0] * len(designs)
    if is_assorted:
        designs, sizes = [form.pick(dice) for _ in range(LOOKS)], [dice.log_uniform(0.65, 1.3) for _ in range(LOOKS)]
        spin = dice.among(spin, math.pi)
    elif dice.chance(SIZED_SHARE):
        designs, sizes = [*designs, designs[0]], [*sizes, dice.log_uniform(0.45, 0.7)]
    kinds = [dice.kind() for _ in designs]
    pictures = [_varied(dice, designs[i % len(designs)], variety).draw(dice, materials, spin) for i in range(LOOKS)]
    unit = float(np.mean([_size(picture) for picture in pictures]))
    if form is Rod:  # counting scales a photo until its rods are two or three object sizes long
        unit = pictures[0].shape[1] / dice.uniform(1.6, 3)
    return [Look(picture, kinds[i % len(kinds)], unit / sizes[i % len(kinds)]) for i, picture in enumerate(pictures)]


def _varied(dice: Dice, design: Design, variety: float) -> Design:
    """Each trait that is a measure or a colour moves up to this share of the way to another design's."""
    other, changes = type(design).pick(dice), dict[str, Any]()
    for trait in fields(design):
        if trait.type in (float, np.ndarray) and trait.name not in design.SHARED:
            own = getattr(design, trait.name)
            changes[trait.name] = own + (getattr(other, trait.name) - own) * dice.uniform(0, variety)
    return replace(design, **changes)


def _tinted(dice: Dice, looks: list[Look]) -> list[Look]:
    """Individuals differ a little in colour. In a motley species each look has its own, and is a kind of its own."""
    motley = dice.chance(0.2)
    hue, tone = 0.5 if motley else dice.among(0, 0.01, 0.02, 0.04), dice.uniform(0, 0.25)
    tinted = []
    for look in (looks[i % len(looks)] for i in range(LOOKS)):
        saturation, value = (1 + dice.uniform(-tone - hue / 2, tone) for _ in range(2))
        pixels = recolour(look.pixels, dice.uniform(-hue, hue), saturation, value)
        tinted.append(Look(pixels, dice.kind() if motley else look.kind, look.unit))
    return tinted


def _size(picture: np.ndarray) -> float:
    return math.sqrt(picture.shape[0] * picture.shape[1])


def recolour(pixels: np.ndarray, hue_turns: float, saturation: float, value: float) -> np.ndarray:
    """uint8 RGB or RGBA."""
    ramp = np.arange(256)
    table = np.stack([(ramp + round(hue_turns * 256)) % 256, ramp * saturation, ramp * value], axis=-1)
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL)
    rgb = cv2.cvtColor(cv2.LUT(hsv, table.clip(0, 255).astype(np.uint8)[None]), cv2.COLOR_HSV2RGB_FULL)
    return np.dstack([rgb, pixels[..., 3]]) if pixels.shape[2] == 4 else rgb
