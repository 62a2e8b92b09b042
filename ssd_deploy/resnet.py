"""The frozen ResNet-50's weights: fetched once, checked, and with BatchNorm folded into the convolutions."""

import os
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from ssd_deploy.checkpoint import Weights
from ssd_deploy.errors import InputError
from ssd_deploy.files import log, sha256

REPOSITORY = "timm/resnet50.tv_in1k"
FILE_NAME = "model.safetensors"
SHA256 = "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888"
PATH_VARIABLE = "SSD_DEPLOY_BACKBONE"
BLOCKS = (3, 4, 6, 3)  # of layer1 to layer4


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
