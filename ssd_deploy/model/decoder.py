"""The regression decoder (paper, 3.5)."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssd_deploy.config import Config


class Decoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        widths = (config.similarity_widths[-1], *config.decoder_widths)
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(widths))
        self.density = nn.Conv2d(widths[-1], 1, 1)
        # An output that starts below zero everywhere would be dead after the last ReLU.
        self.density.bias = nn.Parameter(torch.full((1,), 0.3))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """[B, C, H, W] -> float32 logits [B, H', W'], whose ReLU is the scaled density, and the last hidden layer."""
        x = self.convs[0](x).relu()
        for conv in self.convs[1:]:
            x = conv(upsample(x)).relu()
        # The 1x1 conv commutes with the last upsample, so it goes first, on a quarter of the pixels.
        with torch.autocast(x.device.type, enabled=False):
            return upsample(self.density(x.float()))[:, 0], x


def upsample(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2.0, mode="bilinear")
