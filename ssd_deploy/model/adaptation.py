"""The backbone's adaptation, which is not in the paper: a trained change of low rank to each of its kernels."""

import torch
from torch import nn

from ssd_deploy.config import Config
from ssd_deploy.resnet import adaptation_key, kernel_sizes


class Adaptation(nn.ParameterDict):
    """LoRA (Hu et al., ICLR 2022). It starts as no change; `resnet.adapted_kernel` applies it."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        rank = config.adaptation_rank
        for conv, (outputs, inputs) in kernel_sizes(config.levels).items() if rank else ():
            self[adaptation_key(conv, "up")] = nn.Parameter(torch.zeros(outputs, rank))
            self[adaptation_key(conv, "down")] = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
