"""Feature Cross Enhancement (paper, 3.3): image and exemplar features attend to each other."""

import torch.nn.functional as F
from torch import Tensor, nn

from ssd_deploy.model.backbone import unit_rms


class CrossEnhancement(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(channels, width)
        self.key = nn.Linear(channels, width)
        self.value = nn.Linear(channels, width)
        self.to_image = nn.Linear(width, channels)
        self.to_exemplar = nn.Linear(width, channels)
        self.gate = nn.Sequential(
            nn.Linear(channels, channels // 16), nn.ReLU(), nn.Linear(channels // 16, channels), nn.Sigmoid()
        )
        for parameter in (*self.to_image.parameters(), *self.to_exemplar.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, image: Tensor, exemplars: Tensor) -> tuple[Tensor, Tensor]:
        """One level: [B, H, W, C] and [B, K, g, g, C] -> the same shapes."""
        image_cells, exemplar_cells = image.flatten(1, 2)[:, None], exemplars.flatten(1, 3)[:, None]
        query, key = unit_rms(self.query(image_cells)), unit_rms(self.key(exemplar_cells))
        for_image = self.to_image(F.scaled_dot_product_attention(query, key, self.value(exemplar_cells)))
        for_exemplars = self.to_exemplar(F.scaled_dot_product_attention(key, query, self.value(image_cells)))
        return (
            image + self.gate(image.mean((1, 2), keepdim=True)) * for_image.view(image.shape),
            exemplars + self.gate(exemplars.mean((2, 3), keepdim=True)) * for_exemplars.view(exemplars.shape),
        )
