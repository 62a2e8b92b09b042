"""A center-pivot 4D convolution as 2D convolutions, with the exemplar cells folded into the channels as (cell, C).

This is exact algebra on the weights. It takes NumPy arrays for the ONNX graph, and tensors, differentiably, for
PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

# Convolution kernels work on blocks of this many channels, and fall back to slow paths for narrower groups.
CHANNEL_BLOCK = 16


@dataclass(frozen=True)
class Folded:
    """y = conv(x[pivot cells], image_kernel, bias, groups) + conv1x1(x, cell_kernel)."""

    grid: int  # of the output
    pivots: np.ndarray | None  # the cells that the stride keeps; None if all
    groups: int
    image_kernel: Any
    bias: Any
    cell_kernel: Any | None  # None on a 1x1 grid, where it is part of the image kernel's centre tap


def fold(
    image_weight: Any,
    exemplar_weight: Any,
    bias: Any,
    grid: int,
    stride: int,
    constant: Callable[[np.ndarray], Any] = np.asarray,
) -> Folded:
    """Weights are [C', C, k, k]. `constant` turns a NumPy array into the weights' own kind of array."""
    outputs, inputs, kernel, _ = image_weight.shape
    if grid == 1:
        centre = np.pad(np.ones((1, 1), np.float32), kernel // 2)
        return Folded(1, None, 1, image_weight + exemplar_weight * constant(centre), bias, None)

    pivots = np.arange(grid * grid).reshape(grid, grid)[::stride, ::stride]
    cells = pivots.size
    taps = constant(_taps(grid, kernel, stride))
    by_cell_pair = (exemplar_weight.reshape(outputs, inputs, kernel * kernel) @ taps).reshape(
        outputs, inputs, cells, -1
    )
    cell_kernel = by_cell_pair.swapaxes(1, 2).swapaxes(0, 1).swapaxes(2, 3).reshape(cells * outputs, -1, 1, 1)

    # Each group holds the fewest cells whose channels fill whole blocks; its kernel is block-diagonal over them.
    bundle = next(n for n in range(1, cells + 1) if cells % n == 0 and (n * inputs % CHANNEL_BLOCK == 0 or n == cells))
    diagonal = constant(np.tile(np.eye(bundle, dtype=np.float32), (cells // bundle, 1)))
    blocks = diagonal.reshape(cells, 1, bundle, 1, 1) * image_weight.reshape(1, outputs, 1, inputs, -1)
    return Folded(
        grid=len(pivots),
        pivots=pivots.ravel() if stride > 1 else None,
        groups=cells // bundle,
        image_kernel=blocks.reshape(cells * outputs, bundle * inputs, kernel, kernel),
        bias=(constant(np.ones((cells, 1), np.float32)) * bias).reshape(-1),
        cell_kernel=cell_kernel,
    )


@cache
def _taps(grid: int, kernel: int, stride: int) -> np.ndarray:
    """[kernel tap, output cell * input cell]: 1 where that tap of that output cell reads that input cell."""
    reads = np.arange(kernel)[:, None] - kernel // 2 + np.arange(0, grid, stride)
    along_axis = (reads[..., None] == np.arange(grid)).astype(np.float32)
    return np.einsum("api,bqj->abpqij", along_axis, along_axis).reshape(kernel * kernel, -1)
