"""One image's labels -> checked samples, one for each class."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ssd_deploy.boxes import tidy_name
from ssd_deploy.datasets.folder import folded
from ssd_deploy.datasets.reading import Labels
from ssd_deploy.errors import InputError
from ssd_deploy.limits import MIN_BOX_SIDE

# Public sets have dots just past the edge. Within this share of the image's size they are moved onto it.
EDGE_SLACK = 0.05


@dataclass
class Sample:
    image: Path
    size: tuple[int, int]  # width, height
    label: str
    points: np.ndarray  # [N, 2]: every object of the class
    boxes: np.ndarray  # [M, 4]: the objects that may serve as exemplars
    chosen_exemplars: bool = False
    split: str | None = None
    name: str = ""  # unique in its data set: the file name, with more only where needed

    def exemplars(self, shots: int, seed: int = 0) -> np.ndarray:
        """The benchmark's own first boxes, or a repeatable draw that favours boxes of middling size."""
        if self.chosen_exemplars:
            return self.boxes[:shots]
        areas = (self.boxes[:, 2:] - self.boxes[:, :2]).prod(1)
        order = np.random.default_rng([seed, zlib.crc32(folded(self.image.stem).encode(errors="replace"))])
        low, high = np.quantile(areas, [0.25, 0.75])
        unusual = (areas < low * 0.999) | (areas > high * 1.001)
        return self.boxes[np.argsort(order.random(len(areas)) + unusual)[:shots]]


@dataclass
class EmptyPhoto:
    """A photo whose labels say that it holds no object of any class."""

    path: Path
    size: tuple[int, int]  # width, height
    split: str | None = None
    name: str = ""


def samples_of(labels: Labels, image: Path, image_size: tuple[int, int], spellings: dict[str, str]) -> list[Sample]:
    """`spellings` keeps the first spelling of each class, over the whole data set."""
    width, height = image_size
    size = np.array([width, height], float)
    where = f"{image.name} ({width}x{height}) in {labels.source.name}"
    if labels.size and min(labels.size) > 0 and np.abs(size - labels.size).max() > 1:
        raise InputError(
            f"{where} was labelled at {labels.size[0]:g}x{labels.size[1]:g}: it was resized or turned since."
        )

    def gathered(shapes: dict[str, list], label: str, corners: int) -> np.ndarray:
        rows = [row for name, some in shapes.items() if folded(name) == folded(label) for row in some]
        return np.array(rows, float).reshape(-1, corners, 2) * (size if labels.normalised else 1)

    samples = []
    for label in dict.fromkeys(
        spellings.setdefault(folded(name), tidy_name(name)) for name in (*labels.boxes, *labels.points)
    ):
        boxes, points = np.sort(gathered(labels.boxes, label, 2), axis=1), gathered(labels.points, label, 1)
        for shape in (boxes, points):
            inside = ((shape[:, -1] >= -EDGE_SLACK * size) & (shape[:, 0] <= (1 + EDGE_SLACK) * size)).all(1)
            inside &= np.isfinite(shape).all((1, 2))
            if not inside.all():
                typed = ",".join(f"{value:g}" for value in shape[~inside][0].ravel())
                raise InputError(f"{where} has a '{label}' outside the image, at {typed}.")
        boxes, dots = boxes.clip(0, size), points[:, 0].clip(0, size)
        if not len(boxes) and not len(dots):
            continue
        if not labels.chosen_exemplars:
            # A box with a dot in it only shows that object's extent. One without is an object itself.
            dotted = np.any(np.all((dots >= boxes[:, None, 0]) & (dots <= boxes[:, None, 1]), axis=2), axis=1)
            dots = np.concatenate([dots, boxes[~dotted].mean(1)])
        usable = boxes[(boxes[:, 1] - boxes[:, 0]).min(1) >= MIN_BOX_SIDE].reshape(-1, 4)
        if not len(usable):
            raise InputError(
                f"{where} has no box for '{label}'. Points need at least one box of their class on the image, "
                f"{MIN_BOX_SIDE} pixels or more on a side, to serve as the exemplar."
            )
        samples.append(Sample(image, (width, height), label, dots, usable, labels.chosen_exemplars))
    return samples
