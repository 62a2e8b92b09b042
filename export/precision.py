"""fp32 graph -> fp16 graph. The fp32 graph marks what may be narrowed, so an exported file alone is enough.

Box coordinates, norm statistics and the density stay in float32.
"""

import json

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from ssd_deploy.checkpoint import METADATA_KEY

# Name prefixes, which are part of the ONNX format: Identity nodes where the precision changes, and constants.
NARROW, WIDEN, WEIGHT = "narrow", "widen", "weight"


def to_fp16(model: ModelProto) -> ModelProto:
    """Converts in place."""
    for tensor in model.graph.initializer:
        if tensor.name.startswith(WEIGHT):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float16), tensor.name))
    for node in model.graph.node:
        if node.name.startswith((NARROW, WIDEN)):
            node.op_type = "Cast"
            target = TensorProto.FLOAT16 if node.name.startswith(NARROW) else TensorProto.FLOAT
            node.attribute.append(helper.make_attribute("to", target))
    for entry in model.metadata_props:
        if entry.key == METADATA_KEY:
            entry.value = json.dumps(json.loads(entry.value) | {"precision": "fp16"})
    return model
