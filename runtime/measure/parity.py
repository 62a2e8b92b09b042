"""When two backends agree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ssd_deploy.runtime.backends.probe import DENSITY_TOLERANCE, density_error
from ssd_deploy.runtime.measure.metrics import count_errors

# A count is within tolerance if it is within either: a share of the reference's count, or a number of objects.
COUNT_TOLERANCE = {"fp32": (0.001, 0.05), "fp16": (0.005, 0.3), "int8": (0.15, 2.0)}
INT8_MAE_TOLERANCE = 0.03
INT8_MAE_FROM_PHOTOS = 20  # the MAE of fewer is too noisy to hold to that


class Outcome(NamedTuple):
    counts: Sequence[float]
    densities: Sequence[np.ndarray]


def compare(outcome: Outcome, expected: Outcome, labels: Sequence[int] | None, precision: str) -> dict[str, Any]:
    """Photo by photo against a reference, and against the labels if there are any.

    The tolerances hold for the density and its sum. A whole count may step by one on the least change.
    """
    sums, wanted = (np.array([d.sum(dtype=np.float64) for d in some.densities]) for some in (outcome, expected))
    pairs = zip(outcome.densities, expected.densities, strict=True)
    error = float(np.mean([density_error(a, b) if a.shape == b.shape else 1.0 for a, b in pairs]))
    differences = np.abs(np.subtract(outcome.counts, expected.counts))
    report: dict[str, Any] = {
        "density_error": error,
        "mean_count_difference": float(differences.mean()),
        "worst_count_difference": float(differences.max()),
        "worst_relative_difference": float((differences / np.maximum(expected.counts, 1)).max()),
    }
    share, objects = COUNT_TOLERANCE[precision]
    passed = bool(
        error <= DENSITY_TOLERANCE[precision] and (np.abs(sums - wanted) <= np.maximum(share * wanted, objects)).all()
    )
    if labels:
        report |= count_errors(outcome.counts, labels)
        if precision == "int8" and len(labels) >= INT8_MAE_FROM_PHOTOS:
            passed &= not _is_clearly_worse(outcome.counts, expected.counts, labels)
    return report | {"passed": passed}


def _is_clearly_worse(counts: Sequence[float], reference: Sequence[float], labels: Sequence[int]) -> bool:
    """By more than the tolerance and two standard errors. In fp32 too, a grey level of noise moves a pile's count."""
    errors, reference_errors = (np.abs(np.subtract(some, labels)) for some in (counts, reference))
    excess = errors - reference_errors
    standard_error = excess.std(ddof=1) / np.sqrt(len(excess))
    return bool(excess.mean() > INT8_MAE_TOLERANCE * reference_errors.mean() + 2 * standard_error)
