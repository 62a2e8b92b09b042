"""Scores of counts, points and boxes against labels."""

from collections.abc import Sequence

import numpy as np


def count_errors(predicted: Sequence[float], labelled: Sequence[float]) -> dict[str, float]:
    errors = np.abs(np.subtract(predicted, labelled))
    rounded = np.abs(np.rint(predicted) - labelled) / np.maximum(labelled, 1)
    return {
        "mae": float(errors.mean()),
        "rmse": float(np.sqrt(np.square(errors).mean())),
        "nae": float((errors / np.maximum(labelled, 1)).mean()),
        "error": float(rounded.clip(0, 1).mean()),
        "within_5": float((rounded <= 0.05).mean()),
        "exact": float((rounded == 0).mean()),
    }


def match_points(predicted: np.ndarray, labelled: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each that pair off within `radius`: as many pairs as there can be, and then the closest."""
    from scipy.spatial import KDTree

    near = KDTree(predicted).sparse_distance_matrix(KDTree(labelled), radius, output_type="ndarray")
    return cheapest_pairs(near["i"], near["j"], near["v"], (len(predicted), len(labelled)))


def cheapest_pairs(
    rows: np.ndarray, columns: np.ndarray, costs: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Of the possible pairs given, the largest one-to-one choice, at the least cost."""
    from scipy.sparse import csr_matrix
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if not len(costs):
        return np.empty(0, int), np.empty(0, int)
    # Every row may instead take a column of its own, at a cost above that of any real choice. Zero would mean no pair.
    costs, alone = costs - costs.min() + 1, np.arange(shape[0])
    entries = np.concatenate([costs, np.full(shape[0], costs.max() * shape[0] + 1)])
    graph = csr_matrix((entries, (np.concatenate([rows, alone]), np.concatenate([columns, shape[1] + alone]))))
    rows, columns = min_weight_full_bipartite_matching(graph)
    return rows[columns < shape[1]], columns[columns < shape[1]]


def point_f1(predicted: np.ndarray, labelled: np.ndarray, radius: float) -> float:
    if not len(predicted) or not len(labelled):
        return float(len(predicted) == len(labelled))
    return 2 * len(match_points(predicted, labelled, radius)[0]) / (len(predicted) + len(labelled))


def overlaps(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """The intersection over the union of boxes [N, 4], row by row."""
    shared = (np.minimum(these[:, 2:], those[:, 2:]) - np.maximum(these[:, :2], those[:, :2])).clip(0).prod(1)
    return shared / (sum((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (these, those)) - shared)
