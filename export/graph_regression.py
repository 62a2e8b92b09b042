"""Similarity learning and the decoder as ONNX nodes, on [maps, (cell, C), H, W]. A map is an exemplar or a class."""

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
    shares: str  # [N, 1, K]: each exemplar's weight in its class's mean

    def __call__(self, stages: list[str]) -> tuple[str, str, str]:
        """For each stage [B * N * K, (levels, G), H, W] -> each class's learned and decoded maps, and density."""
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
        decoded, density = self._decode(x)
        if config.pools_early:
            return x, decoded, density
        return self._class_mean(x), self._class_mean(decoded), self._class_mean(density, g.widen(self.shares))

    def _encode(self, x: str, stage: int) -> tuple[str, int]:
        config = self.checkpoint.config
        grid = config.grid
        for layer, stride in enumerate(config.exemplar_strides[stage]):
            x, grid = self._conv4d(x, f"learn.encode.{stage}.{layer}", grid, stride, cells_last=not layer)
        return self._class_mean(x) if config.pools_early else x, grid

    def _class_mean(self, x: str, shares: str = "") -> str:
        """[B * N * K, C, H, W] -> [B * N, C, H, W]."""
        g = self.g
        flat = g.reshape(x, g.size("image", 0), g.size("groups", 0), g.size("groups", 1), -1)
        return g.reshape(g.op("MatMul", shares or self.shares, flat), -1, g.op("Shape", x, start=1))

    def _conv4d(self, x: str, name: str, grid: int, stride: int, cells_last: bool = False) -> tuple[str, int]:
        """With `cells_last`, the channels of `x` are (C, cell)."""
        g, weights = self.g, self.checkpoint.weights
        image_weight, bias = weights[f"{name}.image_side.weight"], weights[f"{name}.image_side.bias"]
        _, inputs, kernel, _ = image_weight.shape
        folding = Folding(inputs, kernel, stride, grid)
        folded = folding.fold(image_weight, weights[f"{name}.exemplar_side.weight"], bias, folding.constants)
        x = pivots = g.quantize(x, f"{name}.in")
        numbers = np.arange(grid**2 * inputs)
        channels = numbers.reshape(inputs, -1).T if cells_last else numbers.reshape(-1, inputs)
        if folding.pivots is not None:
            pivots = g.quantize(g.op("Gather", x, channels[folding.pivots].ravel(), axis=1), f"{name}.in")
        y = g.quantize(g.conv(pivots, folded.image_kernel, folded.bias, groups=folding.groups), f"{name}.image_side")
        if folded.cell_kernel is not None:
            cell_kernel = folded.cell_kernel[:, channels.ravel().argsort()]
            y = g.op("Add", y, g.quantize(g.conv(x, cell_kernel), f"{name}.exemplar_side"))
            y = g.quantize(y, f"{name}.sum")
        return g.op("Relu", self._group_norm(y, name, folding.output_grid**2)), folding.output_grid

    def _group_norm(self, x: str, name: str, cells: int) -> str:
        """Statistics are taken for each channel in float32, then pooled by group; `x` itself is never reshaped."""
        g = self.g
        gain, bias = (np.tile(self.checkpoint.weights[f"{name}.norm.{part}"], cells) for part in ("weight", "bias"))
        groups = np.tile(np.arange(NORM_GROUPS).repeat(len(gain) // cells // NORM_GROUPS), cells)
        pooling = (groups[:, None] == groups) * NORM_GROUPS / len(groups)

        def group_mean(values: str) -> str:
            """For each channel, that of its group."""
            return g.op("MatMul", g.op("ReduceMean", values, [2, 3], keepdims=0), pooling)

        wide = g.widen(x)
        mean = group_mean(wide)
        variance = g.op("Sub", group_mean(g.op("Mul", wide, wide)), g.op("Mul", mean, mean))
        scale = g.op("Div", gain, g.op("Sqrt", g.op("Add", g.op("Relu", variance), NORM_EPSILON)))
        shift = g.op("Sub", bias, g.op("Mul", mean, scale))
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
        return x, g.op("Relu", g.upsample(logits))
