"""Center-pivot 4D convolution (paper, 3.4; Min et al., ICCV 2021), with its GroupNorm and ReLU."""

from torch import Tensor, nn

from ssd_deploy.config import NORM_EPSILON, NORM_GROUPS


class CenterPivotConv4d(nn.Module):
    """A 4D kernel that is zero except on the two planes through its centre. `stride` acts on the exemplar axes."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int, grid: int) -> None:
        super().__init__()
        self.stride, self.grid = stride, grid
        self.image_side = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
        self.exemplar_side = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        self.norm = nn.GroupNorm(NORM_GROUPS, outputs, NORM_EPSILON)

    def convolve(self, x: Tensor) -> Tensor:
        """[B, H, W, g, g, C] -> [B, H, W, g', g', C']."""
        pivots = x[:, :, :, :: self.stride, :: self.stride]
        over_image = _over_last_plane(self.image_side, pivots.movedim((1, 2), (3, 4))).movedim((3, 4), (1, 2))
        return _over_last_plane(self.exemplar_side, x) + over_image

    def forward(self, x: Tensor) -> Tensor:
        y = self.convolve(x)
        return self.norm(y.flatten(2, 4).permute(0, 3, 1, 2)).relu().permute(0, 2, 3, 1).reshape(y.shape)


def _over_last_plane(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """Convolve the two axes before the channels, with the first three axes as the batch."""
    return conv(x.flatten(0, 2).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).unflatten(0, x.shape[:3])
