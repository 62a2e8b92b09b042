"""Training batches. Each is a function of the seed, the step and the process, so a resumed run sees the same ones."""

import math
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ssd_deploy.config import Config
from ssd_deploy.datasets import Sample
from ssd_deploy.limits import SIDE_MULTIPLE
from ssd_deploy.runtime.counting import scaling
from ssd_deploy.training.augment import SHOTS
from ssd_deploy.training.pairs import Example, Pairs
from ssd_deploy.training.photos import Photos, Shot, extents_of
from ssd_deploy.training.recipe import Recipe
from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.materials import Materials
from ssd_deploy.training.scenes.scene import Scene
from ssd_deploy.training.targets import centre_targets, sample_things


class Batch(NamedTuple):
    images: np.ndarray  # uint8 [B, H, W, 3]
    boxes: np.ndarray  # [B, K, 4]
    lenders: np.ndarray  # [B]: whose exemplars each image is counted with; mostly its own
    dots: np.ndarray  # [T, 2]
    dot_images: np.ndarray  # [T]
    extents: np.ndarray  # [T, 4]: each dot's box, or NaN
    closeness: np.ndarray  # [B, h, w]: 1 at an object's centre, falling to 0 at its edge
    owners: np.ndarray  # [B, h, w]: the dot that each cell is close to, or -1
    things: np.ndarray  # [B, U, 2]: places whose appearance is compared
    kinds: np.ndarray  # [B, U]: equal where they should look alike; see `targets.sample_things`


@dataclass
class Batches:
    sets: list[list[Sample]]
    materials: Materials
    config: Config
    recipe: Recipe
    rank: int = 0
    processes: int = 1
    empty_photos: Sequence[Path] = ()
    may_rearrange: bool = True

    def __post_init__(self) -> None:
        self.photos = Photos(self.sets, self.config, self.empty_photos)
        specialist = self.recipe.real_share == 1 and bool(self.sets)
        # A specialist has no scenes to show it crowds and other poses.
        self.pairs = Pairs(self.photos, self.materials, specialist, rearranges=specialist and self.may_rearrange)

    @property
    def steps_per_epoch(self) -> int:
        return max(1, math.ceil(len(self.photos.samples) / self.recipe.batch_size))

    def __getitem__(self, step: int) -> Batch:
        dice = self._dice(step)
        return _batch(dice, self.examples(step, dice))

    def examples(self, step: int, dice: Dice | None = None) -> list[Example]:
        make = self._whole_photos if self.recipe.epochs else self._crops
        return make(dice or self._dice(step), step, self.recipe.batch_size // self.processes)

    def _dice(self, step: int) -> Dice:
        return Dice(f"{self.recipe.seed}/{step}/{self.rank}")

    def _crops(self, dice: Dice, step: int, size: int) -> list[Example]:
        side, pairs = self.recipe.crops[step % len(self.recipe.crops)], math.ceil(size / 2)
        boxes = self.recipe.shots[step % len(self.recipe.shots)]
        real = [self.pairs.pick_shots(dice) for _ in range(pairs) if self.sets and dice.chance(self.recipe.real_share)]
        canvas = _unpadded_canvas(real, side) if self.pairs.specialist else (side, side)
        from_photos = [example for shots in real for example in self.pairs.from_photos(dice, shots, canvas, boxes)]
        takes = self.recipe.takes
        composed = [
            example
            for _ in range(0, pairs - len(real), takes)
            for example in self.pairs.composed(dice, side, boxes, takes)
        ]
        return (from_photos + composed)[:size]

    def _whole_photos(self, dice: Dice, step: int, size: int) -> list[Example]:
        """The paper's input: photos on one canvas, enlarged together by the smallest exemplars among them."""
        epoch, position = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([self.recipe.seed, epoch]).permutation(len(self.photos.samples))
        chosen = order.take(np.arange(size) + position * self.recipe.batch_size + self.rank * size, mode="wrap")
        scenes = [self._paper_scene(dice, self.photos.samples[index], epoch) for index in chosen]
        sizes = [(scene.pixels.shape[1], scene.pixels.shape[0]) for scene in scenes]
        enlargement = max(
            scaling.dynamic_image_scale(scaling.paper_view(photo).to_canvas(scene.boxes), most=2)
            for photo, scene in zip(sizes, scenes, strict=True)
        )
        examples = []
        for photo, scene in zip(sizes, scenes, strict=True):
            view = scaling.paper_view(photo, enlargement if self.config.dynamic_scale else 1)
            scene = scene.moved(view.render(scene.pixels), view.to_canvas)
            examples.append(Example(scene, scene.boxes))
        return examples

    def _paper_scene(self, dice: Dice, sample: Sample, epoch: int) -> Scene:
        """Its `boxes` are the exemplars."""
        if scaling.fits_paper_canvas(sample.size):
            scene = Scene(
                self.photos.pixels(sample.image), sample.points, extents_of(sample), sample.exemplars(SHOTS, epoch)
            )
        else:
            scene = self.photos.crop(dice, Shot(sample, np.ones(2)), scaling.PAPER_CANVAS)
        scene.boxes = np.resize(dice.arrays.permutation(scene.boxes), (SHOTS, 4))
        return scene


def _unpadded_canvas(pairs: list[list[Shot]], side: int) -> tuple[int, int]:
    """One that every photo fills. Padding would shift the norms' statistics away from those of a whole photo."""
    smallest = np.min([shot.sample.size * shot.zoom for pair in pairs for shot in pair], axis=0)
    return scaling.pair(np.clip(smallest // SIDE_MULTIPLE * SIDE_MULTIPLE, min(side, scaling.MIN_SHORT_SIDE), side))


def _batch(dice: Dice, examples: list[Example]) -> Batch:
    scenes = [example.scene for example in examples]
    lenders = [index - example.borrows for index, example in enumerate(examples)]
    closeness, owners = centre_targets(scenes, [scaling.object_size(examples[lender].boxes) for lender in lenders])
    things, kinds = zip(*(sample_things(dice, scene) for scene in scenes), strict=True)
    return Batch(
        images=np.stack([scene.pixels for scene in scenes]),
        boxes=np.array([example.boxes for example in examples], np.float32),
        lenders=np.array(lenders, np.int64),
        dots=np.concatenate([scene.points for scene in scenes]).astype(np.float32),
        dot_images=np.repeat(np.arange(len(scenes)), [len(scene.points) for scene in scenes]),
        extents=np.concatenate([scene.extents for scene in scenes]).astype(np.float32),
        closeness=closeness,
        owners=owners,
        things=np.array(things, np.float32),
        kinds=np.array(kinds, np.int64),
    )


def start_worker(_: int) -> None:
    """For loader processes, which already fill the cores."""
    cv2.setNumThreads(0)
    # A scheduler signals the whole process group. A worker that died of it would end the run before its save.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
