"""The object graph as a whole. docs/onnx.md describes its inputs and outputs."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from ssd_deploy.checkpoint import Weights
from ssd_deploy.config import APPEARANCE_WIDTH
from ssd_deploy.export.builder import Builder
from ssd_deploy.export.objects import (
    DRAWN_SIDES,
    EXAMPLE_SIZE,
    FOUND_SIDES,
    INPUTS,
    LOOK_SIZE,
    PLACES,
    TRAITS,
)
from ssd_deploy.export.objects.candidates import Candidates, Maps, find_candidates
from ssd_deploy.export.objects.choice import likeliest
from ssd_deploy.export.objects.likeness import Examples, Likeness, among_peers
from ssd_deploy.export.tensor import Tensor, columns, concat

PLACE_OFFSETS = np.array([[0, 0], [0.25, 0.15], [-0.25, 0.15]])  # in box sides
FIRST_PLACE = np.eye(PLACES)[0]
LEAST_CHANCE = 0.01  # fainter candidates are dropped
SIDE_ERROR = 0.22  # as a logarithm

FLOAT, BOOL, INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64
TYPES: dict[str, tuple[int, list[int | str]]] = {
    "image": (TensorProto.UINT8, [1, "height", "width", 3]),
    "density": (FLOAT, [1, "classes", "density_height", "density_width"]),
    "centres": (FLOAT, [1, "classes", 5, "centres_height", "centres_width"]),
    "appearance": (FLOAT, [1, APPEARANCE_WIDTH, "appearance_height", "appearance_width"]),
    "boxes": (FLOAT, [1, "boxes", 4]),
    "examples": (FLOAT, ["examples", EXAMPLE_SIZE]),
    "groups": (TensorProto.INT32, ["classes", "shots"]),
    "count": (INT64, ["classes"]),
    "object_boxes": (FLOAT, ["candidates", 4]),
    "classes": (INT64, ["candidates"]),
    "chances": (FLOAT, ["candidates"]),
    "shares": (FLOAT, ["candidates"]),
    "counted": (BOOL, ["candidates"]),
    "left_out": (BOOL, ["candidates"]),
    "looks": (FLOAT, ["candidates", LOOK_SIZE]),
    "unlikeness": (FLOAT, ["candidates"]),
    "described": (FLOAT, ["boxes", EXAMPLE_SIZE]),
    "features": (FLOAT, ["peaks", "features"]),
    "peak_boxes": (FLOAT, ["peaks", 4]),
    "peak_looks": (FLOAT, ["peaks", LOOK_SIZE]),
}


class _Stage:
    """Up to the scorer's features."""

    def __init__(self, scorer: Weights) -> None:
        self.g = Builder({})
        image, density, centres, appearance, boxes, given, groups = (Tensor(self.g, name) for name in INPUTS)
        self.maps, self.drawn = Maps(image, density, centres, appearance), boxes[0]
        self.found = found = find_candidates(self.maps, self.drawn)
        own = [part[: self.drawn.size(0)] for part in (found.looks, found.sides.log(), found.strength, found.mass)]
        drawn_sides = (self.drawn[:, 2:] - self.drawn[:, :2]).maximum(1.0).log()
        self.described = columns(*own[:2], drawn_sides, *own[2:])
        self.examples = Examples.gather(concat([self.described, given]), groups)
        self.likeness = Likeness(found, self.examples, scorer)
        self.features = columns(found.measures, self.likeness.features(), among_peers(found))
        self.usual = self.examples.mean(self.examples.rows)[self.likeness.classes]

    def model(self, outputs: dict[str, Tensor]) -> onnx.ModelProto:
        for name, tensor in outputs.items():
            tensor.op("Identity", name=name)
        inputs, results = ([helper.make_tensor_value_info(n, *TYPES[n]) for n in names] for names in (INPUTS, outputs))
        return self.g.model("ssd-objects", inputs, results)


def build_feature_graph() -> onnx.ModelProto:
    """What the scorer is fitted on: a row for each peak. With one class, the traits' weights play no part in it."""
    stage = _Stage({"traits": np.ones(len(TRAITS))})
    found = stage.found
    rows = {
        "features": stage.features,
        "peak_boxes": _corners(found.centres, found.sides),
        "peak_looks": found.looks,
    }
    return stage.model(
        {name: row[stage.drawn.size(0) :] for name, row in rows.items()} | {"described": stage.described}
    )


def build_object_graph(scorer: Weights) -> onnx.ModelProto:
    stage = _Stage(scorer)
    found, likeness = stage.found, stage.likeness
    verdicts = _perceptron(stage.features, scorer)
    chances = _chances(found, verdicts - likeness.shortfall[:, None] * FIRST_PLACE)
    # The scorer doubts what is unlike the examples. Whether a stranger is an object at all, the network knows better.
    is_something = chances.maximum(found.is_peak.to_float()[:, None] * found.strength.sigmoid()[:, None] * FIRST_PLACE)
    strangers = likeness.of_another_kind(is_something[:, 0])
    chances = strangers[:, None].where(is_something, chances)
    sides = _as_if_drawn(found.sides, stage.usual)[:, None]
    boxes = _corners(found.centres[:, None] + sides * PLACE_OFFSETS, sides).reshape(-1, 4)

    kept = (chances.reshape(-1) > LEAST_CHANCE).op("NonZero")[0]
    peaks, chances = kept / PLACES, chances.reshape(-1)[kept]
    classes, of_kind = likeness.classes[peaks], ~strangers[peaks]
    counted = likeliest(chances * of_kind.to_float())
    in_class = classes[None].equals(stage.examples.rows.positions()[:, None])
    return stage.model(
        {
            "count": (in_class & counted[None]).to_int().sum(1),
            "object_boxes": boxes[kept].relu().minimum(concat([stage.maps.size] * 2)),
            "classes": classes,
            "chances": chances,
            "shares": likeness.shares[peaks],
            "counted": counted,
            "left_out": ~of_kind,
            "looks": likeness.looks[peaks],
            "unlikeness": likeness.unlikeness[peaks],
            "described": stage.described,
        }
    )


def _perceptron(x: Tensor, scorer: Weights) -> Tensor:
    layers = sum(name.endswith(".weight") for name in scorer)
    for layer in range(layers):
        x = (x.relu() if layer else x) @ scorer[f"{layer}.weight"].T + scorer[f"{layer}.bias"]
    return x


def _chances(found: Candidates, logits: Tensor) -> Tensor:
    """[N, PLACES]: that a peak stands for at least one object, two or three. Each logit assumes the one before."""
    return found.is_peak.to_float()[:, None] * (-(-logits).softplus()).op("CumSum", 1).exp()


def _as_if_drawn(sides: Tensor, usual: Tensor) -> Tensor:
    """The examples' drawn sides, changed by as much as the network finds this object to differ from them.

    A slight difference is mostly the network's own error, so it is shrunk.
    """
    difference = sides.log() - usual[:, FOUND_SIDES]
    square = (difference * difference).mean(1, keepdims=True)
    return (usual[:, DRAWN_SIDES] + difference * square / (square + SIDE_ERROR**2)).exp()


def _corners(centres: Tensor, sides: Tensor) -> Tensor:
    return concat([centres - sides / 2.0, centres + sides / 2.0], axis=-1)
