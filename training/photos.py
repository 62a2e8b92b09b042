"""Labelled photos as a source of training crops."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ssd_deploy.config import Config
from ssd_deploy.datasets import Sample
from ssd_deploy.images import load_image
from ssd_deploy.runtime.counting import scaling
from ssd_deploy.training.augment import SHOTS
from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.scene import Scene

KEPT_PHOTO_BYTES = 1 << 30  # for each loader process
COUNTED_FROM = 0.15  # the share of its box from which some of an object shows in a crop
SET_WEIGHT_POWER = 0.3  # a large set is drawn more often than a small one, but not in proportion


@dataclass
class Shot:
    """A sample, and how many times its size it is shown at, along x and y."""

    sample: Sample
    zoom: np.ndarray


class Photos:
    def __init__(self, sets: list[list[Sample]], config: Config, empty: Sequence[Path] = ()) -> None:
        """`empty` photos are labelled as holding none of the objects."""
        self.sets, self.config, self.empty = sets, config, empty
        self._kept: dict[Path, np.ndarray] = {}
        self._kept_bytes = 0

    @cached_property
    def samples(self) -> list[Sample]:
        return [sample for samples in self.sets for sample in samples]

    @cached_property
    def classes_of(self) -> dict[Path, list[Sample]]:
        by_image = defaultdict(list)
        for sample in self.samples:
            by_image[sample.image].append(sample)
        return by_image

    def pick_pair(self, dice: Dice, jitter: float) -> list[Shot]:
        """Two samples of one class, each within the factor `jitter` of the scale at which it would be counted."""
        (samples,) = dice.choices(self.sets, [len(samples) ** SET_WEIGHT_POWER for samples in self.sets])
        first = dice.choice(samples)
        shots = []
        for sample in (first, dice.choice([sample for sample in samples if sample.label == first.label])):
            zoom = scaling.rule_zoom(self.config, sample.exemplars(SHOTS, dice.randrange(999)))
            stretch = dice.log_uniform(1 / jitter, jitter) ** np.array([0.4, -0.4])
            shots.append(Shot(sample, zoom * stretch * dice.log_uniform(1 / jitter, jitter)))
        return shots

    def crop(self, dice: Dice, shot: Shot, size: tuple[int, int]) -> Scene:
        """A part of the zoomed photo that holds at least one exemplar."""
        sample = shot.sample
        anchor = dice.choice(list(sample.boxes if sample.chosen_exemplars else sample.exemplars(8, dice.kind())))
        view, window = _window(dice, sample.size, shot.zoom, size, anchor)
        points, extents = objects_within(sample.points, extents_of(sample), window)
        things = [(other.label, other.points[inside(other.points, window)]) for other in self.classes_of[sample.image]]
        scene = Scene(
            pixels=self.pixels(sample.image),
            points=points,
            extents=extents,
            boxes=_fair_exemplars(sample.boxes, anchor, window),
            things=np.concatenate([places for _, places in things]),
            kinds=np.concatenate([np.full(len(places), zlib.crc32(ascii(label).encode())) for label, places in things]),
        )
        return scene.moved(view.render(scene.pixels), view.to_canvas)

    def crop_of_nothing(self, dice: Dice, zoom: np.ndarray, size: tuple[int, int]) -> Scene:
        pixels = self.pixels(dice.choice(self.empty))
        photo = pixels.shape[1], pixels.shape[0]
        view, _ = _window(dice, photo, zoom, size, np.tile(dice.arrays.random(2) * photo, 2))
        return Scene(view.render(pixels), np.empty((0, 2)), np.empty((0, 4)), np.empty((0, 4)))

    def pixels(self, image: Path) -> np.ndarray:
        if (pixels := self._kept.get(image)) is None:
            pixels = load_image(image)
            if self._kept_bytes + pixels.nbytes < KEPT_PHOTO_BYTES:
                self._kept[image] = pixels
                self._kept_bytes += pixels.nbytes
        return pixels


def _window(
    dice: Dice, photo: tuple[int, int], zoom: np.ndarray, size: tuple[int, int], anchor: np.ndarray
) -> tuple[scaling.View, np.ndarray]:
    """A view of `size` that holds the box `anchor`, and the part of the photo that it shows."""
    span = np.minimum(np.ceil(size / zoom), photo).astype(int)
    corner = anchor[:2] - dice.arrays.random(2) * np.maximum(span - (anchor[2:] - anchor[:2]), 0)
    corner = np.rint(corner).clip(0, photo - span).astype(int)
    content = scaling.pair(np.clip(np.rint(span * zoom), 1, size))
    view = scaling.View(scaling.pair(span), content, size, corner=scaling.pair(corner), shrinks=zoom.max() < 1)
    return view, np.concatenate([corner, corner + span])


def extents_of(sample: Sample) -> np.ndarray:
    """[N, 4]: the box of each of the sample's points, or NaN. A box belongs to the point nearest its centre."""
    extents = np.full((len(sample.points), 4), np.nan)
    if len(sample.points) and not sample.chosen_exemplars:
        centres = (sample.boxes[:, :2] + sample.boxes[:, 2:]) / 2
        nearest = np.abs(centres[:, None] - sample.points).sum(2).argmin(1)
        extents[nearest] = sample.boxes
    return extents


def objects_within(points: np.ndarray, whole: np.ndarray, window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their points and boxes. An object that the window cuts is labelled by what shows of it, as in a scene."""
    shown = _clipped(whole, window)
    share = _areas(shown) / _areas(whole)
    kept = np.where(np.isnan(share), inside(points, window), share > COUNTED_FROM)
    points = np.where((share < 1)[:, None], (shown[:, :2] + shown[:, 2:]) / 2, points)
    return points[kept], shown[kept]


def _fair_exemplars(boxes: np.ndarray, anchor: np.ndarray, window: np.ndarray) -> np.ndarray:
    shown = _clipped(boxes, window)
    fair = (np.abs(boxes - shown).max(1) <= 1) & (_areas(shown) > np.median(_areas(boxes)) / 2)
    return shown[fair] if fair.any() else _clipped(anchor[None], window)


def _clipped(boxes: np.ndarray, window: np.ndarray) -> np.ndarray:
    return boxes.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)


def inside(points: np.ndarray, window: np.ndarray) -> np.ndarray:
    return np.all((points >= window[:2]) & (points <= window[2:]), axis=1)
