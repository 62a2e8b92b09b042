"""Losses on a density [B, H, W] that sums to the count. Each gives one value for each image."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ssd_deploy.training.transport import Dots, cell_centres, solve

STRIDE = 4  # of the grid on which the losses are taken
LOCAL_CELLS = 12  # the side of a window in which the count should be right
REACH = 64.0  # pixels: the authors' 0.5, at a cost of distance / 128


class _RevivingReLU(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x > 0)
        return x.relu()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient * (context.saved_tensors[0] | (gradient < 0))


def coarse_density(logits: Tensor, output_stride: int, density_scale: float) -> Tensor:
    """[B, K, H, W] -> each exemplar's density at `STRIDE`. Gradients that would raise a dead output pass its ReLU."""
    density = _RevivingReLU.apply(logits) / density_scale
    return F.avg_pool2d(density, STRIDE // output_stride, divisor_override=1)


@dataclass
class GeneralizedTerms:
    transport: Tensor  # in units of reach * mass: 1 for each object's worth of density that has no dot near it
    point: Tensor  # the L1 error of what the dots receive, summed
    pixel: Tensor  # the squared error of what the cells send, summed


def generalized_terms(density: Tensor, dots: Dots, blur: float, mass: float = 1.0) -> GeneralizedTerms:
    """The terms of the generalized loss (paper, 3.6). The potentials are constants to the gradient."""
    a = density * mass
    with torch.no_grad():
        floored = a + 1e-7 * mass
        kernel = solve(floored, dots, mass, STRIDE, blur, REACH)
        excess = mass * (kernel.to_dots(floored) - 1)
        # An empty cell beside a dot has a kernel value with no bound, which would make it the whole gradient.
        point_slope = kernel.to_cells(mass * excess.sign()).clamp(-3, 3)
        sent = floored * kernel.to_cells(torch.full_like(excess, mass))
        unserved = dots.sum_by_image(mass * -(-kernel.g / REACH).expm1(), len(a))
        surplus = -(-kernel.f / REACH).expm1()
    return GeneralizedTerms(
        transport=(a * surplus).sum((1, 2)) + unserved,
        point=dots.sum_by_image(excess.abs(), len(a)) + ((a - a.detach()) * point_slope).sum((1, 2)),
        pixel=(a - sent).square().sum((1, 2)),
    )


def gaussian_terms(density: Tensor, dots: Dots, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Against Gaussians an eighth of the exemplars' size wide: the squared error, and the error of local counts.

    Both are scaled so that a missed object costs about 1.
    """
    sigma = ((boxes[..., 2:] - boxes[..., :2]).prod(-1).sqrt().mean(1) / 8).clamp(2.5, 10)

    def profiles(axis: int, cells: int) -> Tensor:
        offsets = cell_centres(cells, STRIDE, density.device) - dots.xy[:, axis, None]
        return (-0.5 * (offsets / sigma[dots.image, None]).square()).softmax(1)

    owned = dots.image == torch.arange(len(density), device=density.device)[:, None]
    error = density - (profiles(1, density.shape[1]).T * owned[:, None]) @ profiles(0, density.shape[2])
    # The windows overlap by half, so each cell lies in four.
    local = F.avg_pool2d(error, LOCAL_CELLS, LOCAL_CELLS // 2, LOCAL_CELLS // 2, divisor_override=4)
    return error.square().sum((1, 2)) * 4 * math.pi * (sigma / STRIDE).square(), local.abs().sum((1, 2))


def paper_loss(density: Tensor, dots: Dots, boxes: Tensor) -> Tensor:
    """The authors' settings: blur 0.01 and reach 0.5 at distance / 128, mass 128, weight 5 on both marginal means."""
    terms = generalized_terms(density, dots, blur=1.28, mass=128)
    point_mean = terms.point / dots.counts(len(density)).clamp(min=1)
    pixel_mean = terms.pixel / (density[0].numel() * STRIDE**4)
    return terms.transport * REACH / 128 + 5 * (point_mean + pixel_mean)


def compact_loss(density: Tensor, dots: Dots, boxes: Tensor) -> Tensor:
    """Transport, the Gaussian terms and the count error, weighed so that crowded images do not dominate.

    The paper's point term is left out: some of a blob never reaches its dot, so that term asks for 1.05 to 1.1 of each.
    """
    counts = dots.counts(len(density))
    squared, local = gaussian_terms(density, dots, boxes)
    count_error = (density.sum((1, 2)) - counts).abs()
    total = generalized_terms(density, dots, blur=3.0).transport + squared + 0.5 * local + 0.1 * count_error
    return total / (counts + 10).sqrt()


def mse_loss(density: Tensor, dots: Dots, boxes: Tensor) -> Tensor:
    return gaussian_terms(density, dots, boxes)[0] / (dots.counts(len(density)) + 10).sqrt()


LOSSES = {"generalized": paper_loss, "combined": compact_loss, "mse": mse_loss}
