"""The ResNet-50's weights: fetched once, checked, with BatchNorm folded in, and with a model's adaptation added."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from ssd_deploy.checkpoint import Checkpoint, Weights
from ssd_deploy.config import Levels
from ssd_deploy.errors import InputError
from ssd_deploy.files import log, sha256

REPOSITORY = "timm/resnet50.tv_in1k"
FILE_NAME = "model.safetensors"
SHA256 = "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888"
PATH_VARIABLE = "SSD_DEPLOY_BACKBONE"
BLOCKS = (3, 4, 6, 3)  # of layer1 to layer4
STEM_WIDTH = 64
ADAPTATION = "adapt."  # begins the names of its tensors in a checkpoint


def local_backbone() -> Path | None:
    """The file that the user named, or else an earlier download."""
    if named := os.environ.get(PATH_VARIABLE):
        return Path(named)
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(REPOSITORY, FILE_NAME)
    return Path(found) if isinstance(found, str) else None


def backbone_file() -> Path:
    path = local_backbone() or _download()
    if not path.is_file():
        raise InputError(f"{PATH_VARIABLE} names {path}, which is not a file.")
    if sha256(path) != SHA256:
        raise InputError(f"{path} is not {FILE_NAME} of {REPOSITORY}: its SHA-256 differs. Delete or replace it.")
    return path


def _download() -> Path:
    from huggingface_hub import hf_hub_download

    log.info("Downloading the backbone %s (102 MB, once)", REPOSITORY)
    try:
        return Path(hf_hub_download(REPOSITORY, FILE_NAME))
    except Exception as error:  # the hub's HTTP client, and with it the error types, changes between releases
        raise InputError(
            f"the backbone could not be downloaded ({type(error).__name__}). Fetch "
            f"https://huggingface.co/{REPOSITORY}/resolve/main/{FILE_NAME} on another machine "
            f"and set {PATH_VARIABLE} to its path."
        ) from error


def backbone_weights() -> Weights:
    """`weight` and `bias` of `stem` and of `layers.L.B.{conv1,conv2,conv3,shortcut}`."""
    stored = load_file(backbone_file())
    sources = {"stem": ("conv1", "bn1")}
    for layer, blocks in enumerate(BLOCKS):
        first = f"layer{layer + 1}.0.downsample"
        sources[f"layers.{layer}.0.shortcut"] = (f"{first}.0", f"{first}.1")
        for block in range(blocks):
            prefix = f"layer{layer + 1}.{block}"
            for i in (1, 2, 3):
                sources[f"layers.{layer}.{block}.conv{i}"] = (f"{prefix}.conv{i}", f"{prefix}.bn{i}")
    folded = {}
    for name, (conv, norm) in sources.items():
        gain = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
        folded[f"{name}.weight"] = stored[f"{conv}.weight"] * gain[:, None, None, None]
        folded[f"{name}.bias"] = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * gain
    return folded


def blocks_for(levels: Levels) -> list[tuple[int, int]]:
    """The layer and the number of each block, up to the last that gives a level."""
    counts = (*BLOCKS[:-1], levels[-1][-1] + 1)
    return [(layer, block) for layer, count in enumerate(counts) for block in range(count)]


def kernel_sizes(levels: Levels) -> dict[str, tuple[int, int]]:
    """For each convolution that runs: its outputs, and the weights that each has."""
    sizes, inputs = {"stem": (STEM_WIDTH, 3 * 7 * 7)}, STEM_WIDTH
    for layer, block in blocks_for(levels):
        name, width = f"layers.{layer}.{block}", STEM_WIDTH << layer
        sizes[f"{name}.conv1"] = width, inputs
        sizes[f"{name}.conv2"] = width, width * 3 * 3
        sizes[f"{name}.conv3"] = 4 * width, width
        if not block:
            sizes[f"{name}.shortcut"] = 4 * width, inputs
        inputs = 4 * width
    return sizes


def adaptation_key(conv: str, factor: str) -> str:
    return f"{conv.replace('.', '_')}_{factor}"


def adapted_kernel(conv: str, kernel: Any, adaptation: Any) -> Any:
    """For NumPy arrays or for tensors. Each output changes in proportion to its norm, since those differ widely."""
    up, down = (adaptation[adaptation_key(conv, factor)] for factor in ("up", "down"))
    norms = (kernel * kernel).sum((1, 2, 3)) ** 0.5
    return kernel + ((norms[:, None] * up) @ down).reshape(kernel.shape)


def adapted_weights(checkpoint: Checkpoint) -> Weights:
    """As `backbone_weights`, for the backbone that this checkpoint was trained with."""
    weights, config = backbone_weights(), checkpoint.config
    adaptation = {name.removeprefix(ADAPTATION): value for name, value in checkpoint.weights.items()}
    for conv in kernel_sizes(config.levels) if config.adaptation_rank else ():
        weights[f"{conv}.weight"] = adapted_kernel(conv, weights[f"{conv}.weight"], adaptation)
    return weights
