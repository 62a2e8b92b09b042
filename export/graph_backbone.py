"""The backbone as ONNX nodes. `model/backbone.py` is its definition."""

import numpy as np
from onnx import TensorProto

from ssd_deploy.checkpoint import Weights
from ssd_deploy.config import PIXEL_MEAN, PIXEL_STD
from ssd_deploy.export.builder import Builder
from ssd_deploy.resnet import BLOCKS


def is_backbone(quantizable_name: str) -> bool:
    return quantizable_name.startswith(("pixels", "stem", "layers."))


def backbone(g: Builder, weights: Weights, image: str) -> tuple[str, list[list[str]]]:
    """uint8 [B, H, W, 3] -> layer1's output [B, C, H, W], and by stage, then level, [B, H, W, C] before the ReLU."""

    def conv(x: str, name: str, stride: int = 1, relu: bool = False) -> str:
        y = g.conv(x, weights[f"{name}.weight"], weights[f"{name}.bias"], stride)
        return g.quantize(g.op("Relu", y) if relu else y, name)

    x = g.transpose(g.op("Cast", image, to=TensorProto.FLOAT), 0, 3, 1, 2)
    x = g.op("Mul", g.op("Sub", x, np.reshape(PIXEL_MEAN, (3, 1, 1))), 1 / np.reshape(PIXEL_STD, (3, 1, 1)))
    x = conv(g.quantize(g.narrow(x), "pixels"), "stem", stride=2, relu=True)
    x = g.quantize(g.op("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2]), "stem")

    pyramid: list[list[str]] = []
    for layer, blocks in enumerate(BLOCKS):
        pyramid.append([])
        for block in range(blocks):
            name = f"layers.{layer}.{block}"
            stride = 2 if layer and not block else 1
            y = conv(conv(x, f"{name}.conv1", relu=True), f"{name}.conv2", stride, relu=True)
            terms = conv(y, f"{name}.conv3"), x if block else conv(x, f"{name}.shortcut", stride)
            total = g.op("Add", *terms)
            x = g.quantize(g.op("Relu", total), f"{name}.out")
            if not layer:
                fine = x
            else:
                # In INT8 a second 8-bit sum costs less than requantizing the first for the ReLU.
                total = g.op("Add", *terms) if g.ranges else total
                pyramid[-1].append(g.transpose(g.quantize(total, f"{name}.sum"), 0, 2, 3, 1))
    return fine, pyramid[1:]
