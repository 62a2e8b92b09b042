"""RoIAlign, Feature Cross Enhancement and the cosine as ONNX nodes. The files in `model/` are their definition.

Axes: B images, M boxes, N classes, K exemplars of a class, G = g * g exemplar cells, HW image cells, C channels.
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


def roi_align(g: Builder, level: str, rows: str, columns: str, grid: int, channels: int) -> str:
    """[B, H, W, C] -> [B, M, G * C]."""
    strips = g.op("MatMul", g.reshape(rows, 0, -1, g.size(level, 1)), g.reshape(level, 0, 0, -1))
    strips = g.reshape(strips, 0, -1, grid, g.size(level, 2), channels)
    return g.reshape(g.op("MatMul", g.op("Unsqueeze", columns, [2]), strips), 0, 0, grid * grid * channels)


@dataclass
class Enhancement:
    g: Builder
    weights: Weights
    prefix: str
    cells: int  # G
    key_bias: str  # [N, 1, K * G]: far below zero for the cells of unused exemplars

    def __call__(self, image: str, exemplars: str, name: str) -> tuple[str, str]:
        """[B, 1, HW, C] and [B, N, K * G, C] -> [B, N, HW, C] and [B, N, K * G, C]."""
        g = self.g
        width, channels = self.weights[f"{self.prefix}.query.weight"].shape
        image8 = g.quantize(image, f"{name}.image")
        query = unit_rms(g, self._linear(image8, "query"), width)
        key = unit_rms(g, self._linear(exemplars, "key"), width, gain=width**-0.5)

        logits = g.op("Add", g.op("MatMul", query, g.transpose(key, 0, 1, 3, 2)), self.key_bias)
        attended = g.op("MatMul", g.op("Softmax", logits, axis=-1), self._linear(exemplars, "value"))
        # The gate scales the small matrix of T, not its large result. A column of ones carries T's bias.
        matrix = np.vstack([self.weights[f"{self.prefix}.to_image.{part}"].T for part in ("weight", "bias")])
        gated = g.op("Mul", g.weight(matrix), self._gate(image))
        attended = g.op("Pad", attended, [0, 0, 0, 0, 0, 0, 0, 1], g.weight(1.0))
        enhanced_image = g.op("Add", g.op("MatMul", attended, gated), image)

        logits = g.op("MatMul", key, g.transpose(query, 0, 1, 3, 2))
        attended = g.op("MatMul", g.op("Softmax", logits, axis=-1), self._linear(image8, "value"))
        apart = g.reshape(exemplars, 0, 0, -1, self.cells, channels)
        change = g.reshape(self._linear(attended, "to_exemplar"), 0, 0, -1, self.cells, channels)
        enhanced = g.op("Add", apart, g.op("Mul", change, self._gate(apart)))
        return enhanced_image, g.reshape(enhanced, 0, 0, -1, channels)

    def _linear(self, x: str, name: str) -> str:
        return self.g.linear(x, *(self.weights[f"{self.prefix}.{name}.{part}"] for part in ("weight", "bias")))

    def _gate(self, x: str) -> str:
        g = self.g
        mean = g.narrow(g.mean_of_rows(x))
        return g.op("Sigmoid", self._linear(g.op("Relu", self._linear(mean, "gate.0")), "gate.2"))


def cosine(g: Builder, image: str, exemplars: str, channels: int) -> str:
    """[B, N or 1, HW, C] and [B, N, K * G, C] -> [B, N, K * G, HW], before the ReLU."""
    exemplars = unit_rms(g, exemplars, channels, gain=1 / channels)
    return g.op("MatMul", exemplars, g.transpose(unit_rms(g, image, channels), 0, 1, 3, 2))
