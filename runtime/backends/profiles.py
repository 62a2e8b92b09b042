"""The shapes that an engine takes: the largest that the tiler sends and that fit a given amount of memory."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from ssd_deploy.config import PRESETS, Config
from ssd_deploy.errors import InputError
from ssd_deploy.limits import MAX_EXEMPLARS, MAX_PASS_PIXELS, PASS_SIZES, SIDE_MULTIPLE, TILE_SIDE, USUAL_MAPS

Profile = dict[str, list[list[int]]]  # input name -> its least, usual and largest shape
Size = tuple[int, int]  # height, width

LEAST_MAX_SIDE = 384  # that a user may ask for
LEAST_SIDE = 256  # two overlaps of a tile, and as much again
SMALL_SIZE = (768, 768)
PROBE_SIZE = (256, 256)
# Scratch for each pixel and exemplar. TensorRT-RTX 1.4 reports 58 to 95 for `compact` in fp16, up to 3 megapixels.
BYTES_PER_PIXEL = 110


class Bound(NamedTuple):
    """The shape of a pass, or the largest of a profile."""

    height: int
    width: int
    classes: int
    shots: int

    @classmethod
    def of(cls, profile: Profile) -> "Bound":
        (_, height, width, _), (classes, shots) = profile["image"][2], profile["groups"][2]
        return cls(height, width, classes, shots)

    def holds(self, other: "Bound") -> bool:
        return all(theirs <= ours for theirs, ours in zip(other, self, strict=True))

    def within(self, sizes: Sequence[Size]) -> "Bound":
        """Cut down to the one of these sizes that keeps the most of it."""
        height, width = max(((min(self.height, h), min(self.width, w)) for h, w in sizes), key=math.prod)
        return self._replace(height=height, width=width)

    def __str__(self) -> str:
        classes = f"{self.classes} classes of " if self.classes > 1 else ""
        return f"{self.height}x{self.width}, {classes}{self.shots} exemplars"


USUAL_PASS = Bound(384, 576, 1, 3)


def weight(config: Config, precision: str) -> float:
    """How many times the memory of `compact` in fp16 a pass is taken to need."""
    return config.exemplar_size / PRESETS["compact"].exemplar_size * (2 if precision == "fp32" else 1)


def scratch_bytes(bound: Bound) -> float:
    """For `compact` in fp16."""
    return BYTES_PER_PIXEL * math.prod(bound)


def plan_bounds(memory: float, max_size: Size | None = None) -> list[Bound]:
    """A pass runs in the first that holds it. `memory` is in the bytes of `scratch_bytes`; too little gives none."""
    if max_size and min(max_size) < LEAST_MAX_SIDE:
        raise InputError(f"--max-size must be at least {LEAST_MAX_SIDE}x{LEAST_MAX_SIDE}.")
    largest, *long_sizes = [(_floor(max_size[0]), _floor(max_size[1]))] if max_size else PASS_SIZES
    crowded_side = _floor(math.sqrt(MAX_PASS_PIXELS * USUAL_MAPS / MAX_EXEMPLARS))
    few = _shrunk(Bound(*largest, 1, USUAL_MAPS), memory)
    many = _shrunk(Bound(crowded_side, crowded_side, 1, MAX_EXEMPLARS).within([largest]), memory)
    if not (few and many):
        return []
    # TensorRT tunes a profile for one shape, so where the range is wide, small passes get their own.
    bounds = [few.within([SMALL_SIZE]), few, many] if min(few.height, few.width) > TILE_SIDE else [few, many]
    several = many._replace(classes=MAX_EXEMPLARS // USUAL_MAPS, shots=USUAL_MAPS)
    if several.holds(USUAL_PASS):
        bounds.append(several)
    long = [Bound(*size, 1, USUAL_MAPS) for size in long_sizes]
    return bounds + [bound for bound in long if scratch_bytes(bound) <= memory]


def _shrunk(bound: Bound, memory: float) -> Bound | None:
    for side in range(max(bound.height, bound.width), LEAST_SIDE - 1, -SIDE_MULTIPLE):
        if scratch_bytes(smaller := bound.within([(side, side)])) <= memory:
            return smaller
    return None


def make_profiles(config: Config, bounds: Sequence[Bound]) -> list[Profile]:
    profiles = []
    for index, bound in enumerate(bounds):
        is_for_large_passes = index > 0 and bound.height * bound.width > math.prod(SMALL_SIZE)
        usual = bound.within([(TILE_SIDE, TILE_SIDE) if is_for_large_passes else USUAL_PASS[:2]])
        # Memory follows the number of rows as well as the groups, so the rows are bounded too.
        rows = bound.classes * bound.shots
        profiles.append(
            {
                "image": [[1, *size, 3] for size in ((SIDE_MULTIPLE, SIDE_MULTIPLE), usual[:2], bound[:2])],
                "boxes": [[1, count, 4] for count in (1, USUAL_PASS.shots, rows)],
                "exemplars": [[count, config.exemplar_size] for count in (1, 1, rows)],
                "groups": [[1, 1], [1, USUAL_PASS.shots], [bound.classes, bound.shots]],
            }
        )
    return profiles


def least_shapes(bounds: Sequence[Bound]) -> list[Bound]:
    """For each profile, a cheap pass that runs in it and in no earlier one."""
    shapes = []
    for index, bound in enumerate(bounds):
        earlier = bounds[:index]
        heights = [PROBE_SIZE[0], *(other.height + SIDE_MULTIPLE for other in earlier)]
        widths = [PROBE_SIZE[1], *(other.width + SIDE_MULTIPLE for other in earlier)]
        tried = (bound.within([size]) for size in sorted(product(heights, widths), key=math.prod))
        shapes.append(next(shape for shape in tried if not any(other.holds(shape) for other in earlier)))
    return shapes


def _floor(side: float) -> int:
    return int(side // SIDE_MULTIPLE) * SIDE_MULTIPLE
