"""A center-pivot 4D convolution as 2D convolutions, with the exemplar cells folded into the channels as (cell, C).

This is exact algebra on the weights. It takes NumPy arrays for the ONNX graph, and tensors, differentiably, for
PyTorch.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

# Convolution kernels work on blocks of this many channels, and fall back to slow paths for narrower groups.
CHANNEL_BLOCK = 16


class Folded(NamedTuple):
    """y = conv(x[pivot cells], image_kernel, bias, groups) + conv1x1(x, cell_kernel)."""

    image_kernel: Any
    bias: Any
    cell_kernel: Any | None  # None on a 1x1 grid, where it is part of the image kernel's centre tap


class Folding:
    """All of one layer's fold that does not depend on its weights."""

    def __init__(self, inputs: int, kernel: int, stride: int, grid: int) -> None:
        pivots = np.arange(grid * grid).reshape(grid, grid)[::stride, ::stride]
        self.grid, self.output_grid, cells = grid, len(pivots), pivots.size
        self.pivots = pivots.ravel() if cells < grid * grid else None  # the cells that the stride keeps; None if all
        # Each group holds the fewest cells whose channels fill whole blocks; its kernel is block-diagonal over them.
        bundle = next((n for n in range(1, cells) if cells % n == 0 and n * inputs % CHANNEL_BLOCK == 0), cells)
        self.groups = cells // bundle
        self.constants = {
            "taps": _taps(grid, kernel, stride),
            "diagonal": np.tile(np.eye(bundle, dtype=np.float32), (self.groups, 1)),
        }

    def fold(self, image_weight: Any, exemplar_weight: Any, bias: Any, constants: Mapping[str, Any]) -> Folded:
        """Weights are [C', C, k, k]. `constants` are this folding's, as the weights' own kind of array."""
        outputs, inputs, kernel, _ = image_weight.shape
        taps, diagonal = constants["taps"], constants["diagonal"]
        if self.grid == 1:
            return Folded(image_weight + exemplar_weight * taps.reshape(kernel, kernel), bias, None)

        cells, bundle = diagonal.shape
        by_cell_pair = (exemplar_weight.reshape(outputs, inputs, -1) @ taps).reshape(outputs, inputs, cells, -1)
        cell_kernel = by_cell_pair.swapaxes(1, 2).swapaxes(0, 1).swapaxes(2, 3).reshape(cells * outputs, -1, 1, 1)
        blocks = diagonal.reshape(cells, 1, bundle, 1, 1) * image_weight.reshape(1, outputs, 1, inputs, -1)
        bias_of_each_cell = (diagonal.sum(1)[:, None] * bias).reshape(-1)
        return Folded(blocks.reshape(cells * outputs, bundle * inputs, kernel, kernel), bias_of_each_cell, cell_kernel)


def _taps(grid: int, kernel: int, stride: int) -> np.ndarray:
    """[kernel tap, output cell * input cell]: 1 where that tap of that output cell reads that input cell."""
    reads = np.arange(kernel)[:, None] - kernel // 2 + np.arange(0, grid, stride)
    along_axis = (reads[..., None] == np.arange(grid)).astype(np.float32)
    return np.einsum("api,bqj->abpqij", along_axis, along_axis).reshape(kernel * kernel, -1)
