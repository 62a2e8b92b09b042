"""Losses of the locator: where each object is, its box, and what it looks like."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ssd_deploy.config import LOCATOR_STRIDE, SIZE_UNIT
from ssd_deploy.training.targets import GROUND, UNUSED
from ssd_deploy.training.transport import cell_centres

TEMPERATURE = 0.1
BOX_FROM = 0.3  # the closeness from which a cell learns its object's box


def centre_loss(logits: Tensor, closeness: Tensor, owners: Tensor, objects: int) -> Tensor:
    """[B, h, w] -> [B]. A focal term shapes the map, and a second term scores its peaks as counting reads them."""
    error = (logits.sigmoid() - closeness).square()
    shape = error * F.binary_cross_entropy_with_logits(logits, closeness, reduction="none")
    with torch.no_grad():
        # Each object's highest cell should say yes, and every other peak no.
        slots = owners + 1
        highest = logits.new_full((objects + 1,), -torch.inf).scatter_reduce(0, slots.ravel(), logits.ravel(), "amax")
        finds = (owners >= 0) & (logits == highest[slots])
        peaks = logits == F.max_pool2d(logits, 3, 1, 1)
    reading = F.binary_cross_entropy_with_logits(logits, finds.float(), reduction="none") * (finds | peaks)
    return (shape + reading).sum((1, 2))


def box_loss(boxes: Tensor, closeness: Tensor, owners: Tensor, extents: Tensor) -> Tensor:
    """[B, 4, h, w], laid out as the locator gives it -> [B]. Each object with a box weighs the same."""
    image, row, column = torch.nonzero((closeness > BOX_FROM) & (owners >= 0), as_tuple=True)
    boxed = ~extents[owners[image, row, column], 0].isnan()
    image, row, column = image[boxed], row[boxed], column[boxed]
    owner, weight = owners[image, row, column], closeness[image, row, column].square()
    weight = weight / weight.new_zeros(len(extents)).index_add_(0, owner, weight)[owner]

    sides = (extents[owner, 2:] - extents[owner, :2]).clamp(min=2)
    centres = cell_centres(max(closeness.shape[1:]), LOCATOR_STRIDE, boxes.device)
    offsets = (extents[owner, :2] + extents[owner, 2:]) / 2 - torch.stack([centres[column], centres[row]], dim=1)
    error = boxes[image, :, row, column] - torch.cat([offsets / sides, (sides / SIZE_UNIT).log()], dim=1)
    return boxes.new_zeros(len(boxes)).index_add_(0, image, error.abs().sum(1) * weight)


def appearance_loss(appearance: Tensor, things: Tensor, kinds: Tensor, image_size: Tensor) -> Tensor:
    """Supervised contrast (Khosla et al., NeurIPS 2020) over the whole batch. Ground only ever repels.

    `appearance` is [B, C, h, w], `things` [B, U, 2] in pixels and `kinds` [B, U].
    """
    grid = (2 * things / image_size - 1)[:, None]
    sampled = F.grid_sample(appearance, grid, padding_mode="border", align_corners=False)[:, :, 0].transpose(1, 2)
    vectors, kinds = F.normalize(sampled[kinds != UNUSED], dim=1), kinds[kinds != UNUSED]
    itself = torch.eye(len(kinds), dtype=torch.bool, device=kinds.device)
    alike = (kinds[:, None] == kinds) & (kinds != GROUND) & ~itself
    log_shares = (vectors @ vectors.T / TEMPERATURE).masked_fill(itself, -1e4).log_softmax(1)
    each = -(log_shares * alike).sum(1) / alike.sum(1).clamp(min=1)
    return each.sum() / alike.any(1).sum().clamp(min=1)
