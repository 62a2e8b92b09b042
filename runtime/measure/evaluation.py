"""`evaluate`: counts against labels, and how the counts hold up with borrowed exemplars and in other surroundings."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from ssd_deploy.datasets import Sample
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import Exemplars
from ssd_deploy.images import load_image
from ssd_deploy.runtime.batch.prefetch import map_ahead
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.counting.overlay import draw_case
from ssd_deploy.runtime.counting.scaling import object_size
from ssd_deploy.runtime.measure.metrics import count_errors, point_f1

CARPK_EXEMPLARS = 12


@dataclass
class Prediction:
    sample: Sample
    count: float
    points: np.ndarray
    boxes: np.ndarray
    f1: float

    def picture(self) -> Image.Image:
        title = f"{self.sample.name}: {self.count:.1f} (red) of {len(self.sample.points)} (blue)"
        return draw_case(load_image(self.sample.image), self.points, self.sample.points, self.boxes, title)


@dataclass
class Evaluation:
    predictions: list[Prediction]

    def scores(self) -> dict[str, float]:
        counts, labelled = [p.count for p in self.predictions], [len(p.sample.points) for p in self.predictions]
        f1 = float(np.mean([p.f1 for p in self.predictions]))
        return {"images": len(counts), **count_errors(counts, labelled), "point_f1": f1}

    def to_dict(self) -> dict[str, Any]:
        labels = sorted({p.sample.label for p in self.predictions})
        return {
            **self.scores(),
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
    """Each sample is counted with its own exemplars, or all with `exemplars` at the same scale."""
    predictions = []
    for sample, pixels in _decoded(samples, "Evaluating"):
        boxes = sample.exemplars(shots, seed)
        result = counter.count(pixels, exemplars=exemplars, scale=1) if exemplars else counter.count(pixels, boxes)
        f1 = point_f1(result.points, sample.points, radius=object_size(sample.exemplars(3, seed)) / 2)
        predictions.append(Prediction(sample, result.count, result.points, boxes[: 0 if exemplars else None], f1))
    return Evaluation(predictions)


def half(samples: Sequence[Sample], which: str) -> list[Sample]:
    """Every second sample by name: "a" to choose between runs on, and "b" to report."""
    return sorted(samples, key=lambda sample: sample.name)["ab".index(which) :: 2]


def shared_exemplars(samples: Sequence[Sample], count: int, seed: int) -> Exemplars:
    """The paper's CARPK protocol: boxes drawn once from all the samples."""
    pool = [(sample, box) for sample in samples for box in sample.boxes]
    drawn = [pool[i] for i in np.random.default_rng(seed).permutation(len(pool))[:count]]
    parts = [Exemplars.from_image(sample.image, {"object": box}) for sample, box in drawn]
    return Exemplars(parts[0].photo, {"object": [part.patches["object"][0] for part in parts]})


def borrowed_error(
    counter: Counter, samples: Sequence[Sample], lenders: Sequence[Sample], shots: int
) -> dict[str, float]:
    """Each sample counted with the exemplars of the next image of its class."""
    pairs = _counted_with(counter, samples, lenders, shots, lambda own, other: own.label == other.label, "Borrowing")
    return {"images": len(pairs), **count_errors(*zip(*pairs, strict=True))}


def absent_counts(
    counter: Counter, samples: Sequence[Sample], lenders: Sequence[Sample], shots: int
) -> dict[str, float]:
    """Each sample counted with the exemplars of the next image of another class, where 0 is right."""
    pairs = _counted_with(
        counter, samples, lenders, shots, lambda own, other: own.label != other.label, "Absent classes"
    )
    counts = [count for count, _ in pairs]
    return {"images": len(counts), "median_count": float(np.median(counts)), "mean_count": float(np.mean(counts))}


def _counted_with(
    counter: Counter,
    samples: Sequence[Sample],
    lenders: Sequence[Sample],
    shots: int,
    suits: Callable[[Sample, Sample], bool],
    title: str,
) -> list[tuple[float, int]]:
    position = {lender.name: i for i, lender in enumerate(lenders)}
    pairs = []
    for sample, pixels in _decoded(samples, title):
        after = position[sample.name] + 1
        others = (other for other in (*lenders[after:], *lenders[:after]) if other.image != sample.image)
        if lender := next((other for other in others if suits(sample, other)), None):
            exemplars = Exemplars.from_image(lender.image, lender.exemplars(shots))
            pairs.append((counter.count(pixels, exemplars=exemplars).count, len(sample.points)))
    if not pairs:
        raise InputError(f"{title}: no image in this data set has another to take its exemplars from.")
    return pairs


def context_drift(counter: Counter, evaluation: Evaluation) -> dict[str, float]:
    """The relative change of each count when its photo lies in the middle of an empty frame three times its size."""
    changes = []
    samples = [p.sample for p in evaluation.predictions]
    for alone, (sample, pixels) in zip(evaluation.predictions, _decoded(samples, "Framing"), strict=True):
        count = counter.count(framed(pixels), alone.boxes + np.tile(sample.size, 2)).count
        changes.append(abs(count - alone.count) / max(alone.count, 1))
    return {"median": float(np.median(changes)), "worst": float(np.max(changes))}


def framed(pixels: np.ndarray) -> np.ndarray:
    """On a grey table top, with some shading and grain."""
    height, width = pixels.shape[:2]
    shading = np.linspace(108, 128, 3 * height, dtype=np.float32)[:, None] + np.linspace(
        0, 20, 3 * width, dtype=np.float32
    )
    grain = 1.5 * np.random.default_rng(0).standard_normal(shading.shape, np.float32)
    frame = np.repeat((shading + grain).astype(np.uint8)[..., None], 3, axis=2)
    frame[height : 2 * height, width : 2 * width] = pixels
    return frame


def _decoded(samples: Sequence[Sample], title: str) -> Iterator[tuple[Sample, np.ndarray]]:
    decoded = map_ahead(lambda sample: (sample, load_image(sample.image)), samples, threads=1)
    yield from tqdm(decoded, title, total=len(samples), disable=None, leave=False, unit="image")
