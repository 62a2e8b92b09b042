"""A folder of labels in any format -> checked samples, one for each class in each image."""

import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import numpy as np

from ssd_deploy.datasets.folder import SPLIT_WORDS, Folder, Labels, folded, split_named
from ssd_deploy.datasets.formats import READERS
from ssd_deploy.errors import InputError
from ssd_deploy.files import PathLike, read_text
from ssd_deploy.images import SUFFIXES, image_size
from ssd_deploy.limits import MIN_BOX_SIDE

# Public sets have dots just past the edge. Within this share of the image's size they are moved onto it.
EDGE_SLACK = 0.05
PROBLEMS_SHOWN = 8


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
class Dataset:
    root: Path
    format: str
    samples: list[Sample]

    @property
    def splits(self) -> list[str]:
        return sorted({sample.split for sample in self.samples if sample.split})

    def split(self, name: str | None) -> list[Sample]:
        """A folder that is not divided into splits is used whole, and so is any folder for "all".

        None means `val`, or `test` where there is no `val`.
        """
        if name == "all" or not self.splits:
            return self.samples
        name = name or ("test" if "test" in self.splits and "val" not in self.splits else "val")
        name = SPLIT_WORDS.get(name.lower(), name)
        # Beside a `val` or `test` folder, what has no split is for training.
        unsorted = "train" if "train" not in self.splits and self.format != "FSC-147" else None
        if samples := [sample for sample in self.samples if (sample.split or unsorted) == name]:
            return samples
        raise InputError(f"the '{name}' split of {self.root} is empty. It has: {', '.join(self.splits)}.")


def read_dataset(root: PathLike) -> Dataset:
    root = Path(root)
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Name the folder that holds the images and their labels.")
    folder = Folder(root)
    for form, reader in READERS.items():
        if found := list(reader(folder)):
            return Dataset(root, form, _samples(folder, found))
    raise InputError(f"{root} holds no labels in a known format: {', '.join(READERS)}.")


def _samples(folder: Folder, found: list[Labels]) -> list[Sample]:
    listed = _listed_splits(folder)
    spellings: dict[str, str] = {}
    samples: dict[tuple[Path, str, str | None], Sample] = {}
    problems = []
    for labels in found:
        try:
            image = _image_of(folder, labels)
            split = labels.split or split_named(folder.parts(image)[:-1]) or listed.get(folded(image.stem))
            for sample in _by_class(labels, image, spellings):
                sample.split = split
                # A later file repeats a sample when a folder holds a full export beside its parts.
                samples.setdefault((image, sample.label, split), sample)
        except InputError as error:
            problems.append(str(error))
    if problems:
        more = [f"and {len(problems) - PROBLEMS_SHOWN} more."] if len(problems) > PROBLEMS_SHOWN else []
        raise InputError("\n  ".join([f"{folder.root} cannot be used:", *problems[:PROBLEMS_SHOWN], *more]))
    if not samples:
        raise InputError(f"{folder.root} has label files, but no labelled objects.")

    images_named = Counter(name for name, _ in {(image.name, image) for image, _, _ in samples})
    classes_in = Counter((image, split) for image, _, split in samples)
    for (image, label, split), sample in samples.items():
        sample.name = image.name if images_named[image.name] == 1 else image.relative_to(folder.root).as_posix()
        sample.name += f" [{label}]" if classes_in[image, split] > 1 else ""
    return list(samples.values())


def _listed_splits(folder: Folder) -> dict[str, str]:
    """Image stem -> split, from lists such as ImageSets/train.txt."""
    listed = {}
    for path in folder.named(*(f"{word}.txt" for word in SPLIT_WORDS)):
        if path.parent.name.lower() in ("layout", "segmentation", "action"):  # VOC's other tasks
            continue
        for line in filter(None, map(str.strip, read_text(path).splitlines())):
            entry = PurePosixPath(folded(line).replace("\\", "/"))
            listed[entry.stem if entry.suffix in SUFFIXES else entry.name] = SPLIT_WORDS[path.stem.lower()]
    return listed


def _image_of(folder: Folder, labels: Labels) -> Path:
    candidates = folder.find_image(labels)
    if not candidates:
        raise InputError(f"{labels.source.name} labels the image {labels.image}, which is missing.")
    if len(candidates) > 1:
        raise InputError(f"{labels.source.name} labels {labels.image}: is that {candidates[0]} or {candidates[1]}?")
    return candidates[0]


def _by_class(labels: Labels, image: Path, spellings: dict[str, str]) -> list[Sample]:
    width, height = image_size(image)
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
        spellings.setdefault(folded(name), normalize("NFC", name)) for name in (*labels.boxes, *labels.points)
    ):
        boxes, points = np.sort(gathered(labels.boxes, label, 2), axis=1), gathered(labels.points, label, 1)
        for shape in (boxes, points):
            inside = ((shape[:, -1] >= -EDGE_SLACK * size) & (shape[:, 0] <= (1 + EDGE_SLACK) * size)).all(1)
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
