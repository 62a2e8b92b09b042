"""Feature extraction (paper, 3.2): the frozen ResNet-50."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssd_deploy.config import EVERY_LEVEL, PIXEL_MEAN, PIXEL_STD, RMS_EPSILON, Levels
from ssd_deploy.resnet import BLOCKS, backbone_weights

Pyramid = list[list[Tensor]]  # by stage, then level


class Features(NamedTuple):
    fine: Tensor  # layer1's output, at stride 4
    pyramid: Pyramid  # blocks of layer2 to layer4 before their ReLU, at unit RMS


def unit_rms(x: Tensor) -> Tensor:
    mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).float().square() / x.shape[-1]
    return x * (mean_square + RMS_EPSILON).rsqrt().to(x.dtype)


class Bottleneck(nn.Module):
    """A residual block without its last ReLU."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 1)
        self.conv2 = nn.Conv2d(width, width, 3, stride, padding=1)
        self.conv3 = nn.Conv2d(width, 4 * width, 1)
        self.shortcut = nn.Identity() if inputs == 4 * width else nn.Conv2d(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3(self.conv2(self.conv1(x).relu_()).relu_()).add_(self.shortcut(x))


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        with torch.device("meta"):
            self.stem = nn.Conv2d(3, 64, 7, 2, padding=3)
            self.layers = nn.ModuleList()
            inputs = 64
            for layer, blocks in enumerate(BLOCKS):
                width = 64 << layer
                first = Bottleneck(inputs, width, 2 if layer else 1)
                rest = [Bottleneck(4 * width, width, 1) for _ in range(blocks - 1)]
                self.layers.append(nn.ModuleList([first, *rest]))
                inputs = 4 * width
        weights = {name: torch.from_numpy(value) for name, value in backbone_weights().items()}
        kernels = {name: w.contiguous(memory_format=torch.channels_last) for name, w in weights.items() if w.ndim == 4}
        self.load_state_dict(weights | kernels, assign=True)
        self.register_buffer("mean", torch.tensor(PIXEL_MEAN), persistent=False)
        self.register_buffer("std", torch.tensor(PIXEL_STD), persistent=False)
        self.requires_grad_(False)

    def forward(self, images: Tensor, levels: Levels = EVERY_LEVEL) -> Features:
        """RGB in 0..255, [B, H, W, 3] -> levels of [B, H', W', C]."""
        x = ((images - self.mean) / self.std).permute(0, 3, 1, 2)
        x = F.max_pool2d(self.stem(x).relu_(), 3, 2, 1)
        first, *stages = self.layers
        for block in first.children():
            x = block(x).relu_()
        features = Features(x.permute(0, 2, 3, 1), [[] for _ in stages])
        for stage, wanted, kept in zip(stages, levels, features.pyramid, strict=True):
            for number, block in enumerate(stage.children()):
                x = block(x)
                if number in wanted:
                    kept.append(unit_rms(x.permute(0, 2, 3, 1)))
                if stage is stages[-1] and number == wanted[-1]:
                    break
                x = x.relu_()
        return features
