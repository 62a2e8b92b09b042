"""The model, its optimiser and one step of learning."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ssd_deploy.model.backbone import Features
from ssd_deploy.model.network import SSD, Head, Maps
from ssd_deploy.training.batches import Batch
from ssd_deploy.training.int8_backbone import Int8Backbone
from ssd_deploy.training.locator_losses import appearance_loss, box_loss, centre_loss
from ssd_deploy.training.losses import LOSSES, coarse_density
from ssd_deploy.training.recipe import Recipe
from ssd_deploy.training.transport import Dots

APPEARANCE_WEIGHT = 0.3
CROWD = 60  # an image of more objects weighs no more than one of this many, or hopeless piles would set the gradient

Parameters = list[Tensor] | tuple[Tensor, ...]


class _Lending(nn.Module):
    """The head, with each image counted by the exemplars of its lender."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Features, boxes: Tensor, lenders: Tensor) -> Maps:
        return self.head(features, [[level[lenders] for level in stage] for stage in self.head.pool(features, boxes)])


@dataclass
class StepResult:
    loss: float
    count_error: float
    applied: bool


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported())


class Learner:
    def __init__(self, head: Head, recipe: Recipe, device: torch.device, compiled: bool) -> None:
        self.model, self.recipe, self.device = SSD(head).to(device), recipe, device
        self.average = AveragedModel(head, multi_avg_fn=self._update_average) if recipe.average else None
        self.mixed_precision = has_fast_bfloat16(device)
        self._enhancement_every = recipe.enhancement_every if device.type == "cpu" else 1
        self._features: Callable[[Tensor], Features] = self.model.features
        self._maps, config = _Lending(head).forward, head.config
        head.adapt.requires_grad_(recipe.backbone_rate > 0)
        if device.type == "cpu" and config.preset == "compact" and not recipe.backbone_rate:
            self._features = Int8Backbone(
                head.to_checkpoint(), torch.bfloat16 if self.mixed_precision else torch.float32
            )
        if torch.distributed.is_initialized():
            self._maps = DistributedDataParallel(_Lending(head), find_unused_parameters=self._enhancement_every > 1)
        if compiled:
            self._features = torch.compile(self._features, dynamic=False)
            self._maps = torch.compile(self._maps, dynamic=False)

        groups: dict[tuple[float, bool], list[tuple[str, Tensor]]] = {}
        for name, parameter in head.named_parameters():
            groups.setdefault((recipe.rate_share(name), parameter.ndim > 1), []).append((name, parameter))
        self.optimiser = torch.optim.AdamW(
            [
                {"params": parameters, "share": share, "weight_decay": recipe.weight_decay * decays}
                for (share, decays), parameters in groups.items()
            ],
            betas=(0.9, recipe.beta2),
            fused=True,
        )

    @property
    def kept(self) -> Head:
        """The weights that are validated and saved."""
        return self.average.module if self.average else self.model.head  # type: ignore[return-value]

    def step(self, batch: Batch, learning_rate: float, number: int) -> StepResult:
        self.model.head.enhance.requires_grad_(number % self._enhancement_every == 0)
        loss, count_error = self.loss(batch)
        self.optimiser.zero_grad()
        loss.backward()
        # The gradients are already averaged over the processes, so all of them skip the same steps.
        applied = bool(nn.utils.clip_grad_norm_(self.model.head.parameters(), self.recipe.clip).isfinite())
        if applied:
            for group in self.optimiser.param_groups:
                group["lr"] = learning_rate * group["share"]
            self.optimiser.step()
            if self.average:
                self.average.update_parameters(self.model.head)
        return StepResult(loss.item(), count_error.item(), applied)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the mean error of the density's sum."""
        given = {name: torch.as_tensor(a).to(self.device, non_blocking=True) for name, a in batch._asdict().items()}
        images, lenders, config = given["images"], given["lenders"], self.model.head.config
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed_precision):
            maps = self._maps(self._features(images), given["boxes"], lenders)

        dots = Dots(given["dots"], given["dot_images"])
        counts = dots.counts(len(images))
        density = coarse_density(maps.logits, config.output_stride, config.density_scale).mean(1)
        losses = LOSSES[self.recipe.loss](density, dots, given["boxes"][lenders])
        if maps.objects is not None and maps.appearance is not None:
            targets, size = (given["closeness"], given["owners"]), density.new_tensor(images.shape[2:0:-1])
            found = centre_loss(maps.objects[:, 0], *targets, len(dots.xy))
            boxed = box_loss(maps.objects[:, 1:], *targets, given["extents"])
            losses = losses + (found + boxed) / (counts + 10).sqrt()
            losses = losses * (CROWD / counts.clamp(min=CROWD)).sqrt()
            losses = losses + APPEARANCE_WEIGHT * appearance_loss(
                maps.appearance, given["things"], given["kinds"], size
            )
        return losses.mean(), (density.detach().sum((1, 2)) - counts).abs().mean()

    def _update_average(self, means: Parameters, current: Parameters, updates: Tensor | int) -> None:
        """Early on it forgets faster, or the first weights would linger."""
        decay = min(self.recipe.average, (1 + int(updates)) / (10 + int(updates)))
        get_ema_multi_avg_fn(decay)(means, current, updates)

    def state(self) -> dict[str, Tensor]:
        """By `PARAMETER/PART`, where a part is the `value`, its running `mean`, or an entry of the optimiser's."""
        tensors = {f"{name}/value": value for name, value in self.model.head.state_dict().items()}
        if self.average:
            tensors |= {f"{name}/mean": value for name, value in self.kept.state_dict().items()}
        names = self._optimised_names()
        for index, parts in self.optimiser.state_dict()["state"].items():
            tensors |= {f"{names[index]}/{part}": value for part, value in parts.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            name, part = key.split("/")
            parts.setdefault(name, {})[part] = tensor
        values = {name: own.pop("value") for name, own in parts.items()}
        self.kept.load_state_dict({name: own.pop("mean", values[name]) for name, own in parts.items()})
        self.model.head.load_state_dict(values)
        moments = {index: parts[name] for index, name in enumerate(self._optimised_names()) if parts[name]}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        if self.average and moments:
            self.average.n_averaged.fill_(max(int(own["step"]) for own in moments.values()))

    def _optimised_names(self) -> list[str]:
        return [name for group in self.optimiser.param_groups for name in group["param_names"]]
