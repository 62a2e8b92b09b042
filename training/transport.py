"""Unbalanced entropic transport between density cells and dots, for a whole batch, in bounded memory.

It minimises <C, P> + blur * KL(P | a x b) + reach * (KL(P 1 | a) + KL(P^T 1 | b)), with C the distance in pixels.
The dots of all images lie in one list, so a crowded image costs the others nothing.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

BLOCK_ELEMENTS = 1 << 22  # of the dots x cells kernel, made at a time
KEPT_ELEMENTS = 1 << 26  # a larger kernel is made again for each product instead of being kept
ROOM_ON_A_GPU = 8  # times both
TINY = 1e-30


@dataclass
class Dots:
    xy: Tensor  # [T, 2] in pixels
    image: Tensor  # [T]: which image of the batch each dot is on

    def counts(self, images: int) -> Tensor:
        return self.sum_by_image(torch.ones_like(self.xy[:, 0]), images)

    def sum_by_image(self, values: Tensor, images: int) -> Tensor:
        return values.new_zeros(images).index_add_(0, self.image, values)


def cell_centres(cells: int, stride: float, device: torch.device) -> Tensor:
    return (torch.arange(cells, device=device) + 0.5) * stride


class Kernel:
    """exp((f + g - C) / blur) between each dot and the cells of its own image. The plan is a * kernel * b."""

    def __init__(self, f: Tensor, g: Tensor, dots: Dots, stride: float, blur: float) -> None:
        self.f, self.g, self.dots, self.stride, self.blur = f, g, dots, stride, blur
        self._room = ROOM_ON_A_GPU if f.is_cuda else 1
        self._kept = list(self._make()) if len(g) * f[0].numel() <= KEPT_ELEMENTS * self._room else None

    def _make(self) -> Iterable[tuple[slice, Tensor]]:
        _, rows, columns = self.f.shape
        step = max(1, BLOCK_ELEMENTS * self._room // (rows * columns))
        for start in range(0, len(self.g), step):
            some = slice(start, start + step)
            dx = cell_centres(columns, self.stride, self.f.device) - self.dots.xy[some, :1]
            dy = cell_centres(rows, self.stride, self.f.device) - self.dots.xy[some, 1:]
            exponent = self.f[self.dots.image[some]].add_(self.g[some, None, None])
            exponent.sub_((dy.square()[:, :, None] + dx.square()[:, None]).sqrt_()).div_(self.blur)
            # The floor keeps subnormal numbers, which are slow, out of the products.
            yield some, exponent.clamp_(-60, 60).exp_().flatten(1)

    def to_cells(self, weights: Tensor) -> Tensor:
        """[T] -> [B, H, W]."""
        owned = (self.dots.image == torch.arange(len(self.f), device=weights.device)[:, None]) * weights
        total = torch.zeros_like(self.f).flatten(1)
        for some, block in self._kept or self._make():
            total.addmm_(owned[:, some], block)
        return total.view_as(self.f)

    def to_dots(self, weights: Tensor) -> Tensor:
        """[B, H, W] -> [T]."""
        every_image = torch.empty(len(self.g), len(self.f), device=weights.device)
        for some, block in self._kept or self._make():
            every_image[some] = block @ weights.flatten(1).T
        return every_image.gather(1, self.dots.image[:, None])[:, 0]


def solve(a: Tensor, dots: Dots, mass: float, stride: float, blur: float, reach: float, steps: int = 8) -> Kernel:
    """The kernel at the optimum, for densities `a` [B, H, W] above zero and dots of `mass` each.

    Sinkhorn's iteration runs `steps` times at each of a halving series of blurs. Between them the scalings are absorbed
    into the potentials f and g, so the kernel stays within float32 and the inner loop is two matrix products.
    """
    f, g = torch.zeros_like(a), torch.zeros_like(dots.xy[:, 0])
    for halvings in reversed(range(max(1, math.ceil(math.log2(reach / blur))))):
        current = blur * 2**halvings
        kernel = Kernel(f, g, dots, stride, current)
        damping = reach / (reach + current)
        log_u, log_v = torch.zeros_like(f), torch.zeros_like(g)
        for _ in range(steps if halvings else 2 * steps):
            log_u = -damping * (kernel.to_cells(mass * log_v.exp()).clamp(min=TINY).log() + f / reach)
            log_v = -damping * (kernel.to_dots(a * log_u.exp()).clamp(min=TINY).log() + g / reach)
        f, g = f + current * log_u, g + current * log_v
        # Moving a constant from g to f leaves the plan as it is, so Sinkhorn alone finds the best one only slowly.
        sent, received = (a * (-f / reach).exp()).sum((1, 2)), dots.sum_by_image(mass * (-g / reach).exp(), len(a))
        shift = torch.where(received > 0, reach / 2 * (sent / received).log(), 0)
        f, g = f + shift[:, None, None], g - shift[dots.image]
        del kernel
    # With no dots, all of an image's density is surplus.
    f = torch.where(dots.counts(len(a))[:, None, None] > 0, f, 20 * reach)
    return Kernel(f, g, dots, stride, blur)
