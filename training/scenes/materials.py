"""The cut-outs and backgrounds that the user names, and objects from the labelled photos. Any may be missing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ssd_deploy.datasets import Sample
from ssd_deploy.errors import InputError
from ssd_deploy.images import FORMATS, image_files, load_image
from ssd_deploy.training.scenes.dice import Dice
from ssd_deploy.training.scenes.specimens import Specimens, cut_specimens

CUTOUT_SIDE = 192
BACKGROUND_SIDE = 640


@dataclass
class Materials:
    families: list[list[np.ndarray]] = field(default_factory=list)  # RGBA cut-outs, by the folder they lie in
    backgrounds: list[np.ndarray] = field(default_factory=list)
    specimens: list[Specimens] = field(default_factory=list)

    @classmethod
    def load(
        cls, cutouts: Sequence[Path], backgrounds: Sequence[Path], sets: Sequence[list[Sample]] = ()
    ) -> "Materials":
        families: dict[Path, list[np.ndarray]] = {}
        for path in _images_in(cutouts):
            with Image.open(path, formats=FORMATS) as image:
                cutout = image.convert("RGBA")
            if not (extent := cutout.getbbox()):
                raise InputError(f"the cut-out {path} is wholly transparent.")
            families.setdefault(path.parent, []).append(_within(np.array(cutout.crop(extent)), CUTOUT_SIDE))
        with ThreadPoolExecutor() as pool:
            photos = pool.map(lambda path: _within(load_image(path), BACKGROUND_SIDE), _images_in(backgrounds))
            specimens = [group for groups in pool.map(cut_specimens, sets) for group in groups]
            return cls(list(families.values()), list(photos), specimens)

    def texture(self, dice: Dice, width: int, height: int, least_share: float = 0.05) -> np.ndarray:
        """A float RGB patch of a background, or coloured noise if there are none."""
        if not self.backgrounds:
            blend = (0.5 + 0.4 * dice.clouds(64, dice.among(2, 4, 9, 24))).clip(0, 1)
            return cv2.resize(dice.colour() * blend + dice.colour() * (1 - blend), (width, height))
        photo = dice.choice(self.backgrounds)
        rows, columns = np.ceil(np.multiply(photo.shape[:2], dice.log_uniform(least_share, 1))).astype(int)
        top, left = dice.randint(0, photo.shape[0] - rows), dice.randint(0, photo.shape[1] - columns)
        return cv2.resize(photo[top : top + rows, left : left + columns], (width, height)).astype(np.float32)

    def swatch(self, dice: Dice, choice: float, side: int) -> np.ndarray:
        """A float RGB square of a background. Those of one `choice`, in 0..1, lie near each other and look alike."""
        place = Dice(repr(choice))
        photo = place.choice(self.backgrounds)
        room = np.subtract(photo.shape[:2], side).clip(0)
        top, left = (place.arrays.random(2) * room + dice.arrays.normal(0, side / 4, 2)).clip(0, room).astype(int)
        patch = np.rot90(photo[top : top + side, left : left + side], dice.randrange(4))
        return cv2.resize(np.ascontiguousarray(patch), (side, side)).astype(np.float32)


def _images_in(folders: Sequence[Path]) -> list[Path]:
    paths = []
    for folder in folders:
        if not (found := image_files(folder) if folder.is_dir() else []):
            raise InputError(f"{folder} is not a folder of images.")
        paths += found
    return paths


def _within(pixels: np.ndarray, side: int) -> np.ndarray:
    scale = min(1, side / max(pixels.shape[:2]))
    size = max(2, round(pixels.shape[1] * scale)), max(2, round(pixels.shape[0] * scale))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
