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
        for_image, for_exemplars = self.attend(image, exemplars)
        change = self.gate(image.mean((1, 2), keepdim=True)) * self.to_image(for_image).view(image.shape)
        return image + change, self.enhanced_exemplars(exemplars, for_exemplars)

    def attend(self, image: Tensor, exemplars: Tensor) -> tuple[Tensor, Tensor]:
        """What each side reads from the other: [B, H * W, width] and [B, K * g * g, width]."""
        image_cells, exemplar_cells = image.flatten(1, 2)[:, None], exemplars.flatten(1, 3)[:, None]
        query, key = unit_rms(self.query(image_cells)), unit_rms(self.key(exemplar_cells))
        return (
            F.scaled_dot_product_attention(query, key, self.value(exemplar_cells))[:, 0],
            F.scaled_dot_product_attention(key, query, self.value(image_cells))[:, 0],
        )

    def enhanced_exemplars(self, exemplars: Tensor, attended: Tensor) -> Tensor:
        change = self.to_exemplar(attended).view(exemplars.shape)
        return exemplars + self.gate(exemplars.mean((2, 3), keepdim=True)) * change
