"""Similarity learning and the decoder as ONNX nodes, on [maps, (cell, C), H, W] with one map for each exemplar."""

from dataclasses import dataclass

import numpy as np

from ssd_deploy.checkpoint import Checkpoint
from ssd_deploy.config import MIX_LAYERS, NORM_EPSILON, NORM_GROUPS
from ssd_deploy.export.builder import Builder
from ssd_deploy.model.fold import Folding


@dataclass
class Regression:
    g: Builder
    checkpoint: Checkpoint

    def __call__(self, stages: list[str]) -> tuple[str, str, str]:
        """For each stage [maps, (G, levels), H, W] -> what was learned, what was decoded, and float32 logits."""
        g, config = self.g, self.checkpoint.config
        x, grid = self._encode(stages[-1], len(stages) - 1)
        for stage in reversed(range(len(stages) - 1)):
            finer, finer_grid = self._encode(stages[stage], stage)
            x = g.op("Add", self._spread(g.upsample(x), grid, finer_grid), self._spread(finer, finer_grid, grid))
            grid = max(grid, finer_grid)
            for layer in range(MIX_LAYERS):
                x, _ = self._conv4d(x, f"learn.mix.{stage}.{layer}", grid, stride=1)
        if grid > 1:
            width = config.similarity_widths[-1]
            x = g.conv(x, np.tile(np.eye(width) / grid**2, grid**2)[..., None, None])
        return x, *self._decode(x)

    def _encode(self, x: str, stage: int) -> tuple[str, int]:
        grid = self.checkpoint.config.grid
        for layer, stride in enumerate(self.checkpoint.config.exemplar_strides[stage]):
            x, grid = self._conv4d(x, f"learn.encode.{stage}.{layer}", grid, stride)
        return x, grid

    def _conv4d(self, x: str, name: str, grid: int, stride: int) -> tuple[str, int]:
        g, weights = self.g, self.checkpoint.weights
        image_weight, bias = weights[f"{name}.image_side.weight"], weights[f"{name}.image_side.bias"]
        _, inputs, kernel, _ = image_weight.shape
        folding = Folding(inputs, kernel, stride, grid)
        folded = folding.fold(image_weight, weights[f"{name}.exemplar_side.weight"], bias, folding.constants)
        x = pivots = g.quantize(x, f"{name}.in")
        if folding.pivots is not None:
            channels = (folding.pivots[:, None] * inputs + np.arange(inputs)).ravel()
            pivots = g.quantize(g.op("Gather", x, channels, axis=1), f"{name}.in")
        y = g.quantize(g.conv(pivots, folded.image_kernel, folded.bias, groups=folding.groups), f"{name}.image_side")
        if folded.cell_kernel is not None:
            y = g.op("Add", y, g.quantize(g.conv(x, folded.cell_kernel), f"{name}.exemplar_side"))
        return g.op("Relu", self._group_norm(y, name, folding.output_grid**2)), folding.output_grid

    def _group_norm(self, x: str, name: str, cells: int) -> str:
        """Statistics are taken for each channel in float32, then pooled by group; `x` itself is never reshaped."""
        g = self.g
        gain, bias = (np.tile(self.checkpoint.weights[f"{name}.norm.{part}"], cells) for part in ("weight", "bias"))
        membership = np.tile(np.repeat(np.eye(NORM_GROUPS), len(gain) // cells // NORM_GROUPS, axis=0), (cells, 1))

        def group_mean(values: str) -> str:
            return g.op("MatMul", g.reshape(g.op("GlobalAveragePool", values), 0, -1), membership / membership.sum(0))

        wide = g.widen(x)
        mean = group_mean(wide)
        variance = g.op("Sub", group_mean(g.op("Mul", wide, wide)), g.op("Mul", mean, mean))
        deviation = g.op("Sqrt", g.op("Add", g.op("Relu", variance), NORM_EPSILON))
        scale = g.op("Div", gain, g.op("MatMul", deviation, membership.T))
        shift = g.op("Sub", bias, g.op("Mul", g.op("MatMul", mean, membership.T), scale))
        return g.narrow(g.op("Add", g.op("Mul", wide, g.reshape(scale, 0, -1, 1, 1)), g.reshape(shift, 0, -1, 1, 1)))

    def _spread(self, x: str, grid: int, other_grid: int) -> str:
        """Broadcast a 1x1 exemplar grid to a larger one."""
        return self.g.op("Concat", *[x] * other_grid**2, axis=1) if grid < other_grid else x

    def _decode(self, x: str) -> tuple[str, str]:
        g, weights = self.g, self.checkpoint.weights
        for layer in range(len(self.checkpoint.config.decoder_widths)):
            name = f"decoder.convs.{layer}"
            x = g.quantize(g.upsample(x) if layer else x, f"{name}.in")
            x = g.quantize(g.op("Relu", g.conv(x, weights[f"{name}.weight"], weights[f"{name}.bias"])), f"{name}.out")
        logits = g.op("Conv", g.widen(x), weights["decoder.density.weight"], weights["decoder.density.bias"])
        return x, g.upsample(logits)
