"""Exemplar features (paper, 3.2): RoIAlign as two small matrix products."""

import torch
from torch import Tensor


def roi_align(features: Tensor, boxes: Tensor, grid: int) -> Tensor:
    """[B, H, W, C] and boxes [B, K, 4] as x1, y1, x2, y2 in cells -> [B, K, g, g, C].

    Equals torchvision's with `aligned=False, sampling_ratio=2`, except that samples past the edge are clamped to it.
    """
    _, height, width, channels = features.shape
    x1, y1, x2, y2 = boxes.float().unbind(-1)
    rows = _sampling_matrix(y1, y2, grid, height).to(features.dtype)
    columns = _sampling_matrix(x1, x2, grid, width).to(features.dtype)
    strips = (rows.flatten(1, 2) @ features.flatten(2)).view(*rows.shape[:3], width, channels)
    return columns[:, :, None] @ strips


def _sampling_matrix(start: Tensor, stop: Tensor, grid: int, size: int) -> Tensor:
    """Bilinear weights along one axis, averaged over each cell's two samples: [B, K, g, size]."""
    steps = (torch.arange(2 * grid, device=start.device).view(grid, 2) + 0.5) / (2 * grid)
    samples = (start[..., None, None] + (stop - start).clamp(min=1)[..., None, None] * steps).clamp(0, size - 1)
    return (1 - (samples[..., None] - torch.arange(size, device=start.device)).abs()).relu().mean(-2)
