"""`evaluate`: counts against labels, as a user would count, with all of a photo's classes together."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from ssd_deploy.datasets import Sample
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import Exemplars
from ssd_deploy.files import log
from ssd_deploy.images import load_image
from ssd_deploy.limits import MAX_CLASSES
from ssd_deploy.runtime.batch.prefetch import map_ahead
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.counting.overlay import draw_case
from ssd_deploy.runtime.counting.result import Result
from ssd_deploy.runtime.counting.scaling import object_size
from ssd_deploy.runtime.measure.metrics import count_errors, match_points, overlaps, point_f1

CARPK_EXEMPLARS = 12
FAR_OFF, CLOSE = 0.2, 0.05  # relative errors

Photo = list[Sample]  # the classes of one image
Scores = dict[str, float]


@dataclass
class Prediction:
    sample: Sample
    exemplars: np.ndarray  # the boxes that it was counted with, if they lie on it
    result: Result | None  # of the whole photo; None if the count was refused
    name: str  # of its class in `result`

    @property
    def count(self) -> float:
        return self.result.classes[self.name].count if self.result else 0

    @property
    def error(self) -> float:
        return abs(round(self.count) - len(self.sample.points)) / len(self.sample.points)

    @property
    def boxes(self) -> np.ndarray:
        return self.result.classes[self.name].found.boxes if self.result else np.empty((0, 4))

    @property
    def points(self) -> np.ndarray:
        return self.boxes.reshape(-1, 2, 2).mean(1)

    @property
    def is_flagged(self) -> bool:
        return not self.result or bool(self.result.check)

    @property
    def is_in_range(self) -> bool:
        low, high = (self.result and self.result.classes[self.name].range) or (0, 0)
        return low <= len(self.sample.points) <= high

    def box_overlaps(self) -> np.ndarray:
        """[pairs, 2]: each labelled box's IoU with its object's box, and with one of the exemplars' mean size there."""
        if self.sample.chosen_exemplars or not self.result:
            return np.empty((0, 2))
        labelled, half = self.sample.boxes, self.result.kinds[self.name].sides / 2
        rows, columns = match_points(self.points, labelled.reshape(-1, 2, 2).mean(1), match_radius(self.sample))
        of_mean_size = np.hstack([self.points - half, self.points + half])
        return np.column_stack([overlaps(boxes[rows], labelled[columns]) for boxes in (self.boxes, of_mean_size)])

    def picture(self) -> Image.Image:
        title = f"{self.sample.name}: {round(self.count, 1):g} (red) of {len(self.sample.points)} (blue)"
        return draw_case(load_image(self.sample.image), self.points, self.sample.points, self.exemplars, title)


@dataclass
class Evaluation:
    predictions: list[Prediction]

    def scores(self) -> Scores:
        some = self.predictions
        scores = {"images": len(some), **count_errors([p.count for p in some], [len(p.sample.points) for p in some])}
        scores["point_f1"] = float(np.mean([point_f1(p.points, p.sample.points, match_radius(p.sample)) for p in some]))
        if len(pairs := np.concatenate([p.box_overlaps() for p in some])):
            scores["box_iou"], scores["mean_size_iou"] = pairs.mean(0).tolist()
        return scores

    def trust(self) -> Scores:
        """How well `range` and `check` tell the counts that are off from those that are right."""
        some = self.predictions
        shares = {
            "in_range": [p.is_in_range for p in some],
            "far_off_flagged": [p.is_flagged for p in some if p.error > FAR_OFF],
            "close_flagged": [p.is_flagged for p in some if p.error <= CLOSE],
        }
        has_ranges = any(p.result and p.result.range for p in some)
        return {name: float(np.mean(cases)) for name, cases in shares.items() if cases and has_ranges}

    def to_dict(self) -> dict[str, Any]:
        labels = sorted({p.sample.label for p in self.predictions})
        return {
            **self.scores(),
            **self.trust(),
            "classes": {
                label: Evaluation([p for p in self.predictions if p.sample.label == label]).scores() for label in labels
            },
            "predictions": {p.sample.name: round(p.count, 3) for p in self.predictions},
            "labels": {p.sample.name: len(p.sample.points) for p in self.predictions},
        }

    def worst(self, number: int) -> list[Prediction]:
        return sorted(self.predictions, key=lambda p: -abs(p.count - len(p.sample.points)))[:number]


def evaluate(
    counter: Counter, samples: Sequence[Sample], shots: int = 3, seed: int = 0, exemplars: Exemplars | None = None
) -> Evaluation:
    """Each photo is counted with its own exemplars, or all with `exemplars` at the same scale."""
    predictions = []
    for photo, pixels in decoded(by_photo(samples), "Evaluating"):
        if exemplars:
            result, (name,) = try_count(counter, photo, pixels, exemplars=exemplars, scale=1), exemplars.patches
            predictions += [Prediction(sample, np.empty((0, 4)), result, name) for sample in photo]
        else:
            boxes = drawn_on(photo, shots, seed)
            result = try_count(counter, photo, pixels, boxes=boxes)
            predictions += [Prediction(sample, boxes[sample.label], result, sample.label) for sample in photo]
    return Evaluation([prediction for prediction in predictions if len(prediction.sample.points)])


def try_count(counter: Counter, photo: Photo, pixels: np.ndarray, **options: Any) -> Result | None:
    try:
        return counter.count(pixels, **options)
    except InputError as error:
        log.warning("%s is scored as a count of 0: %s", photo[0].image.name, error)
        return None


def drawn_on(photo: Photo, shots: int, seed: int = 0) -> dict[str, np.ndarray]:
    return {sample.label: sample.exemplars(shots, seed) for sample in photo}


def match_radius(sample: Sample) -> float:
    return object_size(sample.exemplars(3)) / 2


def by_photo(samples: Sequence[Sample]) -> list[Photo]:
    photos: dict[tuple[Path, str | None], Photo] = defaultdict(list)
    for sample in samples:
        photos[sample.image, sample.split].append(sample)
    return [photo[i : i + MAX_CLASSES] for photo in photos.values() for i in range(0, len(photo), MAX_CLASSES)]


def half(samples: Sequence[Sample], which: str) -> list[Sample]:
    """Every second photo by name: "a" to choose between runs on, and "b" to report."""
    photos = by_photo(sorted(samples, key=lambda sample: sample.name))
    return [sample for photo in photos["ab".index(which) :: 2] for sample in photo]


def shared_exemplars(samples: Sequence[Sample], count: int, seed: int) -> Exemplars:
    """The paper's CARPK protocol: boxes drawn once from all the samples."""
    pool = [(sample, box) for sample in samples for box in sample.boxes]
    drawn = [pool[i] for i in np.random.default_rng(seed).permutation(len(pool))[:count]]
    parts = [Exemplars.from_image(sample.image, {"object": box}) for sample, box in drawn]
    return Exemplars(parts[0].photo, {"object": [part.patches["object"][0] for part in parts]})


def decoded(photos: Sequence[Photo], title: str) -> Iterator[tuple[Photo, np.ndarray]]:
    ahead = map_ahead(lambda photo: (photo, load_image(photo[0].image)), photos, threads=1)
    yield from tqdm(ahead, title, total=len(photos), disable=None, leave=False, unit="image")
