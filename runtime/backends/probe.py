"""Whether a new graph or engine gives a reference's density on the example photo."""

import cv2
import numpy as np

from ssd_deploy.files import EXAMPLE_BOXES, EXAMPLE_IMAGE
from ssd_deploy.images import load_image
from ssd_deploy.runtime.backends.base import Backend, make_feed

DENSITY_TOLERANCE = {"fp32": 1e-3, "fp16": 0.03, "int8": 0.2}
PROBE_SHAPES = ((192, 256, 1), (320, 384, 3), (288, 224, 2))  # height, width, exemplars


def density_error(density: np.ndarray, reference: np.ndarray) -> float:
    """The L1 distance, as a share of the reference's count or of one object."""
    return float(np.abs(density - reference).sum() / max(np.abs(reference).sum(), 1))


def probe_error(backend: Backend, reference: Backend) -> float:
    """The worst error of any map of the example photo, over several shapes, from boxes and from encoded exemplars.

    NaN if the reference's density is flat everywhere, which proves nothing.
    """
    photo, config = load_image(EXAMPLE_IMAGE), reference.config
    outputs = ["density", *(["centres", "appearance"] if config.locator else [])]
    errors = []
    for height, width, shots in PROBE_SHAPES:
        height, width = min(height, backend.max_sizes[0][0]), min(width, backend.max_sizes[0][1])
        image = cv2.resize(photo, (width, height))
        boxes = np.array(EXAMPLE_BOXES[:shots]) * np.tile([width / photo.shape[1], height / photo.shape[0]], 2)
        expected = reference.maps(make_feed(config, image, [boxes]), outputs)
        if np.ptp(expected["density"]) > 0:
            by_boxes = backend.maps(make_feed(config, image, [boxes]), [*outputs, "encoded"])
            by_encoded = backend.maps(make_feed(config, image, [by_boxes["encoded"][0]]), outputs)
            errors += [density_error(maps[name], expected[name]) for maps in (by_boxes, by_encoded) for name in outputs]
    return max(errors, default=np.nan)
