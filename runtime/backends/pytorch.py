"""PyTorch, eagerly in float32: the reference for the other backends."""

import numpy as np
import torch

from ssd_deploy.errors import BackendError
from ssd_deploy.model.backbone import Pyramid
from ssd_deploy.model.network import SSD
from ssd_deploy.runtime.backends.base import INPUTS, Backend, Feed


def require_cuda() -> None:
    if not torch.cuda.is_available():
        raise BackendError("PyTorch cannot use CUDA here: it is a CPU build, or it finds no GPU.")


class TorchBackend(Backend):
    name = "torch"
    precision = "fp32"

    def __init__(self, model: SSD, device: str = "cpu") -> None:
        if device != "cpu":
            require_cuda()
        self.model, self.device, self.config = model.to(device), device, model.head.config

    @torch.inference_mode()
    def run(self, feed: Feed, output: str) -> np.ndarray:
        head = self.model.head
        image, boxes, given, groups = (torch.tensor(feed[name], device=self.device) for name in INPUTS)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            features = self.model.backbone(image)
            pooled = head.pool(features, boxes)
            encoded = torch.cat([level.flatten(2) for stage in pooled for level in stage], dim=2)
            if output == "encoded":
                return encoded.cpu().numpy()
            rows = torch.cat([encoded, given.expand(len(image), -1, -1)], dim=1)
            logits = [head(features, _as_pyramid(rows[:, group[group >= 0]], pooled)) for group in groups]
        return torch.stack([head.density(maps) for maps in logits], dim=1).cpu().numpy()


def _as_pyramid(rows: torch.Tensor, like: Pyramid) -> Pyramid:
    """[B, K, D] -> [B, K, g, g, C] at every level."""
    parts = iter(rows.split([level[0, 0].numel() for stage in like for level in stage], dim=2))
    return [[next(parts).unflatten(2, level.shape[2:]) for level in stage] for stage in like]
