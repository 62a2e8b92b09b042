"""Fitting the object stage's scorer: a small perceptron, and the weight of each trait in an object's look."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ssd_deploy.checkpoint import Weights
from ssd_deploy.errors import SSDError
from ssd_deploy.export.objects import PLACES, SAME_AT, TRAITS
from ssd_deploy.training.scorer_data import Lesson

HIDDEN_WIDTHS = (64, 48)
BATCH, MOST_EPOCHS = 512, 12
ENOUGH_ROWS = 1_200_000  # a longer fit suits the training images better, and other photos worse
RATE, REFIT_RATE = 3e-3, 7e-4
# The network knows its training photos, so there a faint peak is nearly always false. In a new photo it often is not.
PHOTO_WEIGHT = 1 / 3
FEATURE_NOISE = 0.2  # standard deviations; it keeps the scorer from leaning on any one feature of the training photos


def fit_scorer(lessons: Sequence[Lesson], start: Weights | None = None) -> Weights:
    """With a `start`, its perceptron is adjusted and its traits' weights are kept."""
    if not any(lesson.objects.any() for lesson in lessons):
        raise SSDError("the network finds no object in these images, so there is nothing to fit. Train it further.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return {"traits": start["traits"] if start else _fit_traits(lessons), **_fit_perceptron(lessons, start)}


def _column(lessons: Sequence[Lesson], name: str) -> Tensor:
    return torch.tensor(np.concatenate([getattr(lesson, name) for lesson in lessons]), dtype=torch.float32)


def _fit_traits(lessons: Sequence[Lesson]) -> np.ndarray:
    """Logistic regression of "different kinds" on the weighted distance, with both answers weighing the same."""
    differences, differ = _column(lessons, "differences"), _column(lessons, "differ")
    balance = torch.where(differ > 0, 1 / differ.sum().clamp(min=1), 1 / (1 - differ).sum().clamp(min=1))
    log_weights = torch.ones(len(TRAITS), requires_grad=True)
    optimiser = torch.optim.Adam([log_weights], lr=0.1)
    for _ in range(200):
        unlikeness = (differences * log_weights.exp()).norm(dim=1)
        optimiser.zero_grad()
        F.binary_cross_entropy_with_logits(unlikeness - SAME_AT, differ, balance, reduction="sum").backward()
        optimiser.step()
    return log_weights.detach().exp().numpy()


def _fit_perceptron(lessons: Sequence[Lesson], start: Weights | None) -> Weights:
    features, objects = _column(lessons, "features"), _column(lessons, "objects")
    weights = torch.cat([torch.full((len(lesson.objects),), _weight(lesson)) for lesson in lessons])
    mean, deviation = features.mean(0), features.std(0, correction=0) + 0.01
    features, weights = (features - mean) / deviation, weights / weights.mean()

    layers = nn.ModuleList(nn.Linear(*widths) for widths in pairwise((len(mean), *HIDDEN_WIDTHS, PLACES)))
    if start:
        stored = {name: torch.tensor(value) for name, value in start.items() if name != "traits"}
        layers.load_state_dict(_for_inputs(stored, deviation, mean))
    epochs = min(MOST_EPOCHS, math.ceil(ENOUGH_ROWS / len(features)))
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(features)).split(BATCH)]
    optimiser = torch.optim.AdamW(layers.parameters(), REFIT_RATE if start else RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, len(batches))
    for rows in batches:
        x = features[rows] + FEATURE_NOISE * torch.randn(len(rows), len(mean))
        for number, layer in enumerate(layers):
            x = layer(x.relu() if number else x)
        optimiser.zero_grad()
        (_loss(x, objects[rows]) * weights[rows]).mean().backward()
        optimiser.step()
        schedule.step()
    return {
        name: value.numpy()
        for name, value in _for_inputs(layers.state_dict(), 1 / deviation, -mean / deviation).items()
    }


def _weight(lesson: Lesson) -> float:
    """Of each of its peaks. A count's error is relative, so a peak in a crowded image matters less."""
    return (1 if lesson.is_composed else PHOTO_WEIGHT) * (lesson.objects.sum() + 10.0) ** -0.25


def _for_inputs(layers: dict[str, Tensor], gain: Tensor, shift: Tensor) -> dict[str, Tensor]:
    """The layers that give, for x, what these give for x * gain + shift."""
    return layers | {"0.weight": layers["0.weight"] * gain, "0.bias": layers["0.bias"] + layers["0.weight"] @ shift}


def _loss(logits: Tensor, objects: Tensor) -> Tensor:
    """For each peak. Each logit says whether it holds one more object, given that it holds those before."""
    places = torch.arange(PLACES)
    losses = F.binary_cross_entropy_with_logits(logits, (objects[:, None] > places).float(), reduction="none")
    return (losses * (objects[:, None] >= places)).sum(1)
