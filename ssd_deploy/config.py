"""The one description of a network. It travels in every checkpoint, ONNX file and engine sidecar."""

from dataclasses import asdict, dataclass
from itertools import accumulate
from typing import Any

# ResNet-50's layer2, layer3 and layer4, finest first. Every per-stage tuple below has this order.
Levels = tuple[tuple[int, ...], ...]  # by stage, the blocks whose features are compared
EVERY_LEVEL = ((0, 1, 2, 3), (0, 1, 2, 3, 4, 5), (0, 1, 2))
STAGE_CHANNELS = (512, 1024, 2048)
STAGE_STRIDES = (8, 16, 32)

PIXEL_MEAN = (123.675, 116.28, 103.53)
PIXEL_STD = (58.395, 57.12, 57.375)
NORM_GROUPS = 4
NORM_EPSILON = 1e-5
RMS_EPSILON = 1e-6
MIX_LAYERS = 3

FINE_CHANNELS = 256  # of ResNet-50's layer1, which only the locator reads
LOCATOR_STRIDE = 4
LOCATOR_WIDTH = 96
LOCATOR_DILATIONS = (1, 2, 4)
APPEARANCE_WIDTH = 64
SIZE_UNIT = 32.0  # pixels


@dataclass(frozen=True)
class Config:
    preset: str
    grid: int  # each exemplar is pooled to grid x grid cells
    enhancement_widths: tuple[int, ...]  # by stage
    similarity_widths: tuple[int, ...]  # by layer of a stage's encoder
    kernels: tuple[tuple[int, ...], ...]  # by stage, then layer
    exemplar_strides: tuple[tuple[int, ...], ...]  # by stage, then layer
    decoder_widths: tuple[int, ...]
    density_scale: float  # the network emits density times this, which keeps it in fp16's range
    scale_rule: str  # "paper" or "compact"; see runtime/counting/scaling.py
    enhancement: bool = True
    dynamic_scale: bool = True
    refine: bool = False  # where the count is a sum of density, clear its haze first
    locator: bool = False  # whether it also gives each object a centre, a box and an appearance
    levels: Levels = EVERY_LEVEL
    pools_early: bool = False  # a class's exemplars are averaged before the mixing layers, and not after the decoder
    adaptation_rank: int = 0  # of the trained change to each of the backbone's kernels; 0 leaves them as they are

    @property
    def output_stride(self) -> int:
        return STAGE_STRIDES[0] >> len(self.decoder_widths)

    @property
    def exemplar_size(self) -> int:
        """Floats in one encoded exemplar, laid out as [level, cell, channel] for one stage after another."""
        return self.grid**2 * sum(len(blocks) * c for blocks, c in zip(self.levels, STAGE_CHANNELS, strict=True))

    @property
    def enhances_narrowly(self) -> bool:
        """Whether the enhancement has so low a rank that it is cheaper never to form the enhanced image."""
        return all(4 * width <= c for width, c in zip(self.enhancement_widths, STAGE_CHANNELS, strict=True))

    def grids(self, stage: int) -> list[int]:
        """The exemplar grid that enters each layer of a stage's encoder, and the one that leaves the last."""
        return list(accumulate(self.exemplar_strides[stage], lambda grid, step: -(-grid // step), initial=self.grid))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Config":
        return cls(**{name: _frozen(value) for name, value in fields.items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


PRESETS = {
    "compact": Config(
        preset="compact",
        grid=8,
        enhancement_widths=(64, 128, 128),
        similarity_widths=(16, 64, 128),
        kernels=((3, 3, 3), (3, 3, 3), (3, 3, 3)),
        exemplar_strides=((2, 2, 2), (2, 2, 2), (2, 2, 2)),
        decoder_widths=(64, 32),
        density_scale=256.0,
        scale_rule="compact",
        refine=True,
        locator=True,
        levels=((0, 3), (0, 2, 5), (0,)),
        pools_early=True,
    ),
    "paper": Config(
        preset="paper",
        grid=16,
        enhancement_widths=(256, 512, 1024),
        similarity_widths=(32, 128, 256),
        kernels=((5, 5, 3), (5, 3, 3), (3, 3, 3)),
        exemplar_strides=((4, 4, 2), (4, 2, 2), (2, 2, 2)),
        decoder_widths=(256, 128, 32),
        density_scale=128.0,
        scale_rule="paper",
    ),
}
