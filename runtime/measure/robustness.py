"""How counts hold up with borrowed exemplars and in other surroundings, and how far a few corrections mend them."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from ssd_deploy.datasets import Sample
from ssd_deploy.errors import InputError
from ssd_deploy.exemplars import Exemplars
from ssd_deploy.images import load_image
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.counting.result import Result
from ssd_deploy.runtime.measure.evaluation import (
    Evaluation,
    Photo,
    Prediction,
    Scores,
    by_photo,
    decoded,
    drawn_on,
    match_radius,
    try_count,
)
from ssd_deploy.runtime.measure.metrics import count_errors, match_points


def borrowed_error(counter: Counter, samples: Sequence[Sample], lenders: Sequence[Sample], shots: int) -> Scores:
    """Each photo counted with the exemplars of the next one that shares a class with it."""
    pairs = []
    for photo, lender, result in _counted_with(counter, samples, lenders, shots, _share_a_class, "Borrowing"):
        for sample in (sample for sample in photo if _share_a_class([sample], lender)):
            pairs.append((result.classes[sample.label].count if result else 0, len(sample.points)))
    return {"images": len(pairs), **count_errors(*zip(*pairs, strict=True))}


def absent_counts(counter: Counter, samples: Sequence[Sample], lenders: Sequence[Sample], shots: int) -> Scores:
    """Each photo counted with the exemplars of the next one that shares none, where 0 is right."""
    counted = _counted_with(counter, samples, lenders, shots, lambda *two: not _share_a_class(*two), "Absent classes")
    return _where_none_is_right([result.count if result else 0 for _, _, result in counted])


def empty_counts(counter: Counter, images: Sequence[Path], lenders: Sequence[Sample], shots: int) -> Scores:
    """Photos that are labelled as holding nothing, counted with the exemplars of the first labelled one."""
    lender = by_photo(lenders)[0]
    exemplars = Exemplars.from_image(lender[0].image, drawn_on(lender, shots))
    return _where_none_is_right([counter.count(image, exemplars=exemplars).count for image in images])


def _where_none_is_right(counts: Sequence[float]) -> Scores:
    return {"images": len(counts), "median_count": float(np.median(counts)), "mean_count": float(np.mean(counts))}


def _share_a_class(photo: Photo, other: Photo) -> bool:
    return bool({sample.label for sample in photo} & {sample.label for sample in other})


def _counted_with(
    counter: Counter,
    samples: Sequence[Sample],
    lenders: Sequence[Sample],
    shots: int,
    suits: Callable[[Photo, Photo], bool],
    title: str,
) -> list[tuple[Photo, Photo, Result | None]]:
    others, counted = by_photo(lenders), []
    position = {other[0].image: i for i, other in enumerate(others)}
    for photo, pixels in decoded(by_photo(samples), title):
        own = position[photo[0].image]
        if lender := next((other for other in (*others[own + 1 :], *others[:own]) if suits(photo, other)), None):
            exemplars = Exemplars.from_image(lender[0].image, drawn_on(lender, shots))
            counted.append((photo, lender, try_count(counter, photo, pixels, exemplars=exemplars)))
    if not counted:
        raise InputError(f"{title}: no image in this data set has another to take its exemplars from.")
    return counted


def context_drift(counter: Counter, evaluation: Evaluation, backgrounds: Sequence[Path]) -> Scores:
    """The relative change of each count when its photo lies amid another, of twice its width and height."""
    changes, groups = [], list(_by_result(evaluation))
    photos = [[prediction.sample for prediction in group] for group in groups]
    for number, (group, (photo, pixels)) in enumerate(zip(groups, decoded(photos, "Framing"), strict=True)):
        (width, height), background = photo[0].size, backgrounds[(number + len(backgrounds) // 2) % len(backgrounds)]
        frame = cv2.resize(load_image(background), (2 * width, 2 * height))
        left, top = width // 2, height // 2
        frame[top : top + height, left : left + width] = pixels
        boxes = {alone.name: alone.exemplars + np.tile([left, top], 2) for alone in group}
        framed = try_count(counter, photo, frame, boxes=boxes, region=(left, top, left + width, top + height))
        changes += [abs((framed.classes[p.name].count if framed else 0) - p.count) / max(p.count, 1) for p in group]
    return {"median": float(np.median(changes)), "worst": float(np.max(changes))}


def corrected_error(evaluation: Evaluation, corrections: int, seed: int) -> Scores:
    """After a simulated person has put right this many mistakes in each photo, one at a time, picked at random."""
    random, pairs = np.random.default_rng(seed), []
    for group in _by_result(evaluation):
        result = group[0].result
        for _ in range(corrections):
            if result and (mistakes := _mistakes(result, group)):
                result = result.corrected(**mistakes[random.integers(len(mistakes))])
        pairs += [(result.classes[p.name].count if result else 0, len(p.sample.points)) for p in group]
    return {"images": len(pairs), "corrections": corrections, **count_errors(*zip(*pairs, strict=True))}


def _mistakes(result: Result, group: Sequence[Prediction]) -> list[dict]:
    """Each as the arguments of the correction that mends it. A mark of the wrong class is one mistake, not two."""
    missed, spare = [], []
    for prediction in group:
        points, labelled = result.classes[prediction.name].points, prediction.sample.points
        rows, columns = match_points(points, labelled, match_radius(prediction.sample))
        missed += [(prediction.name, point) for point in np.delete(labelled, columns, axis=0)]
        spare += list(np.delete(points, rows, axis=0))
    places = np.reshape(spare, (-1, 2)), np.reshape([point for _, point in missed], (-1, 2))
    misplaced, _ = match_points(*places, min(match_radius(prediction.sample) for prediction in group))
    wrong = [{"wrong": [point]} for point in np.delete(places[0], misplaced, axis=0)]
    return [*wrong, *({"missed": {name: [point]}} for name, point in missed)]


def _by_result(evaluation: Evaluation) -> Iterator[list[Prediction]]:
    by_sample = {id(prediction.sample): prediction for prediction in evaluation.predictions}
    for photo in by_photo([prediction.sample for prediction in evaluation.predictions]):
        yield [by_sample[id(sample)] for sample in photo]
