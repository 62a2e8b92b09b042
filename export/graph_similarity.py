"""RoIAlign, Feature Cross Enhancement and the cosine as ONNX nodes. The files in `model/` are their definition.

A stage's levels run as one batch, of S = L * B sheets.
Axes: L levels, B images, M boxes, N classes, K exemplars of a class, G = g * g exemplar cells, HW image cells,
C channels.
"""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from ssd_deploy.checkpoint import Weights
from ssd_deploy.config import RMS_EPSILON
from ssd_deploy.export.builder import Builder


def unit_rms(g: Builder, x: str, channels: int, gain: float = 1.0) -> str:
    """Spelled as the pattern that runtimes fuse into one RMS-norm kernel, which ends in a gain for each channel."""
    wide = g.widen(x)
    mean_square = g.op("ReduceMean", g.op("Pow", wide, 2.0), [-1])
    unit = g.op("Div", wide, g.op("Sqrt", g.op("Add", mean_square, RMS_EPSILON)))
    return g.narrow(g.op("Mul", unit, np.full(channels, gain)))


def sampling_matrix(g: Builder, boxes: str, axis: int, stride: int, size: str, grid: int) -> str:
    """RoIAlign's weights along x (axis 0) or y (axis 1), computed in float32: [B, M, g, size]."""
    start, stop = (g.op("Div", g.op("Gather", boxes, [i], axis=2), float(stride)) for i in (axis, axis + 2))
    steps = (np.arange(2 * grid) + 0.5) / (2 * grid)
    samples = g.op("Add", start, g.op("Mul", g.op("Max", g.op("Sub", stop, start), 1.0), steps))
    last = g.op("Sub", g.op("Cast", size, to=TensorProto.FLOAT), 1.0)
    samples = g.reshape(g.op("Min", g.op("Max", samples, 0.0), last), 0, 0, grid, 2, 1)
    cells = g.op("Cast", g.op("Range", 0, g.op("Squeeze", size, [0]), 1), to=TensorProto.FLOAT)
    weights = g.op("Relu", g.op("Sub", 1.0, g.op("Abs", g.op("Sub", samples, cells))))
    return g.narrow(g.op("ReduceMean", weights, [3], keepdims=0))


def roi_align(g: Builder, sheets: str, rows: str, columns: str, grid: int, channels: int) -> str:
    """[S, H, W, C] -> [B, M, L * G * C]."""
    images, height, width = g.size(rows, 0), g.size(sheets, 1), g.size(sheets, 2)
    by_row = g.reshape(sheets, -1, images, height, g.op("Mul", width, [channels]))
    strips = g.reshape(g.op("MatMul", g.reshape(rows, 0, -1, height), by_row), 0, -1, grid, width, channels)
    cells = g.op("MatMul", g.reshape(columns, -1, 1, grid, width), strips)
    return g.reshape(g.transpose(cells, 1, 0, 2, 3, 4), images, g.size(rows, 1), -1)


def cosine(g: Builder, image: str, exemplars: str, channels: int, name: str) -> str:
    """[S, 1, HW, C] at unit RMS and [S, N, K * G, C] -> [S, N, HW, K * G], before the ReLU."""
    return g.op(
        "Mul", g.op("MatMul", g.quantize(image, name), _targets(g, exemplars, channels, name)), g.weight(1 / channels)
    )


def _targets(g: Builder, exemplars: str, channels: int, name: str) -> str:
    """At unit RMS they have the image's range, whose name is `name`."""
    return g.quantize(g.transpose(unit_rms(g, exemplars, channels), 0, 1, 3, 2), name, signed=True)


@dataclass
class Enhancement:
    g: Builder
    weights: Weights
    prefix: str
    cells: int  # G
    key_bias: str  # [N, 1, K * G]: far below zero for the cells of unused exemplars

    def cosine(self, image: str, exemplars: str, is_narrow: bool) -> str:
        """As `cosine`, of both sides enhanced."""
        g, name = self.g, f"{self.prefix}.image"
        channels = self.weights[f"{self.prefix}.query.weight"].shape[1]
        image8 = g.quantize(image, name)
        attended, for_exemplars = self._attend(image8, g.quantize(exemplars, name))
        exemplars = self._enhanced_exemplars(exemplars, for_exemplars, channels)
        if is_narrow:
            return self._factored_cosine(image, image8, attended, _targets(g, exemplars, channels, name), channels)
        change = g.op("Mul", self._linear(attended, "to_image"), self._gate(image))
        return cosine(g, unit_rms(g, g.op("Add", image, change), channels), exemplars, channels, name)

    def _factored_cosine(self, image: str, image8: str, attended: str, targets: str, channels: int) -> str:
        """`FusedHead.enhanced_similarity` has the algebra."""
        g = self.g
        # The enhanced image would be image + attended @ change. A column of ones carries the bias.
        attended = g.op("Pad", attended, [0, 0, 0, 0, 0, 0, 0, 1], g.weight(1.0))
        matrix = np.vstack([self.weights[f"{self.prefix}.to_image.{part}"].T for part in ("weight", "bias")])
        gated = g.op("Mul", g.weight(matrix), self._gate(image))
        change = g.quantize(gated, f"{self.prefix}.change")
        turned = g.quantize(g.transpose(gated, 0, 1, 3, 2), f"{self.prefix}.change", signed=True)

        def times(right: str) -> tuple[str, str]:
            return g.op("MatMul", image8, right), g.op("MatMul", attended, g.op("MatMul", change, right))

        own, added = times(turned)
        growth = g.widen(g.op("Mul", attended, g.op("Add", g.op("Add", own, own), added)))
        mean_square = g.op("Add", g.op("MatMul", growth, np.full((len(matrix), 1), 1 / channels)), 1.0)
        length = g.op("Sqrt", g.op("Max", mean_square, RMS_EPSILON))
        return g.op("Mul", g.op("Add", *times(targets)), g.narrow(g.op("Div", 1 / channels, length)))

    def _attend(self, image: str, exemplars: str) -> tuple[str, str]:
        """What each side reads from the other: [S, N, HW, width] and [S, N, K * G, width]."""
        g, width = self.g, len(self.weights[f"{self.prefix}.query.weight"])
        query = unit_rms(g, self._linear(image, "query"), width)
        key = unit_rms(g, self._linear(exemplars, "key"), width, gain=width**-0.5)
        to_exemplars = g.op("Add", g.op("MatMul", query, g.transpose(key, 0, 1, 3, 2)), self.key_bias)
        to_image = g.op("MatMul", key, g.transpose(query, 0, 1, 3, 2))
        return (
            g.op("MatMul", g.op("Softmax", to_exemplars, axis=-1), self._linear(exemplars, "value")),
            g.op("MatMul", g.op("Softmax", to_image, axis=-1), self._linear(image, "value")),
        )

    def _enhanced_exemplars(self, exemplars: str, attended: str, channels: int) -> str:
        g = self.g
        apart = g.reshape(exemplars, 0, 0, -1, self.cells, channels)
        change = self._linear(g.quantize(attended, f"{self.prefix}.attended"), "to_exemplar")
        change = g.op("Mul", g.reshape(change, 0, 0, -1, self.cells, channels), self._gate(apart))
        return g.reshape(g.op("Add", apart, change), 0, 0, -1, channels)

    def _linear(self, x: str, name: str) -> str:
        return self.g.linear(x, *(self.weights[f"{self.prefix}.{name}.{part}"] for part in ("weight", "bias")))

    def _gate(self, x: str) -> str:
        g = self.g
        mean = g.narrow(g.mean_of_rows(x))
        return g.op("Sigmoid", self._linear(g.op("Relu", self._linear(mean, "gate.0")), "gate.2"))
