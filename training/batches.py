"""Training batches. Each is a function of the seed, the step and the process, so a resumed run sees the same ones."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ssd_deploy.config import Config
from ssd_deploy.datasets import Sample
from ssd_deploy.images import load_image
from ssd_deploy.limits import SIDE_MULTIPLE
from ssd_deploy.runtime.counting import scaling
from ssd_deploy.training.augment import SHOTS, Camera, drawn_boxes, mirrored, transposed
from ssd_deploy.training.recipe import Recipe
from ssd_deploy.training.scenes.compose import Scene, compose
from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.materials import Materials
from ssd_deploy.training.scenes.species import invent

KEPT_PHOTO_BYTES = 1 << 28  # for each loader process
ABSENT_SHARE = 0.25  # of the pairs
BORROWED_SHARE = 0.2  # of the others


class Batch(NamedTuple):
    images: np.ndarray  # uint8 [B, H, W, 3]
    boxes: np.ndarray  # [B, K, 4]
    lenders: np.ndarray  # [B]: whose exemplars each image is counted with; mostly its own
    dots: np.ndarray  # [T, 2]
    dot_images: np.ndarray  # [T]


def _batch(scenes: list[Scene], boxes: list[np.ndarray], lenders: list[int]) -> Batch:
    return Batch(
        np.stack([scene.pixels for scene in scenes]),
        np.array(boxes, np.float32),
        np.array(lenders, np.int64),
        np.concatenate([scene.points for scene in scenes]).astype(np.float32),
        np.repeat(np.arange(len(scenes)), [len(scene.points) for scene in scenes]),
    )


@dataclass
class Batches:
    sets: list[list[Sample]]
    materials: Materials
    config: Config
    recipe: Recipe
    rank: int = 0
    processes: int = 1
    _photos: dict[Path, np.ndarray] = field(default_factory=dict)

    @property
    def steps_per_epoch(self) -> int:
        return max(1, math.ceil(sum(map(len, self.sets)) / self.recipe.batch_size))

    def __getitem__(self, step: int) -> Batch:
        dice = Dice(f"{self.recipe.seed}/{step}/{self.rank}")
        size = self.recipe.batch_size // self.processes
        return self._whole_photos(dice, step, size) if self.recipe.epochs else self._crops(dice, step, size)

    def _whole_photos(self, dice: Dice, step: int, size: int) -> Batch:
        """The paper's input: photos on one canvas, enlarged together by the smallest exemplars among them."""
        samples = [sample for samples in self.sets for sample in samples]
        epoch, position = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([self.recipe.seed, epoch]).permutation(len(samples))
        chosen = order.take(np.arange(size) + position * self.recipe.batch_size + self.rank * size, mode="wrap")
        scenes = []
        for sample in (samples[index] for index in chosen):
            if scaling.fits_paper_canvas(sample.size):
                scenes.append(Scene(self._photo(sample), sample.points, sample.exemplars(SHOTS, seed=epoch)))
            else:
                scenes.append(self._window(dice, sample, 1.0, scaling.PAPER_CANVAS))
        photos = [(scene.pixels.shape[1], scene.pixels.shape[0]) for scene in scenes]
        boxes = [np.resize(dice.arrays.permutation(scene.boxes), (SHOTS, 4)) for scene in scenes]
        fitted = [scaling.paper_view(photo).to_canvas(some) for photo, some in zip(photos, boxes, strict=True)]
        enlargement = max(scaling.dynamic_image_scale(some, most=2) for some in fitted)
        for i, (scene, photo) in enumerate(zip(scenes, photos, strict=True)):
            view = scaling.paper_view(photo, enlargement if self.config.dynamic_scale else 1)
            boxes[i] = view.to_canvas(boxes[i])
            scenes[i] = Scene(view.render(scene.pixels), view.to_canvas(scene.points), boxes[i])
        return _batch(scenes, boxes, list(range(size)))

    def _crops(self, dice: Dice, step: int, size: int) -> Batch:
        """Pairs of one class. The second may borrow the first's exemplars, and then may hold no such object."""
        side = self.recipe.crops[step % len(self.recipe.crops)]
        real = [self._pick_photos(dice) for _ in range(0, size, 2) if self.sets and dice.chance(self.recipe.real_share)]
        canvas = np.array([side, side])
        if self.recipe.real_share == 1 and real:
            # Padding would shift the norms' statistics away from those of a whole photo.
            smallest = np.min([np.multiply(sample.size, scale) for pair in real for sample, scale in pair], axis=0)
            canvas = np.clip(smallest // SIDE_MULTIPLE * SIDE_MULTIPLE, min(side, scaling.MIN_SHORT_SIDE), side)
        scenes, boxes, lenders = [], list[np.ndarray](), []
        for first in range(0, size, 2):
            photos = real.pop() if real else None
            # Training on photos alone makes a specialist, which need not tell its class from strangers.
            absent = self.recipe.real_share < 1 and dice.chance(ABSENT_SHARE)
            if photos:
                pair = [self._window(dice, sample, scale, scaling.pair(canvas)) for sample, scale in photos]
                if absent:
                    pair[1] = self._stranger(dice, side, label=photos[0][0].label)
            else:
                pair = self._composed_pair(dice, side, absent)
            for scene in pair:
                scene = self._varied(dice, scene, scaling.object_size(pair[0].boxes), real=bool(photos))
                scenes.append(scene)
                boxes.append(drawn_boxes(dice, scene) if len(scene.boxes) else boxes[first])
            lenders += [first, first if dice.chance(BORROWED_SHARE) or not len(pair[1].boxes) else first + 1]
        return _batch(scenes[:size], boxes[:size], lenders[:size])

    def _varied(self, dice: Dice, scene: Scene, object_size: float, real: bool) -> Scene:
        camera = Camera.pick(dice, object_size, gentle=real and self.recipe.real_share == 1)
        scene = Scene(camera.shoot(dice, scene.pixels), scene.points, scene.boxes)
        if scene.pixels.shape[0] == scene.pixels.shape[1] and not real and dice.chance(0.2):
            scene = transposed(scene)
        return mirrored(scene) if dice.chance(0.5) else scene

    def _composed_pair(self, dice: Dice, side: int, absent: bool) -> list[Scene]:
        while True:
            species, size = invent(dice, self.materials), _object_size(dice, side)
            lender = compose(dice, self.materials, species, side, size)
            if len(lender.boxes) and absent:
                return [lender, self._stranger(dice, side, family=species.family)]
            if len(lender.boxes):
                return [lender, compose(dice, self.materials, species, side, size * dice.log_uniform(0.7, 1.4))]

    def _stranger(self, dice: Dice, side: int, label: str = "", family: str = "") -> Scene:
        """A scene full of other objects, in which the right count is 0."""
        sample, scale = self._pick_photos(dice)[0] if self.sets and dice.chance(0.5 if label else 0.2) else (None, 1)
        if sample and all(s.label != label for samples in self.sets for s in samples if s.image == sample.image):
            scene = self._window(dice, sample, scale, (side, side))
        else:
            while (species := invent(dice, self.materials)).family == family:
                pass
            scene = compose(dice, self.materials, species, side, _object_size(dice, side), shunned=family)
        return Scene(scene.pixels, np.empty((0, 2)), np.empty((0, 4)))

    def _pick_photos(self, dice: Dice) -> list[tuple[Sample, float]]:
        """Two samples of one class, each with a scale near the one at which it would be counted."""
        (samples,) = dice.choices(self.sets, [len(samples) ** 0.5 for samples in self.sets])
        first = dice.choice(samples)
        second = dice.choice([sample for sample in samples if sample.label == first.label])
        return [
            (
                sample,
                scaling.rule_scale(self.config, sample.exemplars(SHOTS, dice.randrange(999)))
                * dice.log_uniform(0.85, 1.2),
            )
            for sample in (first, second)
        ]

    def _window(self, dice: Dice, sample: Sample, scale: float, size: tuple[int, int]) -> Scene:
        """A crop of the scaled photo that holds at least one exemplar."""
        photo, extent = self._photo(sample), np.array(size)
        anchor = (
            sample.exemplars(1, seed=dice.randrange(1 << 30))[0]
            if not sample.chosen_exemplars
            else dice.choice(list(sample.boxes))
        )
        span = np.minimum(np.ceil(extent / scale), sample.size).astype(int)
        corner = anchor[:2] - dice.arrays.random(2) * np.maximum(span - (anchor[2:] - anchor[:2]), 0)
        corner = np.rint(corner).clip(0, sample.size - span).astype(int)
        content = np.clip(np.rint(span * scale), 1, extent).astype(int)
        view = scaling.View(
            scaling.pair(span), scaling.pair(content), size, corner=scaling.pair(corner), shrinks=scale < 1
        )
        boxes = np.concatenate([anchor[None], sample.boxes])
        inside = boxes.clip(np.tile(corner, 2), np.tile(corner + span, 2))
        areas, typical = (inside[:, 2:] - inside[:, :2]).prod(1), np.median((boxes[:, 2:] - boxes[:, :2]).prod(1))
        fair = (np.abs(boxes - inside).max(1) <= 1) & (areas > typical / 2)
        return Scene(
            view.render(photo),
            view.to_canvas(sample.points[((sample.points >= corner) & (sample.points <= corner + span)).all(1)]),
            view.to_canvas(inside[1:][fair[1:]] if fair[1:].any() else inside[:1]),
        )

    def _photo(self, sample: Sample) -> np.ndarray:
        if (pixels := self._photos.get(sample.image)) is None:
            pixels = load_image(sample.image)
            if sum(kept.nbytes for kept in self._photos.values()) + pixels.nbytes < KEPT_PHOTO_BYTES:
                self._photos[sample.image] = pixels
        return pixels


def _object_size(dice: Dice, side: int) -> float:
    return float(np.clip(38 * math.exp(dice.gauss(0, 0.42)), 14, side / 3))


def single_threaded(_: int) -> None:
    """For loader processes, which already fill the cores."""
    cv2.setNumThreads(0)
