"""PyTorch, eagerly in float32: the reference for the other backends."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ssd_deploy.checkpoint import Weights
from ssd_deploy.errors import BackendError
from ssd_deploy.model.backbone import Pyramid
from ssd_deploy.model.network import SSD
from ssd_deploy.runtime.backends.base import Backend, Feed


def require_cuda() -> None:
    if not torch.cuda.is_available():
        raise BackendError("PyTorch cannot use CUDA here: it is a CPU build, or it finds no GPU.")


class TorchBackend(Backend):
    name = "torch"
    precision = "fp32"

    def __init__(self, model: SSD, device: str = "cpu", scorer: Weights | None = None) -> None:
        if device != "cpu":
            require_cuda()
        self.model, self.device, self.config = model.to(device), device, model.head.config
        self.scorer = scorer or {}

    @torch.inference_mode()
    def run(self, feed: Feed, outputs: Sequence[str]) -> Feed:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            results = as_graph(self.model, **{name: torch.tensor(a, device=self.device) for name, a in feed.items()})
        return {name: results[name].cpu().numpy() for name in outputs}


def as_graph(model: SSD, image: Tensor, boxes: Tensor, exemplars: Tensor, groups: Tensor) -> dict[str, Tensor]:
    """The network with the ONNX graph's inputs and outputs."""
    head, features = model.head, model.features(image)
    pooled = head.pool(features, boxes)
    encoded = torch.cat([level.flatten(2) for stage in pooled for level in stage], dim=2)
    rows = torch.cat([encoded, exemplars.expand(len(image), -1, -1)], dim=1)
    classes = [head(features, _as_pyramid(rows[:, group[group >= 0]], pooled)) for group in groups]
    density = torch.stack([head.density(maps.logits) for maps in classes], dim=1)
    results = {"density": density, "count": density.sum((2, 3)), "encoded": encoded}
    if head.locator:
        results |= {"centres": torch.stack([maps.objects for maps in classes], 1), "appearance": classes[0].appearance}
    return results


def _as_pyramid(rows: Tensor, like: Pyramid) -> Pyramid:
    """[B, K, D] -> [B, K, g, g, C] at every level."""
    parts = iter(rows.split([level[0, 0].numel() for stage in like for level in stage], dim=2))
    return [[next(parts).unflatten(2, level.shape[2:]) for level in stage] for stage in like]
