"""The locator, which is not in the paper: each object's centre, its box and its appearance."""

import torch
from torch import Tensor, nn

from ssd_deploy.config import (
    APPEARANCE_WIDTH,
    FINE_CHANNELS,
    LOCATOR_DILATIONS,
    LOCATOR_WIDTH,
    STAGE_CHANNELS,
    Config,
)
from ssd_deploy.model.backbone import Features
from ssd_deploy.model.decoder import upsample

RARE_LOGIT = -4.0  # few cells are an object's centre


class Locator(nn.Module):
    """It reads the similarities, which say what to count, and the image's own features, which show outlines."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        fine_width, both = config.decoder_widths[-1], LOCATOR_WIDTH + APPEARANCE_WIDTH
        self.from_stride_4 = nn.Conv2d(FINE_CHANNELS, fine_width, 1)
        self.from_stride_8 = nn.Conv2d(STAGE_CHANNELS[0], both, 1)
        self.from_stride_16 = nn.Conv2d(STAGE_CHANNELS[1], both, 1)
        self.colours = nn.Conv2d(FINE_CHANNELS, APPEARANCE_WIDTH, 1)
        self.from_learned = nn.Conv2d(config.similarity_widths[-1], LOCATOR_WIDTH, 1)
        self.context = nn.ModuleList(
            nn.Conv2d(LOCATOR_WIDTH, LOCATOR_WIDTH, 3, padding=step, dilation=step) for step in LOCATOR_DILATIONS
        )
        self.narrow = nn.Conv2d(LOCATOR_WIDTH, fine_width, 1)
        self.sharpen = nn.Conv2d(fine_width, fine_width, 3, padding=1)
        self.output = nn.Conv2d(fine_width, 5, 1)
        nn.init.normal_(self.output.weight, std=0.01)
        self.output.bias = nn.Parameter(torch.tensor([RARE_LOGIT, 0, 0, 0, 0]))

    def forward(self, features: Features, learned: Tensor, decoded: Tensor) -> tuple[Tensor, Tensor]:
        """`learned` at stride 8 and `decoded` at stride 4 are means over the exemplars, [B, C, H, W].

        Returns the objects, float32 [B, 5, H / 4, W / 4], and the appearance, [B, C, H / 8, W / 8]. The five are the
        logit of a centre, the offset to the box's centre over the box's sides, and log(sides / SIZE_UNIT).
        """
        fine, middle, coarse = (
            level.permute(0, 3, 1, 2) for level in (features.fine, features.pyramid[0][-1], features.pyramid[1][-1])
        )
        seen = self.from_stride_8(middle) + upsample(self.from_stride_16(coarse))
        outlines, appearance = seen.split([LOCATOR_WIDTH, APPEARANCE_WIDTH], dim=1)
        appearance = appearance + nn.functional.avg_pool2d(self.colours(fine), 2)

        x = (self.from_learned(learned) + outlines).relu()
        for conv in self.context:
            x = x + conv(x).relu()
        x = self.sharpen((upsample(self.narrow(x)) + self.from_stride_4(fine) + decoded).relu()).relu()
        with torch.autocast(x.device.type, enabled=False):
            return self.output(x.float()), appearance.float()
