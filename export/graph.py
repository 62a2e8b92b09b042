"""The whole ONNX graph, written straight from a checkpoint's arrays. docs/onnx.md describes its inputs and outputs."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper

from ssd_deploy.checkpoint import METADATA_KEY, Checkpoint, Ranges, make_header
from ssd_deploy.config import APPEARANCE_WIDTH, STAGE_CHANNELS, STAGE_STRIDES
from ssd_deploy.errors import InputError
from ssd_deploy.export import ONNX_FORMAT_VERSION
from ssd_deploy.export.builder import Builder
from ssd_deploy.export.graph_backbone import backbone, is_backbone
from ssd_deploy.export.graph_locator import Locator
from ssd_deploy.export.graph_regression import Regression
from ssd_deploy.export.graph_similarity import Enhancement, cosine, roi_align, sampling_matrix, unit_rms
from ssd_deploy.export.precision import to_fp16
from ssd_deploy.files import DEFAULT_MODEL
from ssd_deploy.resnet import backbone_weights

MASKED_LOGIT = -1e4  # within fp16's range, and far below any real logit


def build_graph(checkpoint: Checkpoint, precision: str = "fp32") -> onnx.ModelProto:
    """For INT8, a checkpoint that was never calibrated gets the bundled ranges of the backbone, which all share."""
    ranges = {}
    if precision == "int8":
        bundled = Checkpoint.load(DEFAULT_MODEL, weights=False).int8_ranges
        ranges = checkpoint.int8_ranges or {name: span for name, span in bundled.items() if is_backbone(name)}
    model = trace(checkpoint, ranges)[0]
    return to_fp16(model) if precision == "fp16" else model


def trace(checkpoint: Checkpoint, ranges: Ranges) -> tuple[onnx.ModelProto, dict[str, str]]:
    """The model, and the tensors that INT8 would quantize, by their stable names."""
    config = checkpoint.config
    g = Builder(ranges)
    used = g.op("Cast", g.op("Greater", "groups", g.constant(-1, np.int32)), to=TensorProto.FLOAT)
    shares = g.op("Div", used, g.op("ReduceSum", used, [1]))
    fine, pyramid = backbone(g, backbone_weights(), "image")
    pyramid = [
        [unit_rms(g, level, width) for level in stage] for stage, width in zip(pyramid, STAGE_CHANNELS, strict=True)
    ]
    try:
        learned, decoded, logits = Regression(g, checkpoint)(_similarity_pyramid(g, checkpoint, pyramid, used))
        if config.locator:
            locator = Locator(g, checkpoint.weights, g.op("Unsqueeze", shares, [1]))
            locator(fine, pyramid[0][-1], pyramid[1][-1], learned, decoded)
    except KeyError as error:
        raise InputError(f"the checkpoint lacks the tensor {error}.") from error

    batch, classes, shots = g.size("image", 0), g.size("groups", 0), g.size("groups", 1)
    maps = g.reshape(g.op("Relu", logits), batch, classes, shots, g.size(logits, 2), g.size(logits, 3))
    shares = g.op("Div", shares, config.density_scale)
    g.op("ReduceSum", g.op("Mul", maps, g.reshape(shares, 0, 0, 1, 1)), [2], keepdims=0, name="density")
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


def _similarity_pyramid(g: Builder, checkpoint: Checkpoint, pyramid: list[list[str]], used: str) -> list[str]:
    """For each stage [B * N * K, (G, levels), H, W]. Also emits the `encoded` output."""
    config = checkpoint.config
    cells = config.grid**2
    key_bias = g.op("Mul", g.op("Sub", 1.0, g.op("Unsqueeze", used, [2])), np.full(cells, MASKED_LOGIT))
    key_bias = g.narrow(g.reshape(key_bias, 0, 1, -1))
    picks = g.op("Max", "groups", g.constant(0, np.int32))
    stages, encoded, offset = [], [], 0
    for stage, levels in enumerate(pyramid):
        channels, stride = STAGE_CHANNELS[stage], STAGE_STRIDES[stage]
        height, width = (g.op("Div", g.size("image", axis), [stride]) for axis in (1, 2))
        rows = sampling_matrix(g, "boxes", 1, stride, height, config.grid)
        columns = sampling_matrix(g, "boxes", 0, stride, width, config.grid)
        enhance = Enhancement(g, checkpoint.weights, f"enhance.{stage}", cells, key_bias)
        similarities = []
        for index, level in enumerate(levels):
            pooled = roi_align(g, level, rows, columns, config.grid, channels)
            encoded.append(pooled)
            given = g.narrow(g.op("Slice", "exemplars", [offset], [offset + cells * channels], [1]))
            offset += cells * channels
            given = g.op("Expand", given, g.shape(g.size("image", 0), 1, 1))
            exemplars = g.op("Gather", g.op("Concat", pooled, given, axis=1), picks, axis=1)
            image, exemplars = g.reshape(level, 0, 1, -1, channels), g.reshape(exemplars, 0, 0, -1, channels)
            if config.enhancement:
                image, exemplars = enhance(image, exemplars, f"enhance.{stage}.{index}")
            similarities.append(g.reshape(cosine(g, image, exemplars, channels), -1, cells, 1, height, width))
        stacked = g.reshape(g.op("Concat", *similarities, axis=2), 0, cells * len(levels), height, width)
        stages.append(g.op("Relu", stacked))
    g.op("Identity", g.widen(g.op("Concat", *encoded, axis=2)), name="encoded")
    return stages
