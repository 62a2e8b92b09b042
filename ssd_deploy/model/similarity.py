"""The similarity pyramid (paper, 3.2) and the Similarity Learning Module (3.4)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssd_deploy.config import MIX_LAYERS, STAGE_LEVELS, Config
from ssd_deploy.model.backbone import unit_rms
from ssd_deploy.model.conv4d import CenterPivotConv4d


def similarity(image: Tensor, exemplars: Tensor) -> Tensor:
    """ReLU of the cosine between all cells of [B, H, W, C] and [B, K, g, g, C] -> [B, K, H, W, g, g]."""
    return torch.einsum("bhwc,bkyxc->bkhwyx", unit_rms(image), unit_rms(exemplars) / image.shape[-1]).relu()


class SimilarityLearning(nn.Module):
    def __init__(self, config: Config, layer: type[CenterPivotConv4d]) -> None:
        super().__init__()
        widths = config.similarity_widths
        self.encode = nn.ModuleList(
            nn.Sequential(*map(layer, (levels, *widths), widths, kernels, strides))
            for levels, kernels, strides in zip(STAGE_LEVELS, config.kernels, config.exemplar_strides, strict=True)
        )
        self.mix = nn.ModuleList(
            nn.Sequential(*(layer(widths[-1], widths[-1], 3, 1) for _ in range(MIX_LAYERS))) for _ in STAGE_LEVELS[1:]
        )

    def forward(self, stages: list[Tensor]) -> Tensor:
        """For each stage [B, H, W, g, g, levels] -> [B, C, H, W] at the finest stage's size."""
        x = self.encode[-1](stages[-1])
        for stage in reversed(range(len(self.mix))):
            x = self.mix[stage](_upsample_image_axes(x) + self.encode[stage](stages[stage]))
        return x.mean((3, 4)).permute(0, 3, 1, 2)


def _upsample_image_axes(x: Tensor) -> Tensor:
    planes = F.interpolate(x.flatten(3).permute(0, 3, 1, 2), scale_factor=2.0, mode="bilinear")
    return planes.permute(0, 2, 3, 1).unflatten(3, x.shape[3:])
