"""The whole network (paper, figure 3). This plain form is the definition, the test oracle and the speed baseline."""

from functools import partial
from typing import NamedTuple, Self, cast

import torch
from torch import Tensor, nn

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.config import STAGE_CHANNELS, STAGE_STRIDES, Config
from ssd_deploy.errors import InputError
from ssd_deploy.model.adaptation import Adaptation
from ssd_deploy.model.backbone import Backbone, Features, Pyramid
from ssd_deploy.model.conv4d import CenterPivotConv4d
from ssd_deploy.model.decoder import Decoder
from ssd_deploy.model.enhancement import CrossEnhancement
from ssd_deploy.model.locator import Locator
from ssd_deploy.model.roi_align import roi_align
from ssd_deploy.model.similarity import SimilarityLearning, similarity


class Maps(NamedTuple):
    logits: Tensor  # of the density, [B, K or 1, H / output_stride, W / output_stride]
    objects: Tensor | None = None  # these two are the locator's
    appearance: Tensor | None = None


class Head(nn.Module):
    """All that is trained."""

    layer: type[CenterPivotConv4d] = CenterPivotConv4d

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        widths = config.enhancement_widths if config.enhancement else ()
        self.enhance = nn.ModuleList(map(CrossEnhancement, STAGE_CHANNELS, widths))
        self.learn = SimilarityLearning(config, self.layer)
        self.decoder = Decoder(config)
        self.locator = Locator(config) if config.locator else None
        self.adapt = Adaptation(config)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> Self:
        head = cls(checkpoint.config)
        try:
            head.load_state_dict({name: torch.from_numpy(value) for name, value in checkpoint.weights.items()})
        except RuntimeError as error:
            raise InputError("the checkpoint's tensors do not fit its config.") from error
        return head

    def to_checkpoint(self) -> Checkpoint:
        return Checkpoint(self.config, {name: t.detach().cpu().numpy().copy() for name, t in self.state_dict().items()})

    def pool(self, features: Features, boxes: Tensor) -> Pyramid:
        """Boxes [B, K, 4] as x1, y1, x2, y2 in input pixels -> exemplar features [B, K, g, g, C] at every level."""
        return [
            [roi_align(level, boxes / stride, self.config.grid) for level in stage]
            for stage, stride in zip(features.pyramid, STAGE_STRIDES, strict=True)
        ]

    def forward(self, features: Features, exemplars: Pyramid) -> Maps:
        learned = self.learn_each(self.compare(features, exemplars))
        logits, decoded = (x.unflatten(0, learned.shape[:2]) for x in self.decoder(learned.flatten(0, 1)))
        return Maps(logits, *self.locator(features, learned.mean(1), decoded.mean(1))) if self.locator else Maps(logits)

    def compare(self, features: Features, exemplars: Pyramid) -> list[Tensor]:
        """The similarities of each stage: [B, K, H, W, g, g, levels]."""
        stages = []
        for stage, (images, examples) in enumerate(zip(features.pyramid, exemplars, strict=True)):
            compare = (
                partial(self.enhanced_similarity, cast(CrossEnhancement, self.enhance[stage]))
                if self.enhance
                else similarity
            )
            stages.append(torch.stack([compare(*level) for level in zip(images, examples, strict=True)], dim=-1))
        return stages

    def enhanced_similarity(self, enhance: CrossEnhancement, image: Tensor, exemplars: Tensor) -> Tensor:
        return similarity(*enhance(image, exemplars))

    def learn_each(self, stages: list[Tensor]) -> Tensor:
        """The similarities -> [B, K or 1, C, H, W]. The paper takes one exemplar at a time."""
        if self.config.pools_early:
            return self.learn(stages)
        return torch.cat([self.learn([stage[:, [k]] for stage in stages]) for k in range(stages[0].shape[1])], dim=1)

    def density(self, logits: Tensor) -> Tensor:
        """[B, K, H, W] -> objects in each cell, [B, H, W]."""
        return logits.relu().mean(1) / self.config.density_scale


class SSD(nn.Module):
    def __init__(self, head: Head, backbone: Backbone | None = None) -> None:
        super().__init__()
        self.backbone = backbone or Backbone()
        self.head = head

    def features(self, images: Tensor) -> Features:
        return self.backbone(images, self.head.config.levels, self.head.adapt)

    def forward(self, images: Tensor, boxes: Tensor) -> Tensor:
        """RGB in 0..255, [B, H, W, 3] with sides that are multiples of 32, and boxes [B, K, 4] -> density."""
        features = self.features(images)
        return self.head.density(self.head(features, self.head.pool(features, boxes)).logits)
