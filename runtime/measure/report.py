"""The report of `evaluate`, on one data set or on several that each weigh the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ssd_deploy.datasets import Dataset
from ssd_deploy.errors import InputError
from ssd_deploy.files import log
from ssd_deploy.runtime.counting.counter import Counter
from ssd_deploy.runtime.measure import evaluation, robustness
from ssd_deploy.runtime.measure.evaluation import Evaluation

Report = dict[str, Any]
ROBUSTNESS = ("borrowed", "absent", "context_drift", "corrected", "empty")


@dataclass
class Plan:
    split: str | None
    half: Literal["a", "b"] | None
    shots: int | None
    protocol: Literal["own", "carpk"] | None
    seed: int
    borrowed: bool
    absent: bool
    drift: bool
    backgrounds: Sequence[Path]
    corrections: int


def report_on(counter: Counter, datasets: Sequence[Dataset], plan: Plan) -> tuple[Report, Evaluation]:
    if plan.corrections and not counter.finds_objects:
        raise InputError("--corrections needs whole objects, which --raw and this model do not give.")
    reports, outcomes = zip(*(_report_on_one(counter, dataset, plan) for dataset in datasets), strict=True)
    everything = Evaluation([prediction for outcome in outcomes for prediction in outcome.predictions])
    if len(datasets) == 1:
        return reports[0], everything
    overall: Report = _averaged([outcome.scores() for outcome in outcomes]) | everything.trust()
    for key in ROBUSTNESS:
        if parts := [report[key] for report in reports if key in report]:
            overall[key] = _averaged(parts)
    sets = {str(dataset.root): report for dataset, report in zip(datasets, reports, strict=True)}
    return overall | {"backend": str(counter.backend), "sets": sets}, everything


def _report_on_one(counter: Counter, dataset: Dataset, plan: Plan) -> tuple[Report, Evaluation]:
    everything = dataset.split(plan.split)
    samples = evaluation.half(everything, plan.half) if plan.half else everything
    shares = plan.protocol == "carpk" or (plan.protocol is None and dataset.format == "CARPK")
    shots = plan.shots or (evaluation.CARPK_EXEMPLARS if shares else 3)
    if not samples:
        raise InputError(f"that half of {dataset.root} holds no image.")
    if shares and plan.drift:
        raise InputError("--drift needs --protocol own.")
    log.info("Evaluating %d %s samples of %s with %s", len(samples), dataset.format, dataset.root, counter.backend)

    shared = evaluation.shared_exemplars(everything, shots, plan.seed) if shares else None
    outcome = evaluation.evaluate(counter, samples, shots, plan.seed, shared)
    report = outcome.to_dict() | {"shots": shots, "backend": str(counter.backend)}
    if plan.borrowed:
        report["borrowed"] = robustness.borrowed_error(counter, samples, everything, shots)
    if plan.absent:
        report["absent"] = robustness.absent_counts(counter, samples, everything, shots)
    if plan.drift:
        backgrounds = plan.backgrounds or [photo[0].image for photo in evaluation.by_photo(everything)]
        report["context_drift"] = robustness.context_drift(counter, outcome, backgrounds)
    if plan.corrections:
        report["corrected"] = robustness.corrected_error(outcome, plan.corrections, plan.seed)
    if empty := [photo.path for photo in dataset.empty_photos_in(plan.split)]:
        report["empty"] = robustness.empty_counts(counter, empty, samples, shots)
    return report, outcome


def _averaged(parts: Sequence[Report]) -> Report:
    """Each score's mean over the sets that have it."""
    totals: dict[str, Callable] = {"images": sum, "worst": max, "corrections": max}
    values = {key: [part[key] for part in parts if key in part] for some in parts for key in some}
    return {key: totals[key](some) if key in totals else float(np.mean(some)) for key, some in values.items()}
