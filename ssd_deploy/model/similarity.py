"""The similarity pyramid (paper, 3.2) and the Similarity Learning Module (3.4)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssd_deploy.config import MIX_LAYERS, Config
from ssd_deploy.model.backbone import unit_rms
from ssd_deploy.model.conv4d import CenterPivotConv4d


def similarity(image: Tensor, exemplars: Tensor) -> Tensor:
    """ReLU of the cosine between all cells of [B, H, W, C] and [B, K, g, g, C] -> [B, K, H, W, g, g]."""
    return torch.einsum("bhwc,bkyxc->bkhwyx", unit_rms(image), unit_rms(exemplars) / image.shape[-1]).relu()


class SimilarityLearning(nn.Module):
    def __init__(self, config: Config, layer: type[CenterPivotConv4d]) -> None:
        super().__init__()
        widths, self.pools_early = config.similarity_widths, config.pools_early
        self.encode, self.mix = nn.ModuleList(), nn.ModuleList()
        for stage, blocks in enumerate(config.levels):
            layers = (
                (len(blocks), *widths),
                widths,
                config.kernels[stage],
                config.exemplar_strides[stage],
                config.grids(stage),
            )
            self.encode.append(nn.Sequential(*map(layer, *layers)))
        for stage in range(len(config.levels) - 1):
            grid = max(config.grids(coarser)[-1] for coarser in range(stage, len(config.levels)))
            self.mix.append(nn.Sequential(*(layer(widths[-1], widths[-1], 3, 1, grid) for _ in range(MIX_LAYERS))))

    def forward(self, stages: list[Tensor]) -> Tensor:
        """For each stage [B, K, H, W, g, g, levels] -> [B, K, C, H, W] at the finest stage's size.

        K is 1 in the result if the exemplars are pooled early.
        """
        encoded = [
            encode(x.flatten(0, 1)).unflatten(0, x.shape[:2]) for encode, x in zip(self.encode, stages, strict=True)
        ]
        *finer, x = (x.mean(1) if self.pools_early else x.flatten(0, 1) for x in encoded)
        for stage in reversed(range(len(self.mix))):
            x = self.mix[stage](_upsample_image_axes(x) + finer[stage])
        return x.mean((3, 4)).permute(0, 3, 1, 2).unflatten(0, (len(stages[0]), -1))


def _upsample_image_axes(x: Tensor) -> Tensor:
    planes = F.interpolate(x.flatten(3).permute(0, 3, 1, 2), scale_factor=2.0, mode="bilinear")
    return planes.permute(0, 2, 3, 1).unflatten(3, x.shape[3:])
