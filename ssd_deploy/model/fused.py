"""The rewrite in PyTorch: the plain head's parameters and results, from 2D convolutions over all exemplars at once."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssd_deploy.model.conv4d import CenterPivotConv4d
from ssd_deploy.model.fold import fold
from ssd_deploy.model.network import Head


class FusedConv4d(CenterPivotConv4d):
    def convolve(self, x: Tensor) -> Tensor:
        def constant(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=x.device)

        def planes(cells: Tensor) -> Tensor:
            return cells.flatten(3).permute(0, 3, 1, 2)

        conv = self.image_side
        folded = fold(conv.weight, self.exemplar_side.weight, conv.bias, x.shape[3], self.stride, constant)
        pivots = planes(x[:, :, :, :: self.stride, :: self.stride])
        y = F.conv2d(pivots, folded.image_kernel, folded.bias, padding=conv.padding, groups=folded.groups)
        if folded.cell_kernel is not None:
            y = y + F.conv2d(planes(x), folded.cell_kernel)
        return y.permute(0, 2, 3, 1).unflatten(3, (folded.grid, folded.grid, -1))


class FusedHead(Head):
    layer = FusedConv4d

    def regress(self, stages: list[Tensor]) -> Tensor:
        logits = self.decoder(self.learn([stage.flatten(0, 1) for stage in stages]))
        return logits.unflatten(0, stages[0].shape[:2])
