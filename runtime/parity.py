"""When two backends agree."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from ssd_deploy.files import EXAMPLE_BOXES, EXAMPLE_IMAGE
from ssd_deploy.images import load_image
from ssd_deploy.runtime.backends.base import Backend
from ssd_deploy.runtime.metrics import count_errors

DENSITY_TOLERANCE = {"fp32": 1e-3, "fp16": 0.03, "int8": 0.2}
# A count is within tolerance if it is within either: a share of the reference's count, or a number of objects.
COUNT_TOLERANCE = {"fp32": (0.001, 0.05), "fp16": (0.005, 0.3), "int8": (0.15, 2.0)}
INT8_MAE_TOLERANCE = 0.03
INT8_MAE_FROM_PHOTOS = 20  # the MAE of fewer is too noisy to hold to that
PROBE_SHAPES = ((192, 256, 1), (320, 384, 3), (288, 224, 2))  # height, width, exemplars


def density_error(density: np.ndarray, reference: np.ndarray) -> float:
    """The L1 distance, as a share of the reference's count or of one object."""
    return float(np.abs(density - reference).sum() / max(reference.sum(), 1))


def compare(
    densities: Sequence[np.ndarray], expected: Sequence[np.ndarray], labels: Sequence[int] | None, precision: str
) -> dict[str, Any]:
    """Photo by photo against a reference, and against the labels if there are any."""
    counts, wanted = (np.array([density.sum(dtype=np.float64) for density in some]) for some in (densities, expected))
    differences = np.abs(counts - wanted)
    errors = [density_error(a, b) if a.shape == b.shape else 1.0 for a, b in zip(densities, expected, strict=True)]
    report: dict[str, Any] = {
        "density_error": float(np.mean(errors)),
        "mean_count_difference": float(differences.mean()),
        "worst_count_difference": float(differences.max()),
        "worst_relative_difference": float((differences / np.maximum(wanted, 1)).max()),
    }
    share, objects = COUNT_TOLERANCE[precision]
    passed = (
        np.mean(errors) <= DENSITY_TOLERANCE[precision] and (differences <= np.maximum(share * wanted, objects)).all()
    )
    if labels:
        report |= count_errors(counts.tolist(), labels)
        if precision == "int8" and len(labels) >= INT8_MAE_FROM_PHOTOS:
            passed &= report["mae"] <= (1 + INT8_MAE_TOLERANCE) * count_errors(wanted.tolist(), labels)["mae"]
    return report | {"passed": bool(passed)}


def probe_error(backend: Backend, reference: Backend) -> float:
    """The worst density error on the example photo, over several shapes, from boxes and from encoded exemplars.

    NaN if the reference is flat everywhere, which proves nothing.
    """
    photo = load_image(EXAMPLE_IMAGE)
    errors = []
    for height, width, shots in PROBE_SHAPES:
        height, width = min(height, backend.max_sizes[0][0]), min(width, backend.max_sizes[0][1])
        image = cv2.resize(photo, (width, height))
        boxes = np.array(EXAMPLE_BOXES[:shots]) * np.tile([width / photo.shape[1], height / photo.shape[0]], 2)
        expected = reference.density(image, [boxes])
        for exemplars in (boxes, backend.encode(image, boxes)) if np.ptp(expected) > 0 else ():
            errors.append(density_error(backend.density(image, [exemplars]), expected))
    return max(errors, default=np.nan)
