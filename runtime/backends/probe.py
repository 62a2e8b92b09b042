"""Whether a new graph or engine gives a reference's density on the example photo."""

from collections.abc import Sequence

import cv2
import numpy as np

from ssd_deploy.config import Config
from ssd_deploy.files import EXAMPLE_BOXES, EXAMPLE_IMAGE
from ssd_deploy.images import load_image
from ssd_deploy.runtime.backends.base import Backend, Feed, ParityError, make_feed
from ssd_deploy.runtime.backends.profiles import Bound

DENSITY_TOLERANCE = {"fp32": 1e-3, "fp16": 0.03, "int8": 0.2}
PROBE_SHAPES = (Bound(192, 256, 1, 1), Bound(320, 384, 1, 3), Bound(288, 224, 1, 2))


def density_error(density: np.ndarray, reference: np.ndarray) -> float:
    """The L1 distance, as a share of the reference's count or of one object."""
    return float(np.abs(density - reference).sum() / max(np.abs(reference).sum(), 1))


def example_feed(config: Config, shape: Bound) -> Feed:
    """The example photo, shrunk or repeated to this shape. Exemplars past its own three are shifted copies of them."""
    photo = load_image(EXAMPLE_IMAGE)
    height, width = min(shape.height, photo.shape[0]), min(shape.width, photo.shape[1])
    image = np.pad(
        cv2.resize(photo, (width, height)), ((0, shape.height - height), (0, shape.width - width), (0, 0)), "wrap"
    )
    count = shape.classes * shape.shots
    boxes = np.resize(EXAMPLE_BOXES, (count, 4)) + np.arange(count)[:, None] // len(EXAMPLE_BOXES)
    boxes = boxes * np.tile([width / photo.shape[1], height / photo.shape[0]], 2)
    return make_feed(config, image, np.split(boxes, shape.classes))


def probe_error(backend: Backend, reference: Backend, shapes: Sequence[Bound] = PROBE_SHAPES) -> float:
    """The worst error of any map of the example photo, over these shapes, from boxes and from encoded exemplars.

    NaN if a map holds one, or if the reference's density is flat everywhere, which proves nothing.
    """
    config = reference.config
    outputs = ["density", *(["centres", "appearance"] if config.locator else [])]
    errors = []
    for shape in shapes:
        feed = example_feed(config, shape)
        expected = reference.maps(feed, outputs)
        if np.ptp(expected["density"]) > 0:
            by_boxes = backend.maps(feed, [*outputs, "encoded"])
            encoded = np.split(by_boxes["encoded"][0], shape.classes)
            by_encoded = backend.maps(make_feed(config, feed["image"][0], encoded), outputs)
            errors += [density_error(maps[name], expected[name]) for maps in (by_boxes, by_encoded) for name in outputs]
    return float(np.max(errors)) if errors else np.nan  # Python's own `max` passes over a NaN


def require_parity(backend: Backend, reference: Backend, shape: Bound) -> float:
    """Returns the error, if it is within the tolerance of the less exact of the two."""
    error = probe_error(backend, reference, [shape])
    tolerance = max(DENSITY_TOLERANCE[one.precision] for one in (backend, reference))
    if np.isnan(error):
        raise ParityError(f"at {shape}, {backend} gives numbers that are not finite, or the model's output is flat.")
    if error > tolerance:
        raise ParityError(f"at {shape}, {backend} differs from {reference} by {error:.2g}, past {tolerance:g}.")
    return error
