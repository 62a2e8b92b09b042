"""The model, its optimiser and one step of learning."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ssd_deploy.model.backbone import Pyramid
from ssd_deploy.model.network import SSD, Head
from ssd_deploy.training.batches import Batch
from ssd_deploy.training.losses import LOSSES, coarse_density
from ssd_deploy.training.recipe import Recipe
from ssd_deploy.training.transport import Dots


class _Lending(nn.Module):
    """The head, with each image counted by the exemplars of its lender."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Pyramid, boxes: Tensor, lenders: Tensor) -> Tensor:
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
        self.kept = copy.deepcopy(head).requires_grad_(False) if recipe.average else head  # validated and saved
        self.mixed_precision = has_fast_bfloat16(device)
        self._features, self._logits = self.model.backbone.forward, _Lending(head).forward
        if torch.distributed.is_initialized():
            self._logits = DistributedDataParallel(_Lending(head))
        if compiled:
            self._features = torch.compile(self._features, dynamic=False)
            self._logits = torch.compile(self._logits, dynamic=False)

        groups: dict[tuple[float, bool], list[Tensor]] = {}
        for name, parameter in head.named_parameters():
            share = recipe.enhancement_rates[int(name.split(".")[1])] if name.startswith("enhance") else 1
            groups.setdefault((share, parameter.ndim > 1), []).append(parameter)
        self.optimiser = torch.optim.AdamW(
            [
                {"params": parameters, "share": share, "weight_decay": recipe.weight_decay * decays}
                for (share, decays), parameters in groups.items()
            ],
            betas=(0.9, recipe.beta2),
            fused=True,
        )

    def step(self, batch: Batch, learning_rate: float, number: int) -> StepResult:
        images, boxes, lenders, xy, owners = (torch.as_tensor(a).to(self.device, non_blocking=True) for a in batch)
        head, dots = self.model.head, Dots(xy, owners)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed_precision):
            logits = self._logits(self._features(images), boxes, lenders)
        density = coarse_density(logits, head.config.output_stride, head.config.density_scale)
        loss = LOSSES[self.recipe.loss](density, dots, boxes[lenders]).mean()
        self.optimiser.zero_grad()
        loss.backward()
        # The gradients are already averaged over the processes, so all of them skip the same steps.
        applied = bool(nn.utils.clip_grad_norm_(head.parameters(), self.recipe.clip).isfinite())
        if applied:
            for group in self.optimiser.param_groups:
                group["lr"] = learning_rate * group["share"]
            self.optimiser.step()
            if self.kept is not head:
                self._average(min(self.recipe.average, (1 + number) / (10 + number)))
        count_error = (density.detach().sum((1, 2)) - dots.counts(len(images))).abs().mean()
        return StepResult(loss.item(), count_error.item(), applied)

    @torch.no_grad()
    def _average(self, decay: float) -> None:
        for mean, current in zip(self.kept.parameters(), self.model.head.parameters(), strict=True):
            mean.lerp_(current, 1 - decay)

    def state(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for (name, parameter), mean in zip(self.model.head.named_parameters(), self.kept.parameters(), strict=True):
            entries = {"value": parameter, **self.optimiser.state.get(parameter, {})}
            if mean is not parameter:
                entries["mean"] = mean
            tensors |= {f"{name}/{key}": tensor for key, tensor in entries.items()}
        return tensors

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor]) -> None:
        for (name, parameter), mean in zip(self.model.head.named_parameters(), self.kept.parameters(), strict=True):
            mean.copy_(tensors.get(f"{name}/mean", tensors[f"{name}/value"]))
            parameter.copy_(tensors[f"{name}/value"])
            if f"{name}/step" in tensors:
                moments = ("step", "exp_avg", "exp_avg_sq")
                self.optimiser.state[parameter] = {k: tensors[f"{name}/{k}"].to(self.device).clone() for k in moments}
