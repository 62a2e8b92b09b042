"""Training examples, in pairs of one class. The second may borrow the first's exemplars, and may hold none."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ssd_deploy.runtime.counting import scaling
from ssd_deploy.training.augment import Camera, drawn_boxes
from ssd_deploy.training.photos import Photos, Shot
from ssd_deploy.training.rearranging import crowded, turned, warped
from ssd_deploy.training.scenes.compose import compose
from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.materials import Materials
from ssd_deploy.training.scenes.scene import Scene
from ssd_deploy.training.scenes.species import SPECIMEN, invent

ABSENT_SHARE = 0.15  # of the pairs
BORROWED_SHARE = 0.3  # of the others
NEGATIVE_SHARE, WARPED_SHARE = 0.15, 0.4  # of the pairs of photos
CROWDED_SHARE, TURNED_SHARE = 0.5, 0.7  # likewise
SIZE_JITTER = 1.4
ONE_STRAY_SHARE, ALL_STRAY_SHARE = 0.06, 0.035  # of the scenes that have bare ground


@dataclass
class Example:
    scene: Scene
    boxes: np.ndarray  # [K, 4]: the exemplars drawn on it
    borrows: bool = False  # it is counted with the boxes of the example before it
    is_composed: bool = False


@dataclass
class Pairs:
    photos: Photos
    materials: Materials
    specialist: bool  # trained on photos alone, so it keeps their look and need not tell its class from strangers
    rearranges: bool  # photos are crowded and turned

    def pick_shots(self, dice: Dice) -> list[Shot]:
        return self.photos.pick_pair(dice, SIZE_JITTER)

    def from_photos(self, dice: Dice, shots: list[Shot], canvas: tuple[int, int], boxes: int) -> list[Example]:
        first, second = (self.photos.crop(dice, shot, canvas) for shot in shots)
        if self.photos.empty and dice.chance(
            len(self.photos.empty) / (len(self.photos.empty) + len(self.photos.classes_of))
        ):
            second = self.photos.crop_of_nothing(dice, shots[1].zoom, canvas)
        elif not self.specialist and dice.chance(ABSENT_SHARE):
            second = self._stranger(dice, canvas[0], label=shots[0].sample.label, family=SPECIMEN)
        if not self.specialist and dice.chance(WARPED_SHARE):
            first, second = warped(dice, first), warped(dice, second)
        if self.rearranges and dice.chance(CROWDED_SHARE):
            first, second = crowded(dice, first), crowded(dice, second)
        if self.rearranges and dice.chance(TURNED_SHARE):
            degrees = dice.uniform(0, 360)
            first, second = turned(first, degrees), turned(second, degrees)
        return self._examples(dice, first, second, boxes, real=True)

    def composed(self, dice: Dice, side: int, boxes: int, takes: int) -> list[Example]:
        """Two scenes, each shot `takes` times: turned, lit and boxed anew, which costs a fifth of composing it."""
        while True:
            species, size = invent(dice, self.materials), _object_size(dice, side)
            if len((first := compose(dice, self.materials, species, side, size)).boxes):
                break
        if dice.chance(ABSENT_SHARE):
            second = self._stranger(dice, side, family=species.family)
        else:
            second = compose(dice, self.materials, species, side, size * dice.log_uniform(0.7, 1.4))
        examples = [example for _ in range(takes) for example in self._examples(dice, first, second, boxes, real=False)]
        return [replace(example, is_composed=True) for example in examples]

    def _examples(self, dice: Dice, first: Scene, second: Scene, boxes: int, real: bool) -> list[Example]:
        size = scaling.object_size(first.boxes)
        # Both are turned and tinted alike, since one may lend its exemplars to the other.
        hue, scenes = 0.0, [first, second]
        if not self.specialist:
            for _ in range(dice.among(0, 0, 0, 1, 2, 3)):
                scenes = [scene.transposed().mirrored() for scene in scenes]  # a quarter turn
        if real and not self.specialist:
            # To the frozen backbone, a photo in other colours is another kind of photo.
            hue = dice.sometimes(0.5, 1)
            scenes = [scene.inverted() for scene in scenes] if dice.chance(NEGATIVE_SHARE) else scenes
        first, second = (self._varied(dice, scene, size, hue) for scene in scenes)
        lender = Example(first, drawn_boxes(dice, first, boxes))
        if not len(second.boxes) or dice.chance(BORROWED_SHARE):
            return [lender, Example(second, lender.boxes, borrows=True)]
        return [_with_strays(dice, lender), _with_strays(dice, Example(second, drawn_boxes(dice, second, boxes)))]

    def _varied(self, dice: Dice, scene: Scene, object_size: float, hue: float) -> Scene:
        camera = Camera.pick(dice, object_size, hue, gentle=self.specialist)
        scene = replace(scene, pixels=camera.shoot(dice, scene.pixels))
        return scene.mirrored() if dice.chance(0.5) else scene

    def _stranger(self, dice: Dice, side: int, label: str = "", family: str = "") -> Scene:
        """A scene full of other objects, in which the right count is 0."""
        if self.photos.sets and dice.chance(0.5 if label else 0.3):
            shot = self.pick_shots(dice)[0]
            if all(sample.label != label for sample in self.photos.classes_of[shot.sample.image]):
                return self.photos.crop(dice, shot, (side, side)).with_nothing_to_count()
        while (species := invent(dice, self.materials)).family == family:
            pass
        return compose(dice, self.materials, species, side, _object_size(dice, side), family).with_nothing_to_count()


def _with_strays(dice: Dice, example: Example) -> Example:
    """Sometimes one box lies on bare ground, and changes nothing. Sometimes all do, and the right count is 0."""
    scene, roll = example.scene, dice.random()
    strays = len(example.boxes) if roll < ALL_STRAY_SHARE else int(roll < ALL_STRAY_SHARE + ONE_STRAY_SHARE)
    if not strays or len(scene.bare) < strays:
        return example
    half = (example.boxes[:strays, 2:] - example.boxes[:strays, :2]) / 2
    boxes = np.vstack([np.hstack([scene.bare[:strays] - half, scene.bare[:strays] + half]), example.boxes[strays:]])
    boxes = boxes.clip(0, np.tile(scene.pixels.shape[1::-1], 2))
    return Example(scene.with_nothing_to_count() if strays == len(example.boxes) else scene, boxes)


def _object_size(dice: Dice, side: int) -> float:
    return float(np.clip(35 * math.exp(dice.gauss(0, 0.28)), 16, side / 3.5))
