"""The backbone as ONNX nodes. `model/backbone.py` is its definition."""

import numpy as np
from onnx import TensorProto

from ssd_deploy.checkpoint import Checkpoint, Ranges, Weights
from ssd_deploy.config import PIXEL_MEAN, PIXEL_STD, Levels
from ssd_deploy.export.builder import Builder
from ssd_deploy.files import DEFAULT_MODEL
from ssd_deploy.resnet import blocks_for


def is_backbone(quantizable_name: str) -> bool:
    return quantizable_name.startswith(("stem", "layers."))


def bundled_ranges() -> Ranges:
    """An adaptation changes the backbone little, so one calibration of it serves every model."""
    ranges = Checkpoint.load(DEFAULT_MODEL, weights=False).int8_ranges
    return {name: span for name, span in ranges.items() if is_backbone(name)}


def backbone(g: Builder, weights: Weights, image: str, levels: Levels) -> tuple[str, list[list[str]]]:
    """uint8 [B, H, W, 3] -> layer1's output [B, C, H, W], and by stage, then level, [B, H, W, C] before the ReLU."""

    def conv(x: str, name: str, stride: int = 1, relu: bool = False) -> str:
        y = g.conv(x, weights[f"{name}.weight"], weights[f"{name}.bias"], stride)
        return g.quantize(g.op("Relu", y) if relu else y, name)

    x = g.quantize(g.op("Relu", _stem(g, weights["stem.weight"], weights["stem.bias"], image)), "stem")
    x = g.quantize(g.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]), "stem")

    pyramid: list[list[str]] = [[] for _ in levels]
    for layer, block in blocks_for(levels):
        name = f"layers.{layer}.{block}"
        stride = 2 if layer and not block else 1
        y = conv(conv(x, f"{name}.conv1", relu=True), f"{name}.conv2", stride, relu=True)
        terms = conv(y, f"{name}.conv3"), x if block else conv(x, f"{name}.shortcut", stride)
        total = g.op("Add", *terms)
        x = g.quantize(g.op("Relu", total), f"{name}.out")
        if not layer:
            fine = x
        elif block in levels[layer - 1]:
            # In INT8 a second 8-bit sum costs less than requantizing the first for the ReLU.
            total = g.op("Add", *terms) if g.ranges else total
            pyramid[layer - 1].append(g.transpose(g.quantize(total, f"{name}.sum"), 0, 2, 3, 1))
    return fine, pyramid


def _stem(g: Builder, kernel: np.ndarray, bias: np.ndarray, image: str) -> str:
    x = g.transpose(g.op("Cast", image, to=TensorProto.FLOAT), 0, 3, 1, 2)
    mean, deviation = np.reshape(PIXEL_MEAN, (3, 1, 1)), np.reshape(PIXEL_STD, (3, 1, 1))
    if not g.ranges:
        return g.conv(g.narrow(g.op("Mul", g.op("Sub", x, mean), 1 / deviation)), kernel, bias, stride=2)
    # The pixels keep their own 8 bits, and the weights do the normalising. Only the padding differs: it is grey.
    grey, step = np.uint8(round(mean.mean())), float(1 / deviation.mean())
    x = g.on_grid(g.op("Mul", g.op("Sub", x, float(grey)), step), step, grey)
    return g.conv(x, kernel / deviation / step, bias + (kernel * (grey - mean) / deviation).sum((1, 2, 3)), stride=2)
