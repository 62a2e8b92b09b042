"""The frozen backbone in INT8, for training on a CPU, where it then takes about half of PyTorch's time."""

import onnxruntime as ort
import torch
from onnx import TensorProto, helper
from torch import Tensor

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.export.builder import Builder
from ssd_deploy.export.graph_backbone import backbone, bundled_ranges
from ssd_deploy.model.backbone import Features, unit_rms
from ssd_deploy.resnet import adapted_weights
from ssd_deploy.runtime.backends.onnx_runtime import CPU, session_options


class Int8Backbone:
    def __init__(self, checkpoint: Checkpoint, dtype: torch.dtype) -> None:
        self.levels, self.dtype = checkpoint.config.levels, dtype
        g = Builder(bundled_ranges())
        fine, pyramid = backbone(g, adapted_weights(checkpoint), "image", self.levels)
        names = [g.transpose(fine, 0, 2, 3, 1), *(level for stage in pyramid for level in stage)]
        image = helper.make_tensor_value_info("image", TensorProto.UINT8, ["batch", "height", "width", 3])
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        model = g.model("backbone", [image], outputs).SerializeToString()
        self.session = ort.InferenceSession(model, session_options(torch.get_num_threads()), [CPU])

    def __call__(self, images: Tensor) -> Features:
        """As `Backbone.forward`, for uint8 images."""
        outputs = (torch.from_numpy(x).to(self.dtype) for x in self.session.run(None, {"image": images.numpy()}))
        return Features(next(outputs), [[unit_rms(next(outputs)) for _ in blocks] for blocks in self.levels])
