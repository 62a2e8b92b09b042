"""Feature extraction (paper, 3.2): the ResNet-50, whose own weights never change."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssd_deploy.config import EVERY_LEVEL, PIXEL_MEAN, PIXEL_STD, RMS_EPSILON, Levels
from ssd_deploy.model.adaptation import Adaptation
from ssd_deploy.resnet import adapted_kernel, backbone_weights, blocks_for

Pyramid = list[list[Tensor]]  # by stage, then level


class Features(NamedTuple):
    fine: Tensor  # layer1's output, at stride 4
    pyramid: Pyramid  # blocks of layer2 to layer4 before their ReLU, at unit RMS


def unit_rms(x: Tensor) -> Tensor:
    mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).float().square() / x.shape[-1]
    return x * (mean_square + RMS_EPSILON).rsqrt().to(x.dtype)


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, value in backbone_weights().items():
            layout = torch.channels_last if value.ndim == 4 else torch.contiguous_format
            self.register_buffer(_buffer_name(name), torch.from_numpy(value).contiguous(memory_format=layout))
        self.register_buffer("mean", torch.tensor(PIXEL_MEAN), persistent=False)
        self.register_buffer("std", torch.tensor(PIXEL_STD), persistent=False)

    def forward(self, images: Tensor, levels: Levels = EVERY_LEVEL, adaptation: Adaptation | None = None) -> Features:
        """RGB in 0..255, [B, H, W, 3] -> levels of [B, H', W', C]."""

        def conv(x: Tensor, name: str, stride: int = 1) -> Tensor:
            kernel, bias = (getattr(self, _buffer_name(f"{name}.{part}")) for part in ("weight", "bias"))
            kernel = adapted_kernel(name, kernel, adaptation) if adaptation else kernel
            return F.conv2d(x, kernel, bias, stride, padding=kernel.shape[-1] // 2)

        x = ((images - self.mean) / self.std).permute(0, 3, 1, 2)
        x = F.max_pool2d(conv(x, "stem", 2).relu_(), 3, 2, 1)
        pyramid: Pyramid = [[] for _ in levels]
        for layer, block in blocks_for(levels):
            name, stride = f"layers.{layer}.{block}", 2 if layer and not block else 1
            y = conv(conv(x, f"{name}.conv1").relu_(), f"{name}.conv2", stride).relu_()
            total = conv(y, f"{name}.conv3").add_(x if block else conv(x, f"{name}.shortcut", stride))
            is_level = layer and block in levels[layer - 1]
            if is_level:
                pyramid[layer - 1].append(unit_rms(total.permute(0, 2, 3, 1)))
            x = total.relu() if is_level else total.relu_()  # a level's gradient needs it unchanged
            if not layer:
                fine = x.permute(0, 2, 3, 1)
        return Features(fine, pyramid)


def _buffer_name(name: str) -> str:
    return name.replace(".", "_")
