"""The rewrite in PyTorch: the plain head's parameters and results, for less work. docs/network.md explains it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssd_deploy.config import RMS_EPSILON
from ssd_deploy.model.backbone import unit_rms
from ssd_deploy.model.conv4d import CenterPivotConv4d
from ssd_deploy.model.enhancement import CrossEnhancement
from ssd_deploy.model.fold import Folding
from ssd_deploy.model.network import Head


class FusedConv4d(CenterPivotConv4d):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, grid: int) -> None:
        super().__init__(inputs, outputs, kernel, stride, grid)
        self.folding = Folding(inputs, kernel, stride, grid)
        # As buffers, the constants move to the device once, with the weights.
        for name, constant in self.folding.constants.items():
            self.register_buffer(name, torch.from_numpy(constant), persistent=False)

    def convolve(self, x: Tensor) -> Tensor:
        def planes(cells: Tensor) -> Tensor:
            return cells.flatten(3).permute(0, 3, 1, 2)

        conv, grid = self.image_side, self.folding.output_grid
        folded = self.folding.fold(conv.weight, self.exemplar_side.weight, conv.bias, self._buffers)
        pivots = planes(x[:, :, :, :: self.stride, :: self.stride])
        y = F.conv2d(pivots, folded.image_kernel, folded.bias, padding=conv.padding, groups=self.folding.groups)
        if folded.cell_kernel is not None:
            y = y + F.conv2d(planes(x), folded.cell_kernel)
        return y.permute(0, 2, 3, 1).unflatten(3, (grid, grid, -1))


class FusedHead(Head):
    layer = FusedConv4d

    def enhanced_similarity(self, enhance: CrossEnhancement, image: Tensor, exemplars: Tensor) -> Tensor:
        """The enhanced image is `cells + attended @ change`. Only its products are needed, so it is never formed."""
        if not self.config.enhances_narrowly:
            return super().enhanced_similarity(enhance, image, exemplars)
        cells, channels = image.flatten(1, 2), image.shape[-1]
        attended, for_exemplars = enhance.attend(image, exemplars)
        targets = unit_rms(enhance.enhanced_exemplars(exemplars, for_exemplars)).flatten(1, 3).mT / channels
        # A column of ones carries the bias.
        attended = F.pad(attended, (0, 1), value=1)
        matrix = torch.cat([enhance.to_image.weight.T, enhance.to_image.bias[None]])
        change = matrix * enhance.gate(cells.mean(1, keepdim=True))

        products = torch.baddbmm(cells @ targets, attended, change @ targets)
        growth = torch.baddbmm(cells @ change.mT, attended, change @ change.mT, beta=2)
        own = torch.linalg.vector_norm(cells, dim=-1, keepdim=True).float().square()
        square_sum = own + (attended * growth).sum(-1, keepdim=True, dtype=torch.float32)
        cosines = products * (square_sum.relu() / channels + RMS_EPSILON).rsqrt().to(products.dtype)
        return cosines.relu().view(*image.shape[:3], *exemplars.shape[1:4]).movedim(3, 1)

    def learn_each(self, stages: list[Tensor]) -> Tensor:
        return self.learn(stages)
