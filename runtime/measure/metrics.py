"""Scores of counts and points against labels."""

from collections.abc import Sequence

import numpy as np


def count_errors(predicted: Sequence[float], labelled: Sequence[float]) -> dict[str, float]:
    errors = np.abs(np.subtract(predicted, labelled))
    return {
        "mae": float(errors.mean()),
        "rmse": float(np.sqrt(np.square(errors).mean())),
        "nae": float((errors / np.maximum(labelled, 1)).mean()),
    }


def point_f1(predicted: np.ndarray, labelled: np.ndarray, radius: float) -> float:
    """Points pair off one to one within `radius`, the nearest pairs first."""
    if not len(predicted) or not len(labelled):
        return float(len(predicted) == len(labelled))
    pairs = []
    for i, point in enumerate(predicted):
        distances = np.hypot(*(labelled - point).T)
        pairs += [(distances[j], i, j) for j in np.flatnonzero(distances <= radius)]
    used_predicted, used_labelled = set(), set()
    for _, i, j in sorted(pairs):
        if i not in used_predicted and j not in used_labelled:
            used_predicted.add(i)
            used_labelled.add(j)
    return 2 * len(used_predicted) / (len(predicted) + len(labelled))
