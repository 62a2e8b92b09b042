"""The whole ONNX graph, written straight from a checkpoint's arrays. docs/onnx.md describes its inputs and outputs."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper

from ssd_deploy.checkpoint import METADATA_KEY, Checkpoint, Ranges, make_header
from ssd_deploy.config import APPEARANCE_WIDTH, STAGE_CHANNELS, STAGE_STRIDES, Config
from ssd_deploy.errors import InputError
from ssd_deploy.export import ONNX_FORMAT_VERSION
from ssd_deploy.export.builder import Builder
from ssd_deploy.export.graph_backbone import backbone, bundled_ranges
from ssd_deploy.export.graph_locator import Locator
from ssd_deploy.export.graph_regression import Regression
from ssd_deploy.export.graph_similarity import Enhancement, cosine, roi_align, sampling_matrix, unit_rms
from ssd_deploy.export.precision import to_fp16
from ssd_deploy.resnet import adapted_weights

MASKED_LOGIT = -1e4  # within fp16's range, and far below any real logit


def build_graph(checkpoint: Checkpoint, precision: str = "fp32") -> onnx.ModelProto:
    """For INT8, a checkpoint that was never calibrated gets the bundled ranges of the backbone, which all share."""
    ranges = (checkpoint.int8_ranges or bundled_ranges()) if precision == "int8" else {}
    model = trace(checkpoint, ranges)[0]
    return to_fp16(model) if precision == "fp16" else model


def trace(checkpoint: Checkpoint, ranges: Ranges) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The model, and the tensors that INT8 would quantize, by their stable names."""
    config = checkpoint.config
    g = Builder(ranges)
    used = g.op("Cast", g.op("Greater", "groups", g.constant(-1, np.int32)), to=TensorProto.FLOAT)
    shares = g.narrow(g.op("Unsqueeze", g.op("Div", used, g.op("ReduceSum", used, [1])), [1]))
    fine, pyramid = backbone(g, adapted_weights(checkpoint), "image", config.levels)
    sheets = [
        unit_rms(g, g.op("Concat", *stage, axis=0), width) for stage, width in zip(pyramid, STAGE_CHANNELS, strict=True)
    ]
    try:
        learned, decoded, density = Regression(g, checkpoint, shares)(_similarities(g, checkpoint, sheets, used))
        if config.locator:
            Locator(g, checkpoint.weights)(fine, sheets[0], sheets[1], learned, decoded)
    except KeyError as error:
        raise InputError(f"the checkpoint lacks the tensor {error}.") from error

    by_class = g.reshape(density, g.size("image", 0), g.size("groups", 0), g.size(density, 2), g.size(density, 3))
    g.op("Div", by_class, config.density_scale, name="density")
    g.op("ReduceSum", "density", [2, 3], keepdims=0, name="count")

    tensor = helper.make_tensor_value_info
    inputs = [
        tensor("image", TensorProto.UINT8, ["batch", "height", "width", 3]),
        tensor("boxes", TensorProto.FLOAT, ["batch", "boxes", 4]),
        tensor("exemplars", TensorProto.FLOAT, ["exemplars", config.exemplar_size]),
        tensor("groups", TensorProto.INT32, ["classes", "shots"]),
    ]
    outputs = [
        tensor("density", TensorProto.FLOAT, ["batch", "classes", "density_height", "density_width"]),
        tensor("count", TensorProto.FLOAT, ["batch", "classes"]),
        tensor("encoded", TensorProto.FLOAT, ["batch", "boxes", config.exemplar_size]),
    ]
    if config.locator:
        outputs += [
            tensor("centres", TensorProto.FLOAT, ["batch", "classes", 5, "centres_height", "centres_width"]),
            tensor(
                "appearance", TensorProto.FLOAT, ["batch", APPEARANCE_WIDTH, "appearance_height", "appearance_width"]
            ),
        ]
    model = g.model(f"ssd-{config.preset}", inputs, outputs)
    header = make_header(ONNX_FORMAT_VERSION, config, checkpoint.scorer) | {"precision": "int8" if ranges else "fp32"}
    helper.set_model_props(model, {METADATA_KEY: json.dumps(header)})
    return model, g.quantizable


def _similarities(g: Builder, checkpoint: Checkpoint, sheets: list[str], used: str) -> list[str]:
    """For each stage [S, H, W, C] -> [B * N * K, (L, G), H, W]. Also emits the `encoded` output."""
    config, cells = checkpoint.config, checkpoint.config.grid**2
    key_bias = g.op("Mul", g.op("Sub", 1.0, g.op("Unsqueeze", used, [2])), np.full(cells, MASKED_LOGIT))
    key_bias = g.narrow(g.reshape(key_bias, 0, 1, -1))
    classes, shots = g.size("groups", 0), g.size("groups", 1)
    rows, stages, offset = _exemplar_rows(g, config, sheets), [], 0
    for stage, (image, blocks, channels) in enumerate(zip(sheets, config.levels, STAGE_CHANNELS, strict=True)):
        levels, height, width = len(blocks), g.size(image, 1), g.size(image, 2)
        exemplars = g.op("Slice", rows, [offset], [offset + levels * cells * channels], [1])
        offset += levels * cells * channels
        exemplars = g.transpose(g.reshape(exemplars, 0, levels, cells * channels), 1, 0, 2)
        exemplars = g.reshape(exemplars, g.size(image, 0), classes, g.op("Mul", shots, [cells]), channels)
        image = g.reshape(image, 0, 1, g.op("Mul", height, width), channels)
        if config.enhancement:
            enhancement = Enhancement(g, checkpoint.weights, f"enhance.{stage}", cells, key_bias)
            cosines = enhancement.cosine(image, exemplars, config.enhances_narrowly)
        else:
            cosines = cosine(g, image, exemplars, channels, f"enhance.{stage}.image")
        by_level = g.reshape(g.op("Relu", cosines), levels, -1, g.size(image, 2), shots, cells)
        by_map = g.transpose(g.quantize(by_level, f"learn.encode.{stage}.0.in"), 1, 3, 2, 0, 4)
        stages.append(g.transpose(g.reshape(by_map, -1, height, width, levels * cells), 0, 3, 1, 2))
    return stages


def _exemplar_rows(g: Builder, config: Config, sheets: list[str]) -> str:
    """[B * N * K, D]: the drawn boxes and the given exemplars, as `groups` picks them."""
    pooled = []
    for image, stride, channels in zip(sheets, STAGE_STRIDES, STAGE_CHANNELS, strict=True):
        rows = sampling_matrix(g, "boxes", 1, stride, g.size(image, 1), config.grid)
        columns = sampling_matrix(g, "boxes", 0, stride, g.size(image, 2), config.grid)
        pooled.append(roi_align(g, image, rows, columns, config.grid, channels))
    encoded = g.op("Concat", *pooled, axis=2)
    g.op("Identity", g.widen(encoded), name="encoded")
    given = g.op("Expand", g.narrow("exemplars"), g.shape(g.size("image", 0), 1, 1))
    picks = g.op("Max", "groups", g.constant(0, np.int32))
    return g.reshape(g.op("Gather", g.op("Concat", encoded, given, axis=1), picks, axis=1), -1, config.exemplar_size)
